// The counters of a running process, through 'zipc stat' and through UCX's VFS.

#include "support/restrictions.h"
#include "support/shell_test.h"
#include "support/uct_session.h"

#include <ucs/vfs/base/vfs_obj.h>

#include <csignal>

namespace zipc::test {
namespace {

class Stat : public ShellTest {
protected:
    // Runs `look` in a process that has put 3 MiB to a peer by mapping and 1 MiB through the
    // kernel.
    void after_traffic(const std::function<void(pid_t peer)>& look) const
    {
        const auto owner = [](const Wire& wire) {
            UctSession session;
            session.pair_up(wire);
            const UctWindow mapped(session, Backing::allocated, 3 * MiB);
            const UctWindow heap(session, Backing::registered, MiB);
            mapped.offer().send(wire);
            heap.offer().send(wire);
            wire.send_value(::getpid());
            wire.wait();
        };
        run_pair(owner, [&](const Wire& wire) {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            const UctRemote mapped(session, ep, Offer::receive(wire));
            const UctRemote heap(session, ep, Offer::receive(wire));
            Blob local(3 * MiB);
            must(mapped.put(all_of(local)));
            must(heap.put(all_of(local).slice(0, MiB)));
            look(wire.receive_value<pid_t>());
            wire.signal();
        });
    }

