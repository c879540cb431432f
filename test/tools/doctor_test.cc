// 'zipc doctor', in good surroundings and bad.

#include "support/namespaces.h"
#include "support/restrictions.h"
#include "support/shell_test.h"

#include <fstream>

namespace zipc::test {
namespace {

class Doctor : public ManyProcessesTest {
protected:
    // Gives each finding of the JSON as a line: "CHECK VERDICT: TEXT => REMEDY".
    [[nodiscard]] Output diagnosis(const std::string& before, const std::string& options = "") const
    {
        return shell(R"(PATH="$TOOLS_OF_UCX:$PATH"; ()" + before + R"( "$ZIPC" doctor --json )" +
                     options + R"sh( >json); status=$?
python3 - $status <<'END' && exit $status
import json, sys
report = json.load(open("json"))
assert report["usable"] == (sys.argv[1] == "0")
for finding in report["findings"]:
    assert finding["remedy"] or finding["verdict"] in ("ok", "note"), finding
    print("{check} {verdict}: {text} => {remedy}".format(**finding))
END
exit 99)sh");
    }

    static void expect(const Output& output, int exit_code,
                       std::initializer_list<const char*> parts)
    {
        EXPECT_EQ(output.exit_code, exit_code) << output.text;
        for (const char* part : parts) {
            EXPECT_TRUE(output.has(part)) << part << " is not in:\n" << output.text;
        }
    }
};

TEST_F(Doctor, FindsUcxAndMovesBytesOnEveryPathWithNoGpu)
{
    expect(diagnosis("CUDA_VISIBLE_DEVICES="), 0,
           {"ucx ok: UCX " ZIPC_UCX_RELEASE, "module ok", "mapped-path ok", "shared-memory ok",
            "kernel-path ok", "served-path ok", "selection ok", "launcher note", "gpu note"});
    expect(shell(R"(PATH="$TOOLS_OF_UCX:$PATH" "$ZIPC" run "$ZIPC" doctor)"), 0,
           {"need no 'zipc run'", "\nzipc works here.\n"});
}

// A container starts in the root directory, which has a bin/python3.
TEST_F(Doctor, DoesNotTakeTheWorkingDirectoryForAPythonEnvironment)
{
    expect(diagnosis("python3 -m venv --without-pip . && CUDA_VISIBLE_DEVICES="), 0,
           {"ucx ok: UCX " ZIPC_UCX_RELEASE, "module ok"});
}

TEST_F(Doctor, FailsIfTheUsersSettingsKeepZipcOut)
{
    expect(diagnosis("UCX_TLS=sm,self"), 1,
           {"selection failure: UCX does not choose zipc with UCX_TLS=sm,self => set UCX_TLS="});
    expect(diagnosis("UCX_ZIPC_CACHE=maybe"), 1,
           {"module failure", "CACHE: 'maybe'", "correct or unset"});
    expect(diagnosis("UCX_ZIPC_DIR='no \"such\" place\xff'"), 1,
           {"module failure", "no \"such\" place"});
}

TEST_F(Doctor, NamesSettingsThatWouldHaveNoEffect)
{
    expect(diagnosis("UCX_ZIPC_CACH=n UCX_ZIPC_REPORT=nowhere/%p.json"), 0,
           {"settings warning: unused env", "UCX_ZIPC_CACH", "cannot write nowhere/%p.json"});
    EXPECT_FALSE(diagnosis("UCX_ZIPC_CACHE=n UCX_ZIPC_REPORT=%p.json").has("settings warning"));
}

TEST_F(Doctor, FollowsALinkToUcxInfoAndPassesOverAWrapper)
{
    expect(diagnosis(R"(ln -s "$TOOLS_OF_UCX/ucx_info" . && PATH="$PWD:$PATH")"), 0,
           {"ucx ok: UCX " ZIPC_UCX_RELEASE, "the ucx_info on the PATH"});
    expect(diagnosis(R"(rm ucx_info; echo true >ucx_info; chmod +x ucx_info; PATH="$PWD:$PATH")"),
           0, {"ucx ok: UCX " ZIPC_UCX_RELEASE, "the module's own search path"});
}

TEST_F(Doctor, NamesAnAllocatorOrALimitThatSlowsZipc)
{
    expect(diagnosis("ulimit -n 200; UCX_ALLOC_PRIO=heap"), 0,
           {"mapped-path warning", "put md:zipc first", "limits warning: 'ulimit -n' is 200"});
}

TEST_F(Doctor, NamesAForbiddenKernelPath)
{
    run_alone([this] {
        forbid_the_kernel_path();
        expect(diagnosis(""), 0, {"kernel-path warning: not taken", "mapped-path ok"});
    });
}

TEST_F(Doctor, NamesWhatAnOlderKernelOrDockersFilterCosts)
{
    run_alone([this] {
        imitate(Linux::v5_14);
        imitate_dockers_filter();
        const Output output = diagnosis("");
        expect(output, 0, {"kernel note: it has no PROCMAP_QUERY", "shared-memory ok"});
        EXPECT_FALSE(output.has("MADV_POPULATE_READ") || output.has("kernel warning"));
        imitate(Linux::v4_18);
        expect(
            diagnosis(""), 0,
            {"kernel note: it has no MADV_POPULATE_READ", "kernel warning: it has no close_range",
             "shared-memory warning: not taken", "mapped-path ok", "kernel-path ok"});
    });
}

TEST_F(Doctor, NamesWhatYamaCosts)
{
    if (!has_namespaces()) {
        GTEST_SKIP() << no_namespaces;
    }
    run_alone([this] {
        run_in_namespaces(CLONE_NEWNS, [this] {
            mount_tmpfs("/proc/sys/kernel", MiB);
            std::filesystem::create_directory("/proc/sys/kernel/yama");
            const std::string no_trials = "--ucx /nowhere";
            std::ofstream("/proc/sys/kernel/yama/ptrace_scope") << 1;
            expect(diagnosis("", no_trials), 1, {"ptrace note: Yama's", "UCX_ZIPC_SET_PTRACER"});
            std::ofstream("/proc/sys/kernel/yama/ptrace_scope") << 2;
            expect(diagnosis("", no_trials), 1, {"ptrace warning: Yama's ptrace_scope is 2"});
        });
    });
}

TEST_F(Doctor, DoesNotVouchForAPythonOrAnMpiThatMovedNoBytes)
{
    expect(diagnosis("python3 -m venv --without-pip 'my env' &&", "'my env'"), 1,
           {"python failure", "my env/bin/python3 has none of NIXL, UCXX and mpi4py"});
    expect(diagnosis(
               R"(echo 'raise OSError("no library")' >"$(echo my*/lib/*/site-packages)/ucxx.py";)",
               "--ucx 'my env/bin/python'"),
           1, {"ucxx failure: a trial failed: OSError: no library"});
    expect(diagnosis("cp /bin/true mpiexec;", "./mpiexec"), 1,
           {"mpi failure", "is neither Open MPI's nor MPICH's"});
}

TEST_F(Doctor, NamesAUcxThatIsMissingOrHasNoModule)
{
    expect(diagnosis("", "--ucx '/no; where'"), 1, {"ucx failure: there is no '/no; where' =>"});
    expect(diagnosis("", "--ucx sh"), 1, {"neither holds UCX nor links with it"});
    expect(diagnosis("echo 'void ucp_get_version(int* a, int* b, int* c) { *a = 1; *b = 24; }' |"
                     "cc -shared -fPIC -xc -o libucp.so.0 - &&",
                     "--ucx ."),
           1, {"module failure: there is no module for UCX 1.24", "--with-ucx"});
}

}  // namespace
}  // namespace zipc::test
