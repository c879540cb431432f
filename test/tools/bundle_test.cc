// Rehearses the GPU bundle on the fake driver, in a directory of its own.

#include "support/shell_test.h"

#include <regex>

namespace zipc::test {
namespace {

class Bundle : public ShellTest {
protected:
    void SetUp() override
    {
        if (std::string_view(ZIPC_UCX_RELEASE) != "1.22" ||
            shell(R"([ -n "$MAKE_BUNDLE" ] && [ -x "$BUILD/gpu-probe" ])").exit_code != 0) {
            GTEST_SKIP() << "needs a build for UCX 1.22 with CUDA modules, and the benchmarks";
        }
        const Output made = shell(R"(eval "$MAKE_BUNDLE" && rm -r zipc-gpu && tar -xf zipc-gpu.*)");
        if (made.has("UCX needs libcudart")) {
            GTEST_SKIP() << made.text;
        }
        ASSERT_EQ(made.exit_code, 0) << made.text;
    }

    // With no variable of this test's, and with the build, UCX and the toolkit out of sight.
    [[nodiscard]] Output rehearse_alone(const std::string& arguments) const
    {
        return shell(R"sh(unshare --map-root-user --mount sh -c '
            for hidden in "$(realpath "$TOOLS_OF_UCX/..")" "$CUDA_PREFIX" "$BUILD" "$SOURCE"; do
                [ ! -d "$hidden" ] || [ "$hidden" = /usr ] || mount -t tmpfs none "$hidden" || exit
            done
            exec env -i PATH=/usr/bin:/bin FAKE_CUDA_STATE="$PWD/fake" zipc-gpu/run --fake "$@"
            ' sh )sh" +
                     arguments);
    }
};

TEST_F(Bundle, RunsAloneAndAHangCostsOnlyItsOwnResult)
{
    if (shell("unshare --map-root-user --mount true").exit_code != 0) {
        GTEST_SKIP() << "there is no mount namespace to be had";
    }
    const Output output = rehearse_alone(
        "--out 'my $results' --with-hang --only 'watchdog|^probe open|ExportedDescriptor|"
        "GpuPerftest.*ucp_get|UCP (cuda_ipc|zipc.batch) |cuMemAlloc "
        "reuse|InitiatorKilled|KernelPuts'");
    const std::regex expected(R"(=== .* THE FAKE DRIVER
=== probe
PASS  probe open-after-free-and-allocate
 .*ALREADY_MAPPED \(as the fake assumes\)
PASS  probe open-in-own-context-after-primary
 .*
=== contract
HANG  Watchdog.*: no progress for 20 s
PASS  DriverContract.AnExported.*
=== tests
PASS  GpuPerftest.*
=== bench
PASS  UCP cuda_ipc round 1
PASS  UCP zipc\+batch round 1
Through UCP.*
.*
put 16384 x 32 KiB +right +right *
(.* right *\n)+(UCP: .*: no timing\n){5}=== nixl
SKIP  NIXL: python3 cannot import .*
=== pytorch
PASS  cuMemAlloc reuse
SKIP  PyTorch: .*
=== cupy
SKIP  CuPy: .*
=== risky
PASS  GpuFaults.InitiatorKilled.*
SKIP  DeviceApi.KernelPutsAndCounts: needs a GPU.*
8 passed, 0 failed, 1 hung, 4 skipped, 0 not run
)");
    EXPECT_TRUE(std::regex_match(output.text, expected))
        << output.text << read_file(scratch() / "my $results/log.txt");
    EXPECT_EQ(output.exit_code, 1);
    EXPECT_EQ(read_file(scratch() / "my $results/results.txt"), output.text);
}

TEST_F(Bundle, MeasuresThroughNixlWhereItIsInstalled)
{
    if (shell(R"([ -n "$NEWEST_NIXL_PYTHON" ])").exit_code != 0) {
        GTEST_SKIP() << "NIXL is missing; run contrib/clients.sh, and configure again";
    }
    const Output output = shell(R"sh(
        echo put 64 4096 1 get 64 4096 1 | xargs -n 4 >zipc-gpu/scripts/workloads.txt
        zipc-gpu/run --fake --python "$NEWEST_NIXL_PYTHON" --only 'cuda_ipc|bare|kernel' NIXL)sh");
    EXPECT_EQ(output.exit_code, 0)
        << output.text << read_file(scratch() / "zipc-gpu-results/log.txt");
    EXPECT_TRUE(std::regex_search(output.text, std::regex("\nget 64 x 4 KiB( +right){3} *\n")))
        << output.text;
}

TEST_F(Bundle, RefusesBadArgumentsAndAFigureThatZipcDidNotCarry)
{
    for (const auto& [arguments, complaint] :
         std::map<std::string, std::string>{{"benchmark", "there is no part 'benchmark'"},
                                            {"--limit 1m", "a whole number of seconds"},
                                            {"--out /dev/null/x", "name another folder"},
                                            {"--only nothing probe", "no case matches"}}) {
        const Output output = shell("zipc-gpu/run --fake " + arguments);
        EXPECT_TRUE(output.exit_code == 2 && output.has(complaint)) << output.text;
    }
    const Output output =
        shell(R"sh(UCX_TLS=^zipc_cuda zipc-gpu/fake/run zipc-gpu/zipc/bin/zipc run \
        zipc-gpu/bin/gpu-bench zipc put 1 4096 1)sh");
    EXPECT_EQ(output.exit_code, 1);
    EXPECT_EQ(output.text, "gpu-bench: zipc_cuda carried 0 bytes, not 8192; check UCX_TLS\n");
}

using BundleFigures = ShellTest;

TEST_F(BundleFigures, AreMediansAndEachTargetIsJudged)
{
    const Output output = shell(R"sh(
        each_workload() { sed "s/^/$1 $2 /; s/[0-9]*\$/$3/" "$SOURCE/contrib/gpu/workloads.txt"; }
        {
            for time in 1000 90 120; do each_workload UCP cuda_ipc $time; done
            for time in 50 70; do each_workload UCP zipc $time; done
            each_workload UCP zipc+batch 30
            each_workload UCP zipc+split 240
            each_workload NIXL zipc+batch 1
            each_workload driver bare 15
        } | awk -v api=UCP -f "$SOURCE/contrib/gpu/compare.awk" | tr -s ' ')sh");
    for (const char* part :
         {"\nput 1 x 8 B 120.0 1.00x 60.0 2.00x 30.0 4.00x 240.0 0.50x 15.0 8.00x",
          "puts of 16,384 scattered 32 KiB pieces, 5x cuda_ipc: by default 2.00x MISSED; at best "
          "4.00x MISSED, by zipc+batch\n",
          "gets of 16,384 scattered 32 KiB pieces, 5x cuda_ipc: by default 2.00x MISSED;",
          "rate of 8 B puts, 3x cuda_ipc: by default 2.00x MISSED; at best 4.00x MET,",
          "latency of one put, 1x cuda_ipc: by default 2.00x MET;",
          "a put of 64 MiB, 0.95x bare: by default 0.25x MISSED; at best 0.50x MISSED,"}) {
        EXPECT_TRUE(output.has(part)) << part << '\n' << output.text;
    }
}

}  // namespace
}  // namespace zipc::test