    [[nodiscard]] Output stat_of(pid_t pid, const std::string& rest = "") const
    {
        return shell(R"("$ZIPC" stat )" + std::to_string(pid) + ' ' + rest);
    }
};

TEST_F(Stat, ShowsBytesByPathAndPeerAndTheCacheWhileTheJobMakesNoProgress)
{
    after_traffic([this](pid_t peer) {
        const Output output = stat_of(::getpid(), "| tr -s ' '");
        EXPECT_TRUE(output.has("to pid " + std::to_string(peer) + " 3 MiB 1 MiB 0 B 0 B 0 B 0\n"))
            << output.text;
        EXPECT_TRUE(output.has("Cache: 1 mappings of 3") && output.has("Fall-backs: none"));
    });
}

TEST_F(Stat, WithNoPidListsTheProcessesThatHaveZipcOpen)
{
    after_traffic([this](pid_t peer) {
        const Output output =
            shell(R"(echo "shell $$"; "$ZIPC" stat | tr -s ' ' | cut -d' ' -f1,3-)");
        EXPECT_TRUE(output.has('\n' + std::to_string(::getpid()) + " 3 MiB 1 MiB 0 B"))
            << output.text;
        EXPECT_TRUE(output.has('\n' + std::to_string(peer) + " 0 B 0 B"));
        EXPECT_FALSE(output.has('\n' + std::to_string(std::stoi(output.text.substr(6))) + ' '));
        EXPECT_TRUE(
            shell(R"("$ZIPC" stat --json)").has("\"pid\":" + std::to_string(::getpid()) + '}'));
    });
}

TEST_F(Stat, RepeatsAsLinesOfJsonAlsoByWayOfADirectory)
{
    set_variable("UCX_ZIPC_DIR", scratch());
    after_traffic([this](pid_t peer) {
        const Output output = stat_of(::getpid(), R"sh(--json -i 10ms -n 3 | python3 -c '
import json, sys
for look in map(json.loads, sys.stdin):
    (peer,) = look["peers"]
    print(look["counters"]["put_bytes"], peer["counters"]["kernel_bytes"], peer["pid"])')sh");
        const std::string line = "4194304 1048576 " + std::to_string(peer) + '\n';
        EXPECT_EQ(output.text, line + line + line);
    });
    ::unsetenv("UCX_ZIPC_DIR");
}

TEST_F(Stat, GivesTheReasonForAFallback)
{
    run_alone([this] {
        forbid_the_kernel_path();
        UctSession session;
        const UctWindow window(session, Backing::registered, MiB);
        const UctRemote remote(session, session.connect(session.address()), window.offer());
        Blob local(MiB);
        must(remote.put(all_of(local)));
        EXPECT_TRUE(logged_once("served path"));
        EXPECT_TRUE(stat_of(::getpid()).has("Fall-backs:\n  taking the slower served path: "));
    });
}

TEST_F(Stat, EndsWithTheJob)
{
    const Output output = shell(R"sh(
        UCX_TLS=zipc,self "$ZIPC" run "$TOOLS_OF_UCX/ucx_perftest" -l -t ucp_get -n 1000000000 >log &
        job=$!
        until "$ZIPC" stat $job 2>&1 | grep -q 'to pid'; do kill -0 $job || exit; sleep 0.05; done
        { "$ZIPC" stat $job -i 0.01; echo "status $?"; } |
            while read -r line; do echo "$line"; case $line in each*) kill -KILL $job 2>&-; esac; done)sh");
    EXPECT_TRUE(output.has("each second") && output.has("has exited") && output.has("status 0"))
        << output.text;
}

TEST_F(Stat, OutwaitsAJobThatIsStoppedBetweenLooks)
{
    after_traffic([this](pid_t peer) {
        const Output output = shell("job=" + std::to_string(peer) + R"sh(
            { "$ZIPC" stat $job --json -i 0.5 -n 2; echo "status $?"; } |
                { read -r _; kill -STOP $job; sleep 6; kill -CONT $job; cat; })sh");
        EXPECT_TRUE(output.has("counters") && output.has("status 0")) << output.text;
    });
}

TEST_F(Stat, NamesWhatIsWrongWithAPid)
{
    EXPECT_TRUE(stat_of(::getpid()).has("has not opened zipc"));
    EXPECT_TRUE(stat_of(INT32_MAX).has("does not exist"));
    EXPECT_TRUE(shell(R"("$ZIPC" stat 02000000000)").has("pid 2000000000 does not exist"));
    for (const std::string words : {"many", "''", "0", "1 -i nan", "1 -i 0", "1 -i 1parsec"}) {
        const Output output = shell(R"("$ZIPC" stat )" + words);
        EXPECT_TRUE(output.exit_code == 2 && output.has("see 'zipc stat --help'")) << output.text;
    }
    after_traffic([this](pid_t peer) {
        stop_process(peer);
        const Output output = stat_of(peer);
        ::kill(peer, SIGCONT);
        EXPECT_TRUE(output.exit_code == 1 && output.has("resume it")) << output.text;
    });
}

// What the file holds, in whichever directory under `directory` has it.
std::string vfs_file(const std::string& directory, const std::string& name)
{
    ucs_string_buffer_t text;
    ucs_string_buffer_init(&text);
    ucs_vfs_path_read_file((directory + '/' + name).c_str(), &text);
    std::string found = ucs_string_buffer_cstr(&text);
    ucs_string_buffer_cleanup(&text);

    std::vector<std::string> entries;
    const auto collect = [](const char* entry, void* all) {
        static_cast<std::vector<std::string>*>(all)->emplace_back(entry);
    };
    ucs_vfs_path_list_dir(directory.empty() ? "/" : directory.c_str(), collect, &entries);
    for (auto entry = entries.begin(); found.empty() && entry != entries.end(); ++entry) {
        found = vfs_file(directory + '/' + *entry, name);
    }
    return found;
}

TEST_F(Stat, CountersAreInUcxsVfsUntilTheDomainCloses)
{
    after_traffic(
        [](pid_t) { EXPECT_EQ(vfs_file("", "zipc/counters/mapped_bytes"), "3145728\n"); });
    run_alone([] {
        std::optional<UctSession> session(std::in_place);
        EXPECT_EQ(vfs_file("", "zipc/counters/put_bytes"), "0\n");
        session.reset();
        EXPECT_EQ(vfs_file("", "zipc/counters/put_bytes"), "");
    });
}

}  // namespace
}  // namespace zipc::test
