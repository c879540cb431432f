// 'zipc run --summary'.

#include "support/restrictions.h"
#include "support/shell_test.h"

namespace zipc::test {
namespace {

class Summary : public ShellTest {
protected:
    // In the script, `sh gets N` gets 1 MiB N times. Nothing may be left in TMPDIR.
    [[nodiscard]] Output run(const std::string& script) const
    {
        return shell(R"sh(
            mkdir -p "my tmp"; export TMPDIR="$PWD/my tmp"
            echo 'exec "$TOOLS_OF_UCX/ucx_perftest" -l -t ucp_get -s 1048576 -w 0 -n "$1" >log 2>&1' >gets
            )sh" + script +
                     "\nls \"$TMPDIR\"");
    }
};

TEST_F(Summary, AddsUpAllProcessesByPathOnStandardError)
{
    const Output output = run(R"sh(
        export UCX_TLS=zipc,self UCX_ZIPC_REPORT=%p.json
        "$ZIPC" run --summary sh -c 'sh gets 3; "$ZIPC" run --summary sh gets 4; echo out' 2>err
        tr -s ' ' <err | cut -d' ' -f1-4 | grep -v messages; ls ./*.json | wc -l)sh");
    EXPECT_EQ(output.text,
              "out\nzipc carried 7 MiB\n mapped 7 MiB\n kernel 0 B\n served 0 B\n GPU 0 B\n"
              " atomics 0 operations\n2\n");
}

TEST_F(Summary, NamesEachFallBackOnceWithItsRemedy)
{
    run_alone([this] {
        forbid_the_kernel_path();
        const Output output = run(R"sh(
            UCX_TLS=zipc,self UCX_ALLOC_PRIO=heap "$ZIPC" run --summary sh -c 'sh gets 1; sh gets 1' 2>&1 |
                grep Fall-back)sh");
        EXPECT_EQ(output.text.rfind("  Fall-back in 2 processes: taking the slower served path"),
                  0U)
            << output.text;
        EXPECT_TRUE(output.has("; "));
    });
}

TEST_F(Summary, CountsAProcessThatWasKilled)
{
    const Output output = run(R"sh(
        UCX_TLS=zipc,self "$ZIPC" run --summary sh -c 'sh gets 100000000 &
            until grep -qs "mapped_bytes [1-9]" "$ZIPC_SUMMARY_DIR"/*; do sleep 0.05; done
            kill -9 $!; wait')sh");
    EXPECT_TRUE(output.has("iB for 1 process on") &&
                output.has("for 1 process that ended abruptly"))
        << output.text;
}

TEST_F(Summary, SaysWhyNothingWasCarried)
{
    for (const auto& [words, cause] :
         {std::pair{"true", "no process on this host loaded it through UCX; for MPI add --mpi"},
          {"--mpi mpich true", "; check that the MPI is built with UCX"},
          {"env UCX_TLS=sm,self sh gets 1", "UCX_TLS=sm,self leaves it out; "},
          {"prlimit --fsize=1000000 env UCX_TLS=self sh gets 1", "UCX_TLS=self leaves it out; "},
          {"env UCX_TLS=^zipc sh gets 1", "UCX_TLS=^zipc leaves it out; "},
          {"\"$TOOLS_OF_UCX/ucx_info\" -p -u r >log", "no UCX worker opened it; "},
          {"\"$TOOLS_OF_UCX/ucx_info\" -p -u r -w >log", "sent nothing through it; "}}) {
        const Output output = run(std::string(R"("$ZIPC" run --summary )") + words);
        EXPECT_EQ(output.text.rfind("zipc carried nothing: ", 0), 0U) << output.text;
        EXPECT_TRUE(output.has(cause)) << output.text;
        EXPECT_EQ(std::count(output.text.begin(), output.text.end(), '\n'), 1) << output.text;
    }
}

TEST_F(Summary, DoesNotStandBetweenTheJobAndItsParent)
{
    const Output output = run(R"sh(
        "$ZIPC" run --summary no-such-program 2>&1 | wc -l
        trap 'touch signalled' USR1
        "$ZIPC" run --summary sh -c 'kill -USR1 $PPID; until [ -e signalled ]; do sleep 0.01; done' 2>err &
        wait $!; wait $!; echo "status $?"
        "$ZIPC" run --summary sh -c 'exec >&-; until [ -e ended ]; do sleep 0.01; done' 2>err |
            { cat; touch ended; })sh");
    EXPECT_EQ(output.text, "1\nstatus 0\n");
}

TEST_F(Summary, LeavesExitStatusAndSignalsAsTheyWere)
{
    const Output output = run(R"sh(python3 - <<'END'
import os, signal, subprocess, sys, time
def start(code, *launcher, **more):
    return subprocess.Popen([*launcher, sys.executable, "-c", "import os, signal\n" + code], text=True,
        stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True, **more)
zipc = (os.environ["ZIPC"], "run", "--summary")
print(start("exit(7)", *zipc).wait(), start("os.kill(os.getpid(), signal.SIGUSR2)", *zipc).wait())

def inherit():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
masks = "print([each for each in open('/proc/self/status') if each[:6] in ('SigBlk', 'SigIgn')])"
print(len({start(masks, *each, preexec_fn=inherit).communicate()[0] for each in ((), zipc)}))

# Real-time signals are queued, so a second delivery would show.
for send in (os.kill, os.killpg):
    job = start("""first, last = signal.SIGRTMIN, signal.SIGRTMIN + 1
signal.pthread_sigmask(signal.SIG_BLOCK, [first, last]); print(flush=True)
count = 0
while signal.sigwait([first, last]) == first: count += 1
print(count)""", *zipc)
    job.stdout.readline()
    send(job.pid, signal.SIGRTMIN)
    os.kill(job.pid, signal.SIGRTMIN + 1)
    print(job.stdout.read().strip(), job.wait())

# As 'timeout' does it. While its idle child is stopped, zipc takes the two signals apart.
job = start("""both = [signal.SIGTERM, signal.SIGRTMIN]
signal.pthread_sigmask(signal.SIG_BLOCK, both); print(flush=True)
while signal.sigwait(both) == signal.SIGTERM: print("term", flush=True)""", *zipc)
job.stdout.readline()
child = int(open(f"/proc/{job.pid}/task/{job.pid}/children").read().split()[0])
os.kill(child, signal.SIGSTOP)
os.kill(job.pid, signal.SIGTERM); time.sleep(0.1); os.killpg(job.pid, signal.SIGTERM)
job.stdout.readline()
os.kill(child, signal.SIGCONT); os.kill(job.pid, signal.SIGRTMIN)
print(job.stdout.read().count("term"), job.wait())

job = start("print(flush=True); signal.pause()", *zipc)
job.stdout.readline()
job.terminate()
print(job.wait())
END)sh");
    EXPECT_EQ(output.text, "7 -12\n1\n1 0\n1 0\n0 0\n-15\n");
}

}  // namespace
}  // namespace zipc::test
