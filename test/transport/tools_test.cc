// The zipc command, and stock programs run through it. 'make check' supplies the variables.

#include "support/fixture.h"
#include "support/shell.h"

namespace zipc::test {
namespace {

class Tools : public ProcessTest {
protected:
    [[nodiscard]] Output shell(const std::string& script) const
    {
        return run_shell(scratch(), script);
    }
};

TEST_F(Tools, HelpVersionAndMisuse)
{
    EXPECT_TRUE(shell(R"("$ZIPC" --help)").has("zipc run"));
    EXPECT_EQ(shell(R"("$ZIPC" --version)").text,
              "zipc " PACKAGE_VERSION ", built for UCX " ZIPC_UCX_RELEASE "\n");
    for (const std::string words : {"", "walk", "run", "run --", "run --fast true", "env x"}) {
        const Output output = shell(R"("$ZIPC" )" + words);
        EXPECT_EQ(output.exit_code, 2) << words;
        EXPECT_TRUE(output.has("see 'zipc --help'")) << words;
    }
    const Output missing = shell(R"("$ZIPC" run no-such-program)");
    EXPECT_EQ(missing.exit_code, 127);
    EXPECT_TRUE(missing.has("no-such-program"));
}

TEST_F(Tools, RunPassesArgumentsAndExitCodeAndIsSilentInOtherPrograms)
{
    const Output output = shell(R"("$ZIPC" run -- sh -c 'echo "$0|$1"; exit 7' 'a  $b' --help)");
    EXPECT_EQ(output.text, "a  $b|--help\n");
    EXPECT_EQ(output.exit_code, 7);
}

TEST_F(Tools, RunKeepsTheUsersSettingsAndNeverSetsTheTransport)
{
    const Output output = shell(R"(
        export UCX_ALLOC_PRIO=heap UCX_PLUGIN_PATH=/mine LD_PRELOAD="$LD_PRELOAD:libm.so.6"
        "$ZIPC" run env | grep -E '^(UCX_|LD_PRELOAD)' | tee once
        "$ZIPC" run "$ZIPC" run env | grep -E '^(UCX_|LD_PRELOAD)' | cmp - once)");
    EXPECT_EQ(output.exit_code, 0);
    EXPECT_TRUE(output.has("UCX_ALLOC_PRIO=heap\n"));
    EXPECT_TRUE(output.has(ZIPC_NEEDS_PRELOAD ? "libm.so.6:/" : "UCX_PLUGIN_PATH=/mine:/"));
    EXPECT_FALSE(output.has("UCX_TLS"));
}

TEST_F(Tools, EnvQuotesValuesAndLoadsTheModuleFromAMovedInstallation)
{
    const Output output = shell(R"sh(
        cp -R "$STAGE" "it's"
        zipc="$PWD/it's${ZIPC#"$STAGE"}"
        eval "$(UCX_ALLOC_PRIO='heap;$(touch ran)' "$zipc" env)"
        echo "$UCX_ALLOC_PRIO"; test ! -e ran && "$TOOLS_OF_UCX/ucx_info" -d)sh");
    EXPECT_TRUE(output.has("heap;$(touch ran)\n"));
    EXPECT_TRUE(output.has("Transport: zipc\n#         Device: memory")) << output.text;
}

TEST_F(Tools, SettingsPageListsWhatUcxInfoDoes)
{
    const Output output = shell(R"sh(
        "$ZIPC" run "$TOOLS_OF_UCX/ucx_info" -c -f | grep -o '^UCX_ZIPC_[A-Z_]*' | sort >all
        grep -o '^| `UCX_ZIPC_[A-Z_]*' "$SOURCE/docs/settings.md" | cut -c4- | sort >documented
        # The GPU transport also has its own form of some host settings, and may not be built.
        sed 's/ZIPC_/&CUDA_/' documented | sort - documented | comm -13 - all
        if grep -q CUDA all; then comm -23 documented all; else grep -v CUDA documented | diff - all; fi
        grep -c UCX_ZIPC_CACHE_MAX_SIZE all)sh");
    EXPECT_EQ(output.text, "1\n");
}

TEST_F(Tools, ModuleExportsNothingAndUninstallRemovesEveryFile)
{
    const Output output = shell(R"sh(
        unset LD_PRELOAD MAKEFLAGS
        make -s -C "$BUILD" install DESTDIR="$PWD/root" >log 2>&1 &&
        nm -D --defined-only "$(find root -name libuct_zipc.so.0)" &&
        make -s -C "$BUILD" uninstall DESTDIR="$PWD/root" >log 2>&1 &&
        find root ! -type d)sh");
    EXPECT_EQ(output.exit_code, 0);
    EXPECT_EQ(output.text, "");
}

TEST_F(Tools, ModuleInAnotherReleaseSaysSoInOneLineAndStaysOut)
{
    if (std::getenv("OTHER_UCX") == nullptr) {
        GTEST_SKIP() << "set OTHER_UCX to the prefix of another UCX release";
    }
    const Output output = shell(R"sh(
        LD_PRELOAD="$LD_PRELOAD:$(find "$STAGE" -name libuct_zipc.so.0)" \
        LD_LIBRARY_PATH="$OTHER_UCX/lib:$(echo "$OTHER_UCX"/lib/*-linux-gnu)" \
            "$OTHER_UCX/bin/ucx_info" -d >devices 2>&1 &&
        grep -c 'Transport: posix' devices && grep -c zipc devices && grep zipc devices)sh");
    EXPECT_EQ(output.text.substr(0, 4), "1\n1\n") << output.text;
    EXPECT_TRUE(output.has("built for UCX " ZIPC_UCX_RELEASE " and stays out"));
}

TEST_F(Tools, BenchmarkReportsRowsAndRefusesARunThatWentAroundZipc)
{
    const std::string benchmark = R"(eval "$BENCHMARK" --rounds 1 --effort 0.001 )";
    const Output output = shell(benchmark + R"(--only "'ucp_get, 65536'" && cat benchmark.json)");
    EXPECT_EQ(output.exit_code, 0) << output.text;
    EXPECT_TRUE(output.has("| ucp_get | 64 KiB |"));
    EXPECT_TRUE(output.has(R"("bare_ratio": )"));

    // On the heap, the bytes take the kernel path, which is not what the row claims to measure.
    const Output around =
        shell("export UCX_ALLOC_PRIO=heap\n" + benchmark + R"(--only "'ucp_get, 65536'")");
    EXPECT_EQ(around.exit_code, 1);
    EXPECT_TRUE(around.has("zipc's mapped_bytes is 0")) << around.text;
}

struct PerftestRun {
    std::string test;
    std::string layout;  // None for UCP.
    std::vector<std::size_t> sizes;
};

class Perftest : public Tools, public testing::WithParamInterface<PerftestRun> {};

constexpr std::size_t largest = 256 * MiB;
const std::vector<PerftestRun> perftest_runs{{"put_bw", "short", {8, MiB}},
                                             {"put_bw", "bcopy", {8, 64 * KiB}},
                                             {"put_bw", "zcopy", {8, largest}},
                                             {"put_lat", "short", {8, MiB}},
                                             {"put_lat", "bcopy", {8, 64 * KiB}},
                                             {"put_lat", "zcopy", {8, largest}},
                                             {"get", "bcopy", {8, 64 * KiB}},
                                             {"get", "zcopy", {8, largest}},
                                             {"am_lat", "short", {8, 120}},
                                             {"am_lat", "shortiov", {8, 120}},
                                             {"am_lat", "bcopy", {8, 16 * KiB}},
                                             {"am_lat", "zcopy", {8, 16 * KiB}},
                                             {"am_bw", "short", {8, 120}},
                                             {"am_bw", "shortiov", {8, 120}},
                                             {"am_bw", "bcopy", {8, 16 * KiB}},
                                             {"am_bw", "zcopy", {8, 16 * KiB}},
                                             {"ucp_put_bw", "", {8, 64 * KiB, largest}},
                                             {"ucp_get", "", {8, 64 * KiB, largest}},
                                             {"tag_lat", "", {8, 4 * KiB, largest}},
                                             {"tag_bw", "", {8, 4 * KiB, largest}}};

INSTANTIATE_TEST_SUITE_P(, Perftest, testing::ValuesIn(perftest_runs), [](const auto& info) {
    return info.param.test + (info.param.layout.empty() ? "" : '_' + info.param.layout);
});

TEST_P(Perftest, PassesAndZipcCarriesTheBytes)
{
    const PerftestRun& run = GetParam();
    for (const std::size_t size : run.sizes) {
        const std::size_t iterations = size == largest ? 2 : 100;
        const std::string options =
            "-t " + run.test + " -s " + std::to_string(size) + " -w 1 -n " +
            std::to_string(iterations) +
            (run.layout.empty() ? "" : " -x zipc -d memory -D " + run.layout);
        const CounterValues values = run_perftest(scratch(), "zipc,self", options);
        EXPECT_GE(values.at("mapped_bytes") + values.at("am_bytes"), size * iterations) << options;
    }
}

}  // namespace
}  // namespace zipc::test
