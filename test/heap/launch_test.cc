// 'zipc run --shared-heap', its settings, and programs in other languages.

#include "heap/heap_test.h"

namespace zipc::test {
namespace {

class HeapLaunch : public HeapTest {
protected:
    // `shares SIZE [PREFIX...]` says whether a block of that size is shared.
    [[nodiscard]] Output with_probe(const std::string& script) const
    {
        return shell(R"sh(
            cat >probe.py <<'END'
import ctypes, sys
block = bytearray(int(sys.argv[1]))
address = ctypes.addressof(ctypes.c_char.from_buffer(block))
areas = [[int(end, 16) for end in line.split()[0].split("-")]
         for line in open("/proc/self/maps") if "zipc-heap" in line]
print("shared" if any(start <= address < end for start, end in areas) else "ordinary")
END
            python=$(python3 -c 'import sys; print(sys.executable)')
            shares() { size=$1; shift; "$@" "$ZIPC" run --quiet --shared-heap "$python" probe.py "$size"; }
            )sh" + script);
    }
};

TEST_F(HeapLaunch, RunAndEnvPreloadItOnceAndAheadOfOtherLibraries)
{
    EXPECT_EQ(with_probe(R"sh(shares 100000; "$ZIPC" run --quiet "$python" probe.py 100000
            eval "$("$ZIPC" env --shared-heap)"; "$python" probe.py 100000)sh")
                  .text,
              "shared\nordinary\nshared\n");
    const Output output = shell(R"sh(
        LD_PRELOAD='libm.so.6 libdl.so.2' UCX_RNDV_SEND_NBR_THRESH=1m \
            "$ZIPC" run --shared-heap "$ZIPC" run --shared-heap env | sed 's,=/[^:]*/,=,')sh");
    EXPECT_TRUE(output.has("LD_PRELOAD=libzipc_heap.so:libm.so.6:libdl.so.2")) << output.text;
    EXPECT_TRUE(output.has("UCX_RNDV_SEND_NBR_THRESH=1m\n"));
    EXPECT_FALSE(shell(R"(readelf -d "$STAGE"/*/*/lib/zipc/libzipc_heap.so)").has("libstdc++"));
}

TEST_F(HeapLaunch, LeastSizeMayBeWrittenAsPeopleDo)
{
    for (const std::string size : {"1048576", "1m", "1MB", "'1 MiB'", "1024K", "0.001g", "inf"}) {
        const std::string setting = " env ZIPC_HEAP_MIN_SIZE=" + size + '\n';
        EXPECT_EQ(with_probe("shares 1000000" + setting + "shares 1100000" + setting).text,
                  size == "inf" ? "ordinary\nordinary\n" : "ordinary\nshared\n")
            << size;
    }
    for (const std::string bad : {"lots", "-1", "64q", "'6\n4'"}) {
        const Output output = with_probe("shares 100000 env ZIPC_HEAP_MIN_SIZE=" + bad);
        EXPECT_TRUE(output.has("zipc: ZIPC_HEAP_MIN_SIZE='") &&
                    output.has("like 64k or 2MB\nshared\n"))
            << output.text;
        EXPECT_EQ(std::count(output.text.begin(), output.text.end(), '\n'), 2);
    }
}

TEST_F(HeapLaunch, StaticProgramIsToldOfAndRunsAnyway)
{
    const Output output = shell(R"sh(
        echo 'int main() { return 7; }' | g++ -x c++ -static -o lone - || exit
        PATH=$PWD:$PATH "$ZIPC" run --shared-heap lone; echo "$?"
        "$ZIPC" run --shared-heap --mpi mpich env ./lone; echo "$?"
        "$ZIPC" run --shared-heap test -e ./lone)sh");
    const std::string cause =
        "' runs without the shared heap, because it is linked statically; link it dynamically\n7\n";
    EXPECT_EQ(output.text, "zipc: 'lone" + cause + "zipc: './lone" + cause);
}

TEST_F(HeapLaunch, AnotherPreloadedAllocatorKeepsTheSmallBlocks)
{
    if (!shell("LD_PRELOAD=libjemalloc.so.2 env true").text.empty()) {
        GTEST_SKIP() << "jemalloc is missing; install libjemalloc2";
    }
    const Output output = shell(R"sh(
        LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=stats_print:true "$ZIPC" run --shared-heap \
            "$BUILD/heap-tests" --gtest_filter='Malloc.Random*:Malloc.Blocks*:ForkedChild.Comes*')sh");
    EXPECT_TRUE(output.exit_code == 0 && output.has("[  PASSED  ] 4 tests")) << output.text;
    EXPECT_TRUE(output.has("Begin jemalloc statistics"));

    // One that is ahead of the heap would be given its blocks to free.
    const Output behind = with_probe(R"sh(eval "$("$ZIPC" env --shared-heap)"
        LD_PRELOAD=libjemalloc.so.2:$LD_PRELOAD "$python" probe.py 100000)sh");
    EXPECT_TRUE(behind.has("goes without the shared heap") && behind.has("\nordinary\n"))
        << behind.text;
}

// dlerror allocates, so a look-up by dlsym at a function's first use could free what it is using.
TEST_F(HeapLaunch, FirstUseOfEachFunctionLeavesTheLoadersErrorAlone)
{
    const Output output = shell(R"sh(
        cat >first.c <<'END'
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) {
    void *block;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    dlopen("./absent.so", RTLD_NOW);
    if (posix_memalign(&block, 64, 8) || !malloc_usable_size(block)) return 1;
    free(realloc(valloc(8), 16));
    free(memalign(64, 8));
    free(aligned_alloc(64, 64));
    malloc_trim(0);
    pthread_attr_setstack(&attributes, valloc(1 << 20), 1 << 20);
    return printf("%s", dlerror() ?: "lost") < 0;
}
END
        cc -fno-builtin -o first first.c -ldl -lpthread && "$ZIPC" run --quiet --shared-heap ./first)sh");
    EXPECT_TRUE(output.exit_code == 0 && output.has("./absent.so: cannot open")) << output.text;
}

TEST_F(HeapLaunch, FortranAllocatesFromIt)
{
    if (shell("command -v gfortran").exit_code != 0) {
        GTEST_SKIP() << "gfortran is missing";
    }
    const Output output = shell(R"sh(
        cat >field.f90 <<'END'
real(8), allocatable :: field(:)
allocate(field(100000000))
field(1) = 1
call execute_command_line('grep zipc-heap /proc/$PPID/maps')
end
END
        gfortran -o field field.f90 && "$ZIPC" run --quiet --shared-heap ./field | python3 -c '
import sys
print(max(int(b, 16) - int(a, 16) for a, b in (l.split()[0].split("-") for l in sys.stdin)) > 8e8)')sh");
    EXPECT_EQ(output.text, "True\n");
}

}  // namespace
}  // namespace zipc::test
