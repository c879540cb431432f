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
    for (const std::string words :
         {"", "walk", "run", "run --", "run --fast true", "env x", "run --mpi mpich", "adopt",
          "adopt ''", "adopt a b c", "adopt --mpi=mpich a"}) {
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

TEST_F(Tools, MpiOptionTakesAnySpellingAndAddsOnlyThatMpisSettings)
{
    const Output output = shell(R"sh(
        "$ZIPC" env --mpi openmpi | tee once
        "$ZIPC" env --mpi=OpenMPI | cmp - once &&
        "$ZIPC" run --mpi OPENMPI -- sh -c 'echo "$OMPI_MCA_pml $0"' --mpi=mine)sh");
    EXPECT_EQ(output.exit_code, 0);
    EXPECT_TRUE(output.has("export OMPI_MCA_opal_common_ucx_tls='any'\n"));
    EXPECT_TRUE(output.has("export UCX_ALLOC_PRIO='md:zipc,"));
    EXPECT_TRUE(output.has("\nucx --mpi=mine\n"));
    EXPECT_FALSE(output.has("MPIR_CVAR") || output.has("UCX_TLS"));

    const Output mpich = shell(R"("$ZIPC" run --mpi=MPIch env)");
    EXPECT_TRUE(mpich.has("MPIR_CVAR_CH4_NETMOD=ucx\n") && mpich.has("MPIR_CVAR_NOLOCAL=1\n"));
    EXPECT_FALSE(mpich.has("OMPI_MCA") || mpich.has("UCX_TLS"));
    EXPECT_FALSE(shell(R"("$ZIPC" env)").has("MPI"));
}

TEST_F(Tools, MpiOptionKeepsTheUsersSettingsUnderAnyOfTheirNames)
{
    const Output output = shell(R"sh(
        export OMPI_MCA_osc=sm OMPI_MCA_pml= OMPI_MCA_pml_ucx_tls=zipc MPICH_NO_LOCAL=0
        "$ZIPC" run --mpi openmpi "$ZIPC" run --mpi mpich env)sh");
    EXPECT_TRUE(output.has("OMPI_MCA_osc=sm\n") && output.has("OMPI_MCA_pml=\n"));
    EXPECT_FALSE(output.has("OMPI_MCA_opal_common_ucx_tls") || output.has("MPIR_CVAR_NOLOCAL"));
    EXPECT_TRUE(output.has("OMPI_MCA_opal_common_ucx_devices=any\n"));
}

TEST_F(Tools, MpiOptionNamesABadValueAndRunsNothing)
{
    for (const auto& [words, cause] : {std::pair{"run --mpi intel touch ran", "not 'intel'"},
                                       std::pair{"run --mpi= touch ran", "needs a value"},
                                       std::pair{"env --mpi", "needs a value"}}) {
        const Output output = shell(std::string(R"("$ZIPC" )") + words);
        EXPECT_EQ(output.exit_code, 2) << words;
        EXPECT_TRUE(output.has(cause) && output.has("openmpi or mpich")) << output.text;
    }
    EXPECT_FALSE(std::filesystem::exists(scratch() / "ran"));
}

#if ZIPC_NEEDS_PRELOAD

TEST_F(Tools, AdoptSaysThatThisReleaseHasNoPluginPath)
{
    const Output output = shell(R"("$ZIPC" adopt .)");
    EXPECT_EQ(output.exit_code, 1);
    EXPECT_TRUE(output.has("build it for UCX 1.22")) << output.text;
}

#else

// Each script gets its own installation as $zipc, and this UCX renamed as in a wheel under $wheel.
// `carried` runs the wheel's perftest through the launcher, and prints what zipc counted.
class Adopt : public Tools {
protected:
    void SetUp() override
    {
        if (shell("command -v patchelf").exit_code != 0) {
            GTEST_SKIP() << "install patchelf";
        }
    }

    [[nodiscard]] Output with_wheel(const std::string& script) const
    {
        return shell(R"sh(
            cp -R "$STAGE" installed; zipc="$PWD/installed${ZIPC#"$STAGE"}"
            wheel="$PWD/a \$(wheel).libs"; mkdir "$wheel"
            ucx=$(dirname "$(ldd "$TOOLS_OF_UCX/ucx_info" | awk '/libuct/ { print $3 }')")
            for name in ucp uct ucs ucm; do
                renames="$renames --replace-needed lib$name.so.0 lib$name-0a1b.so.0.0.0"
                cp "$ucx/lib$name.so.0" "$wheel/lib$name-0a1b.so.0.0.0"
                patchelf --set-soname "lib$name-0a1b.so.0.0.0" "$wheel/lib$name-0a1b.so.0.0.0"
            done
            cp "$TOOLS_OF_UCX/ucx_perftest" "$wheel"
            for file in "$wheel"/*; do
                patchelf $renames "$file" && patchelf --set-rpath "\$ORIGIN:$ucx" "$file"
            done
            export UCX_MODULE_DIR=/nowhere  # UCX's own modules would bring in the usual UCX too.
            carried() {
                UCX_TLS=zipc,self UCX_ZIPC_REPORT=report timeout -s KILL 20 "$zipc" run \
                    "${1:-$wheel}/ucx_perftest" -l -t ucp_get -s 100000 -n 10 -w 0 2>&1 | grep -E 'WARN|ERROR'
                grep -oE '"mapped_bytes": [0-9]+' report && rm report
            }
            unchanged() { diff -r "$STAGE" installed && echo unchanged; }
            )sh" + script);
    }

    const std::string all_carried = "\"mapped_bytes\": 1000000\n";
};

TEST_F(Adopt, RunThenServesTheWheelsUcxAndStillTheUsualOne)
{
    const Output output = with_wheel(R"sh(
        eval "$("$zipc" env)"
        "$zipc" adopt "$wheel" >log && "$zipc" adopt "$wheel/" | cmp - log
        carried; carried "$TOOLS_OF_UCX")sh");
    EXPECT_EQ(output.text, all_carried + all_carried);
}

TEST_F(Adopt, WithoutItTheModuleNamesTheCommand)
{
    const Output output = with_wheel(R"sh(
        # The renamed UCX is local to a library, as it is in Python.
        UCX_HANDLE_ERRORS=none "$zipc" run python3 -c 'import ctypes as c, sys
c.CDLL(sys.argv[1]).uct_query_components(c.byref(c.c_void_p()), c.byref(c.c_uint()))' \
            "$wheel/libuct-0a1b.so.0.0.0")sh");
    EXPECT_TRUE(output.has("run 'zipc adopt' on " + (scratch() / "a $(wheel).libs").string()))
        << output.text;
}

TEST_F(Adopt, IntoTheUsersDirectoryPrintsWhatToSet)
{
    const Output output = with_wheel(R"sh(
        eval "$("$zipc" adopt "$wheel" "it's/new" | grep ^export)"
        ls -A "it's/new"; unchanged; carried)sh");
    EXPECT_EQ(output.text, "libuct_zipc.so.0.0.0\nunchanged\n" + all_carried);
}

TEST_F(Adopt, EachFailureNamesItsCauseAndWritesNothing)
{
    const Output output = with_wheel(R"sh(
        refused() { "$@"; echo "status $?"; }
        refused "$zipc" adopt nowhere
        refused "$zipc" adopt "$ucx"
        refused "$zipc" adopt "$wheel" a:b
        refused "$zipc" adopt "$wheel" script/below
        refused "$zipc" adopt "$wheel" "$(dirname "$(find installed -name libuct_zipc.so.0)")"
        refused env PATH=/nowhere "$zipc" adopt "$wheel"
        mkdir bin; ln -s /bin/false bin/patchelf
        refused env PATH="$PWD/bin" "$zipc" adopt "$wheel"
        echo 'void ucp_get_version(int* a, int* b, int* c) { *a = 1; *b = 23; *c = 0; }' |
            cc -shared -fPIC -xc -o "$wheel/libucp-0a1b.so.0.0.0" -
        refused "$zipc" adopt "$wheel"
        touch "$wheel/libuct-2c3d.so.0.0.0"
        refused "$zipc" adopt "$wheel"
        unchanged)sh");
    for (const char* cause :
         {"nowhere: No such file", "holds no libuct-*.so*", "cannot hold the path",
          "cannot write to", "holds the module itself", "apt install patchelf", "patchelf failed",
          "carries UCX 1.23, but this zipc is built for UCX 1.22", "more than one libuct-*.so*",
          "status 1\nunchanged\n"}) {
        EXPECT_TRUE(output.has(cause)) << cause << " is not in:\n" << output.text;
    }
    EXPECT_FALSE(output.has("status 0"));
}

// As when a wheel is upgraded in place, to a release that has no new symbol for the module to see.
TEST_F(Adopt, ModuleStaysOutOfARenamedUcxOfAnotherRelease)
{
    const Output output = with_wheel(R"sh(
        "$zipc" adopt "$wheel" >log
        echo 'void ucp_get_version(int* a, int* b, int* c) { *a = 1; *b = 23; *c = 0; }' |
            cc -shared -fPIC -xc -o "$wheel/libucp-0a1b.so.0.0.0" - -xnone \
                -Wl,--no-as-needed,-rpath,'$ORIGIN' "$wheel/libuct-0a1b.so.0.0.0"
        UCX_HANDLE_ERRORS=none "$zipc" run python3 -c 'import ctypes as c, sys
c.CDLL(sys.argv[1]).uct_query_components(c.byref(c.c_void_p()), c.byref(c.c_uint()))' \
            "$wheel/libucp-0a1b.so.0.0.0")sh");
    EXPECT_TRUE(output.has("built for UCX 1.22 and stays out of UCX 1.23")) << output.text;
}

#endif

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
        adopted=$(dirname "$(find root -name libuct_zipc.so.0)")/../zipc/adopted/libuct-0a1b &&
        mkdir -p "$adopted" && touch "$adopted/libuct_zipc.so.0.0.0" &&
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

TEST_F(Tools, BenchmarkRunsAWorkloadBesideStockAndTheBareMachine)
{
    const Output output =
        shell(R"(eval "$BENCHMARK" --rounds 1 --effort 0.01 )"
              R"(--only "'KV put, malloc, polling, 4096'" && cat benchmark.json)");
    EXPECT_EQ(output.exit_code, 0) << output.text;
    for (const char* part : {"| KV put, malloc, polling | 4 KiB |", "batching off", "posix,self",
                             R"("name": "kernel")"}) {
        EXPECT_TRUE(output.has(part)) << part;
    }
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
