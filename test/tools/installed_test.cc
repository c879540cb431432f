// What is installed, and how it meets each UCX.

#include "support/shell_test.h"

namespace zipc::test {
namespace {

using Installed = ShellTest;

TEST_F(Installed, SettingsPageListsWhatUcxInfoDoes)
{
    const Output output = shell(R"sh(
        "$ZIPC" run --quiet "$TOOLS_OF_UCX/ucx_info" -c -f | grep -o '^UCX_ZIPC_[A-Z_]*' | sort >all
        grep -o '^| `UCX_ZIPC_[A-Z_]*' "$SOURCE/docs/settings.md" | cut -c4- | sort >documented
        # The GPU transport also has its own form of some host settings, and may not be built.
        sed 's/ZIPC_/&CUDA_/' documented | sort - documented | comm -13 - all
        if grep -q CUDA all; then comm -23 documented all; else grep -v CUDA documented | diff - all; fi
        grep -c UCX_ZIPC_CACHE_MAX_SIZE all)sh");
    EXPECT_EQ(output.text, "1\n");
}

// In these pages a comment follows each sentence, and each row of a table, and names its tests.
TEST_F(Installed, EveryGuaranteeAndClaimNamesTestsThatExist)
{
    const Output output = shell(R"sh(python3 - "$SOURCE" <<'END'
import fnmatch, pathlib, re, sys
source = pathlib.Path(sys.argv[1])
code = " ".join(path.read_text() for path in source.glob("test/*/*_test.cc"))
tests = [".".join(names) for names in re.findall(r"TEST(?:_F|_P)?\(\s*(\w+),\s*(\w+)\)", code)]
named = 0
for page in ("guarantees.md", "capabilities.md"):
    text = (source / "docs" / page).read_text().split("\n## ", 1)[1]
    text = re.sub(r"^\|.*\n\|[-|]+\|$", "", text, flags=re.M)
    for row in re.findall(r"^\|.*", text, flags=re.M):
        if "<!--" not in row:
            print("no test:", row)
    for sentence in re.findall(r".*\.(?! <!--)(?=\s)", re.sub(r"^\|.*", "", text, flags=re.M)):
        print("no test:", sentence)
    for name in " ".join(re.findall(r"<!--(.*?)-->", text, flags=re.S)).split():
        named += 1
        if not fnmatch.filter(tests, name) and not (source / name).is_file():
            print("no such test:", name)
print(named > 100)
END)sh");
    EXPECT_EQ(output.text, "True\n");
}

TEST_F(Installed, ModuleExportsOneFunctionAndUninstallRemovesEveryFile)
{
    const Output output = shell(R"sh(
        unset LD_PRELOAD MAKEFLAGS
        make -s -C "$BUILD" install DESTDIR="$PWD/root" >log 2>&1 &&
        nm -D --defined-only "$(find root -type f -name libuct_zipc.so.0.0.0)" | cut -d" " -f2- &&
        adopted=$(dirname "$(find root -type f -name libuct_zipc.so.0.0.0)")/../adopted/libuct-0a1b &&
        mkdir -p "$adopted" && touch "$adopted/libuct_zipc.so.0.0.0" &&
        make -s -C "$BUILD" uninstall DESTDIR="$PWD/root" >log 2>&1 &&
        find root ! -type d)sh");
    EXPECT_EQ(output.exit_code, 0);
    EXPECT_EQ(output.text, "T zipc_cuda_close_deferred\n");
}

TEST_F(Installed, ModuleInAnotherReleaseSaysSoInOneLineAndStaysOut)
{
    if (std::getenv("OTHER_UCX") == nullptr) {
        GTEST_SKIP() << "set OTHER_UCX to the prefix of another UCX release";
    }
    const Output output = shell(R"sh(
        LD_PRELOAD="$LD_PRELOAD:$MODULE" \
        LD_LIBRARY_PATH="$OTHER_UCX/lib:$(echo "$OTHER_UCX"/lib/*-linux-gnu)" \
            "$OTHER_UCX/bin/ucx_info" -d >devices 2>&1 &&
        grep -c 'Transport: posix' devices && grep -c zipc devices && grep zipc devices)sh");
    EXPECT_EQ(output.text.substr(0, 4), "1\n1\n") << output.text;
    EXPECT_TRUE(output.has("built for UCX " ZIPC_UCX_RELEASE " and stays out"));
}

TEST_F(Installed, UcxWithNoModuleRunsOnStockAndOneLineSaysWhy)
{
    if (std::getenv("OTHER_UCX") == nullptr) {
        GTEST_SKIP() << "set OTHER_UCX to the prefix of another UCX release";
    }
    const Output output = shell(R"sh(
        "$ZIPC" run "$OTHER_UCX/bin/ucx_info" -p -u r -w >log 2>&1; echo "status $?"
        grep -cv '^#' log; grep -c 'goes without zipc: there is no module for it' log
        "$ZIPC" run --summary "$OTHER_UCX/bin/ucx_info" -p -u r -w 2>&1 |
            grep -c "^zipc carried nothing: this program's UCX")sh");
    EXPECT_EQ(output.text, "status 0\n1\n1\n1\n");
}

TEST_F(Installed, SettingsPageListsEveryCounter)
{
    const Output output = shell(R"sh(
        UCX_TLS=zipc,self UCX_ZIPC_REPORT=report "$ZIPC" run --quiet "$TOOLS_OF_UCX/ucx_info" -p -u r >log
        grep -oE '[a-z_]+' report | sort >counted
        grep -E '^\| `[a-z]' "$SOURCE/docs/settings.md" | cut -d'|' -f2 | grep -oE '[a-z_]+' | sort |
            diff - counted && grep -c mapped_bytes counted)sh");
    EXPECT_EQ(output.text, "1\n");
}

TEST_F(Installed, ModuleNeedsOnlyUcxAndTheRuntimes)
{
    const Output output = shell(R"sh(
        objdump -p "$MODULE" | awk '/NEEDED/ { print $2 }' |
            grep -vE '^(lib(ucs|ucm|stdc..|gcc_s|c|m|dl|pthread|asan|ubsan|tsan)\.so|ld-linux)')sh");
    EXPECT_EQ(output.text, "libuct.so.0\n");
}

TEST_F(Installed, ReleasesShareAPrefixAndEachUcxGetsItsOwnModule)
{
    if (std::getenv("OTHER_STAGE") == nullptr || std::getenv("OTHER_UCX") == nullptr) {
        GTEST_SKIP() << "set OTHER_STAGE to the stage directory of a build for OTHER_UCX";
    }
    const Output output = shell(R"sh(
        cp -R "$OTHER_STAGE" both; cp -R "$STAGE/." both; zipc="$PWD/both${ZIPC#"$STAGE"}"
        "$zipc" --version | grep -o '1\.[0-9][0-9]' | grep -vc 1.23  # It has no module of its own.
        for tools in "$TOOLS_OF_UCX" "$OTHER_UCX/bin"; do
            UCX_TLS=zipc UCX_ZIPC_REPORT=report "$zipc" run sh -c 'exec "$@"' - \
                "$tools/ucx_perftest" -l -t ucp_get -s 100000 -n 10 -w 0 2>&1 | grep -E 'zipc|WARN|ERROR'
            grep -oE '"mapped_bytes": [0-9]+' report && rm report
        done)sh");
    EXPECT_EQ(output.text, "2\n\"mapped_bytes\": 1000000\n\"mapped_bytes\": 1000000\n");
}

#if !ZIPC_NEEDS_PRELOAD
TEST_F(Installed, InUcxsOwnPrefixNeedsNoLauncher)
{
    const Output output = shell(R"sh(
        ucx=$(dirname "$(ldd "$TOOLS_OF_UCX/ucx_info" | awk '/libuct/ { print $3 }')")
        cp -R "$STAGE" prefix
        lib=$(dirname "$(find "$PWD/prefix" -type d -name ucx)")
        cp "$ucx"/libuc[pstm].so.0 "$lib"
        mkdir -p "$lib/../etc/ucx"; cp "$(find prefix -name ucx.conf)" "$lib/../etc/ucx"
        LD_PRELOAD="$LD_PRELOAD $(echo "$lib"/libuc[pstm].so.0)" UCX_TLS=zipc,self \
            UCX_ZIPC_REPORT=report "$TOOLS_OF_UCX/ucx_perftest" -l -t ucp_get -s 100000 -n 10 -w 0 >log
        grep -oE '"mapped_bytes": [0-9]+' report)sh");
    EXPECT_EQ(output.text, "\"mapped_bytes\": 1000000\n");
}
#endif

}  // namespace
}  // namespace zipc::test
