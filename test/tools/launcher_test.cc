// The command line, 'zipc run' and 'zipc env'.

#include "support/shell_test.h"

namespace zipc::test {
namespace {

using Launcher = ShellTest;

TEST_F(Launcher, HelpVersionAndMisuse)
{
    EXPECT_TRUE(shell(R"("$ZIPC" --help)").has("zipc run"));
    EXPECT_EQ(shell(R"("$ZIPC" --version)").text,
              "zipc " PACKAGE_VERSION ", built for UCX " ZIPC_UCX_RELEASE +
                  std::string(ZIPC_NEEDS_PRELOAD ? "\n" : ", 1.23\n"));
    for (const std::string words :
         {"", "walk", "run", "run --", "run --fast true", "env x", "run --mpi mpich", "adopt",
          "adopt ''", "adopt a b c", "adopt --mpi=mpich a"}) {
        const Output output = shell(R"("$ZIPC" )" + words);
        EXPECT_EQ(output.exit_code, 2) << words;
        EXPECT_TRUE(output.has("; see 'zipc ") && output.has("--help'")) << words;
    }
    const Output missing = shell(R"("$ZIPC" run no-such-program)");
    EXPECT_EQ(missing.exit_code, 127);
    EXPECT_TRUE(missing.has("no-such-program"));
}

TEST_F(Launcher, RunPassesArgumentsAndExitCodeAndCanBeSilent)
{
    const Output output =
        shell(R"("$ZIPC" run --quiet -- sh -c 'echo "$0|$1"; exit 7' 'a  $b' --help)");
    EXPECT_EQ(output.text, "a  $b|--help\n");
    EXPECT_EQ(output.exit_code, 7);
}

TEST_F(Launcher, JobThatNeverOpensZipcGetsOneLineAndKeepsItsPid)
{
    const Output output = shell(R"sh(
        mkdir tmp; export TMPDIR=$PWD/tmp
        lines() { "$ZIPC" run "$@" 2>&1 >out | grep -c 'the job ran without zipc'; }
        lines sh -c 'sh -c :; (:); /bin/true; :'
        lines python3 -c pass
        lines "$ZIPC" run python3 -c pass
        lines env UCX_TLS=self "$TOOLS_OF_UCX/ucx_info" -p -u r -w
        lines sh -c '"$TOOLS_OF_UCX/ucx_info" -p -u r -w; :'
        lines no-such-program
        lines bash -c 'exec 2>&1; echo data'; cat out
        lines /sbin/ldconfig --version
        "$ZIPC" run sh -c 'echo $$' 2>&- >pid & wait $! && echo $! | cmp - pid
        ls tmp)sh");
    EXPECT_EQ(output.text, "1\n1\n1\n1\n0\n0\n0\ndata\n0\n");
}

TEST_F(Launcher, HelpOfACommandIsThatCommandsOwn)
{
    EXPECT_EQ(shell(R"("$ZIPC" help run)").text, shell(R"("$ZIPC" run --help)").text);
    EXPECT_TRUE(shell(R"("$ZIPC" help stat)").has("Usage: zipc stat"));
    EXPECT_TRUE(shell(R"("$ZIPC" help walk)").has("unknown command 'walk'"));
}

TEST_F(Launcher, ProgramWithAddressSanitizerStartsBehindThePreloadedLibrary)
{
    const Output output = shell(R"sh(
        echo 'int main(void) { return 7; }' | cc -fsanitize=address -xc -o checked - &&
        "$ZIPC" run --quiet ./checked)sh");
    EXPECT_EQ(output.exit_code, 7) << output.text;
}

TEST_F(Launcher, RunKeepsTheUsersSettingsAndNeverSetsTheTransport)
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

TEST_F(Launcher, EnvQuotesValuesAndLoadsTheModuleFromAMovedInstallation)
{
    const Output output = shell(R"sh(
        cp -R "$STAGE" "it's a \"\$(place)\""
        zipc="$PWD/it's a \"\$(place)\"${ZIPC#"$STAGE"}"
        eval "$(UCX_ALLOC_PRIO='heap;$(touch ran)' "$zipc" env --shared-heap)"
        echo "$UCX_ALLOC_PRIO"; test ! -e ran && "$TOOLS_OF_UCX/ucx_info" -d)sh");
    EXPECT_TRUE(output.has("heap;$(touch ran)\n") && !output.has("cannot be preloaded"));
    EXPECT_TRUE(output.has("Transport: zipc\n#         Device: memory")) << output.text;
}

TEST_F(Launcher, MpiOptionTakesAnySpellingAndAddsOnlyThatMpisSettings)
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

TEST_F(Launcher, MpiOptionKeepsTheUsersSettingsUnderAnyOfTheirNames)
{
    const Output output = shell(R"sh(
        export OMPI_MCA_osc=sm OMPI_MCA_pml= OMPI_MCA_pml_ucx_tls=zipc MPICH_NO_LOCAL=0
        "$ZIPC" run --mpi openmpi "$ZIPC" run --mpi mpich env)sh");
    EXPECT_TRUE(output.has("OMPI_MCA_osc=sm\n") && output.has("OMPI_MCA_pml=\n"));
    EXPECT_FALSE(output.has("OMPI_MCA_opal_common_ucx_tls") || output.has("MPIR_CVAR_NOLOCAL"));
    EXPECT_TRUE(output.has("OMPI_MCA_opal_common_ucx_devices=any\n"));
}

TEST_F(Launcher, MpiOptionNamesABadValueAndRunsNothing)
{
    for (const auto& [words, cause] :
         {std::pair{"run --mpi intel touch ran", "takes openmpi or mpich, not 'intel'"},
          std::pair{"run --mpi= touch ran", "--mpi"}, std::pair{"env --mpi", "needs a value"}}) {
        const Output output = shell(std::string(R"("$ZIPC" )") + words);
        EXPECT_EQ(output.exit_code, 2) << words;
        EXPECT_TRUE(output.has(cause)) << output.text;
    }
    EXPECT_FALSE(std::filesystem::exists(scratch() / "ran"));
}

TEST_F(Launcher, EveryCommandHasHelpAndTheManPageHasItsOptions)
{
    const Output output = shell(R"sh(
        page=$(sed 's/\\-/-/g' "$SOURCE/docs/zipc.1")
        for command in $("$ZIPC" --help | sed -n 's/^  \([a-z]*\) .*/\1/p'); do
            "$ZIPC" "$command" --help >help && grep -q "Usage: zipc $command" help && echo "$command"
            section=$(echo "$page" | sed -n "/^.SS $command/,/^.S[SH] /p")
            [ -n "$section" ] || echo "no section for $command"
            for option in $(grep -oE '^  (-.,)?--[a-z-]+' help | grep -o -- '--.*' | grep -v help); do
                echo "$section" | grep -q -- "$option" || echo "no $option for $command"
            done
        done)sh");
    EXPECT_EQ(output.text, "run\nenv\ndoctor\nstat\nbench\nadopt\n");
}

}  // namespace
}  // namespace zipc::test
