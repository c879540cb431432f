// This UCX, renamed as in a Python wheel: with the loader's own copy of the module, and with 'zipc
// adopt'.

#include "support/shell_test.h"

namespace zipc::test {
namespace {

#if ZIPC_NEEDS_PRELOAD

using Adopt = ShellTest;

TEST_F(Adopt, NeedsAPluginPathAndAModuleForTheWheelsRelease)
{
    const Output output = shell(R"sh(
        touch libuct-0a1b.so.0 libucs-0a1b.so.0 libucm-0a1b.so.0
        carrying() {
            echo "void ucp_get_version(int* a, int* b, int* c) { *a = 1; *b = $1; *c = 0; }" |
                cc -shared -fPIC -xc -o libucp-0a1b.so.0 - && "$ZIPC" adopt .
        }
        carrying 21; carrying 22)sh");
    EXPECT_EQ(output.exit_code, 1);
    EXPECT_TRUE(output.has("UCX 1.21, which has no plugin path")) << output.text;
    EXPECT_TRUE(output.has("UCX 1.22, but this zipc is built for UCX " ZIPC_UCX_RELEASE));
}

#else

// Each script gets its own installation as $zipc, and this UCX renamed as in a wheel under $wheel.
// `carried` runs the wheel's perftest through the launcher, and prints what zipc counted.
class Adopt : public ShellTest {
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
        "$zipc" doctor --ucx "$wheel" >log || cat log
        carried; carried "$TOOLS_OF_UCX")sh");
    EXPECT_EQ(output.text, all_carried + all_carried);
}

TEST_F(Adopt, IsNotNeededAndNothingIsWrittenWithoutIt)
{
    const Output output = with_wheel(R"sh(
        cp -R "$wheel" before
        "$zipc" doctor "$wheel" >log || cat log
        carried; unchanged; diff -r before "$wheel")sh");
    EXPECT_EQ(output.text, all_carried + "unchanged\n");
}

// Each UCX is local to a library, as it is in Python.
TEST_F(Adopt, TwoUcxsInOneProcessEachGetZipcOnce)
{
    const Output output = with_wheel(R"sh(
        UCX_HANDLE_ERRORS=none "$zipc" run --quiet python3 - "$wheel/libuct-0a1b.so.0.0.0" "$ucx/libuct.so.0" <<'END'
import ctypes as c, sys
for library in 2 * sys.argv[1:]:
    components, count = c.POINTER(c.c_char_p)(), c.c_uint()
    c.CDLL(library).uct_query_components(c.byref(components), c.byref(count))
    print(components[: count.value].count(b"zipc"))
END
        )sh");
    EXPECT_EQ(output.text, "1\n1\n1\n1\n");
}

TEST_F(Adopt, IsTheRemedyWhereTheLoaderCannotMakeItsCopy)
{
    const Output output = with_wheel(R"sh(
        (ulimit -f 100; "$zipc" run "$wheel/ucx_perftest" -l -t ucp_get -n 1 -w 0 2>&1 | grep zipc))sh");
    EXPECT_TRUE(output.has("goes without zipc: File too large") && output.has("run 'zipc adopt'\n"))
        << output.text;
}

TEST_F(Adopt, TakesSeveralWheelsOrAVirtualEnvironmentAndWritesIntoNone)
{
    const Output output = with_wheel(R"sh(
        python3 -m venv --without-pip "my env"; packages=$(echo "my env"/lib/python3*/site-packages)
        "$zipc" adopt "my env" | cut -d: -f1
        cp -R "$wheel" "$packages/a.libs"; cp -R "$wheel" "$packages/b.libs"
        "$zipc" adopt "$packages"/?.libs | grep -c ^Wrote
        "$zipc" adopt "my env" | grep -c ^Wrote
        "$zipc" adopt "my env/bin/python" | grep -c ^Wrote
        "$zipc" adopt "$wheel" "my env" | grep -c ^Wrote; find "my env" -name '*zipc*'
        diff -r "$wheel" "$packages/b.libs")sh");
    EXPECT_EQ(output.text, "There is nothing to adopt\n2\n2\n2\n3\n");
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
        ln -s unmounted link; refused "$zipc" adopt "$wheel" link/below; readlink link
        for module in $(find installed -name libuct_zipc.so.0); do
            refused "$zipc" adopt "$wheel" "$(dirname "$module")"
        done
        (ulimit -f 100; refused "$zipc" adopt "$wheel")
        echo 'void ucp_get_version(int* a, int* b, int* c) { *a = 1; *b = 24; *c = 0; }' |
            cc -shared -fPIC -xc -o "$wheel/libucp-0a1b.so.0.0.0" -
        refused "$zipc" adopt "$wheel"
        touch "$wheel/libuct-2c3d.so.0.0.0"
        refused "$zipc" adopt "$wheel"
        unchanged)sh");
    for (const char* cause :
         {"nowhere: No such file", "holds no libuct-*.so*", "cannot hold the path",
          "cannot write to", "\nunmounted\n", "holds the module itself", "File too large",
          "carries UCX 1.24, but this zipc is built for UCX 1.22", "more than one libuct-*.so*",
          "status 1\nunchanged\n"}) {
        EXPECT_TRUE(output.has(cause)) << cause << " is not in:\n" << output.text;
    }
    EXPECT_FALSE(output.has("status 0"));
}

// As when a wheel is upgraded in place. Neither of these has a new symbol for the module to see.
TEST_F(Adopt, ModuleStaysOutOfARenamedUcxOfAnotherReleaseOrOfNone)
{
    const Output output = with_wheel(R"sh(
        "$zipc" adopt "$wheel" >log
        for minor in 23 24; do
            echo "void ucp_get_version(int* a, int* b, int* c) { *a = 1; *b = $minor; *c = 0; }" |
                cc -shared -fPIC -xc -o "$wheel/libucp-0a1b.so.0.0.0" - -xnone \
                    -Wl,--no-as-needed,-rpath,'$ORIGIN' "$wheel/libuct-0a1b.so.0.0.0"
            UCX_HANDLE_ERRORS=none "$zipc" run python3 -c 'import ctypes as c, sys
c.CDLL(sys.argv[1]).uct_query_components(c.byref(c.c_void_p()), c.byref(c.c_uint()))' \
                "$wheel/libucp-0a1b.so.0.0.0"
            "$zipc" adopt "$wheel" || echo "refused $minor"
        done)sh");
    EXPECT_TRUE(output.has("refused 23") && output.has("refused 24")) << output.text;
    EXPECT_TRUE(output.has("a development snapshot")) << output.text;
    EXPECT_TRUE(output.has("built for UCX 1.22 and stays out of UCX 1.24")) << output.text;
}

#endif

}  // namespace
}  // namespace zipc::test
