// Runs the manual's Python examples, which check the bytes. These check who carried them.

#include "clients/client_test.h"

#if !ZIPC_NEEDS_PRELOAD

namespace zipc::test {
namespace {

class ClientMpi4py : public ClientTest {
    void SetUp() override { needs("MPI4PY_PYTHON", "mpi4py"); }
};

TEST_F(ClientMpi4py, ExampleGetsAndPutsThroughMappedMemory)
{
    const ClientRun run = run_client(R"sh(
        on_loopback "$ZIPC" run --mpi openmpi "$OPENMPI_EXEC" --oversubscribe -n 2 \
            "$MPI4PY_PYTHON" "$SOURCE/contrib/examples/mpi4py_ring.py")sh");
    EXPECT_TRUE(run.output.has("all 2 ranks are right"));
    constexpr std::size_t both_arrays = 2 * 8 * MiB;
    EXPECT_GE(run.counters.at("put_bytes"), both_arrays);
    EXPECT_GE(run.counters.at("get_bytes"), both_arrays);
    EXPECT_GE(run.counters.at("mapped_bytes"), 2 * both_arrays);
}

// The parameter names the variable that holds the release's Python.
class ClientNixl : public ClientTest, public testing::WithParamInterface<const char*> {
protected:
    void SetUp() override { needs(GetParam(), "NIXL"); }

    [[nodiscard]] ClientRun run_example(const std::string& pool,
                                        const std::string& wrapper = "") const
    {
        ClientRun run =
            run_client("python=$" + std::string(GetParam()) + "; on_loopback env UCX_MODULES=^ib " +
                           wrapper + R"sh( "$ZIPC" run \
                "$python" "$SOURCE/contrib/examples/nixl_blocks.py" )sh" +
                           pool,
                       at_exit_of_cuda_ipc);
        EXPECT_TRUE(run.output.has("every byte is right"));
        EXPECT_EQ(run.processes, 2U);
        return run;
    }

    // In NIXL 1.4.1, with or without zipc, it closes its mappings after the driver has shut down.
    static constexpr const char* at_exit_of_cuda_ipc =
        "UCX  ERROR cuDevicePrimaryCtxGetState.*CUDA_ERROR_DEINITIALIZED";
    static constexpr std::size_t each_way = 3 * 512 * 32 * KiB;
};
INSTANTIATE_TEST_SUITE_P(, ClientNixl, testing::Values("NIXL_PYTHON", "NEWEST_NIXL_PYTHON"),
                         [](const auto& info) { return info.index == 0 ? "1_4" : "1_5"; });

TEST_P(ClientNixl, ScatteredBlocksOfAHeapPoolWithUcxTlsSetAndUnset)
{
    for (const char* wrapper : {"", "env -u UCX_TLS"}) {
        const ClientRun run = run_example("heap", wrapper);
        EXPECT_GE(run.counters.at("put_bytes"), each_way) << wrapper;
        EXPECT_GE(run.counters.at("get_bytes"), each_way) << wrapper;
        EXPECT_EQ(run.counters.at("mapped_bytes") >= 2 * each_way, SharedHeap::loaded() != nullptr);
    }
}

TEST_P(ClientNixl, ScatteredBlocksOfAHeapPoolWithTheWeakFence)
{
    const ClientRun run = run_example("heap", "env -u UCX_TLS UCX_FENCE_MODE=weak");
    EXPECT_GE(run.counters.at("put_bytes"), each_way);
    EXPECT_GE(run.counters.at("get_bytes"), each_way);
}

TEST_P(ClientNixl, ScatteredBlocksOfAMemfdPool)
{
    const ClientRun run = run_example("memfd");
    EXPECT_GE(run.counters.at("mapped_bytes"), each_way);  // The pool is mapped once it is reused.
    EXPECT_GE(run.counters.at("put_bytes"), each_way);
    EXPECT_GE(run.counters.at("get_bytes"), each_way);
}

TEST_P(ClientNixl, AdoptedCopyIsUsedInPlaceOfTheLoaders)
{
    const ClientRun run = run_client("python=$" + std::string(GetParam()) + R"sh(
        cp -R "$STAGE" installed; zipc=$PWD/installed${ZIPC#"$STAGE"}
        "$zipc" adopt "${python%/bin/*}" && find installed -path '*/ucx/*' -delete &&
        on_loopback env UCX_MODULES=^ib "$zipc" run "$python" "$SOURCE/contrib/examples/nixl_blocks.py" heap)sh");
    EXPECT_GE(run.counters.at("get_bytes"), each_way);
}

TEST_P(ClientNixl, DoctorMovesBytesThroughThatPythonAndSeesWhenZipcIsLeftOut)
{
    const Output output = run_shell(scratch(), "python=$" + std::string(GetParam()) + R"sh(
        doctor() { UCX_MODULES=^ib "$SOURCE/contrib/loopback.sh" "$ZIPC" doctor "$@"; echo "status $?"; }
        doctor "${python%/bin/*}"; export UCX_TLS=tcp,self
        mkdir python; PATH=${python%/*}:$PATH; doctor python)sh");
    EXPECT_TRUE(output.has("ok       nixl          zipc carried 1") &&
                output.has("here.\nstatus 0"))
        << output.text;
    EXPECT_TRUE(output.has("UCX_TLS=tcp,self leaves it out") && output.has("here.\nstatus 1"));
}

#if ZIPC_HAVE_CUDA
TEST_P(ClientNixl, ScatteredBlocksOfAPoolOnTheFakeGpuWithUcxTlsSetAndUnset)
{
    for (const std::string settings :
         {"-u UCX_TLS", "UCX_TLS=zipc,zipc_cuda,cuda_copy,self UCX_ZIPC_CUDA_BATCH=y"}) {
        const ClientRun run =
            run_example("gpu", "env " + settings + R"sh( "$BUILD/test/fake_cuda/run")sh");
        EXPECT_EQ(run.counters.at("cuda_put_bytes"), each_way) << settings;
        EXPECT_EQ(run.counters.at("cuda_get_bytes"), each_way) << settings;
    }
}
#endif

// The Python package, around this build's files. test/wheel/check.sh tests a real wheel.
class ClientPackage : public ClientTest {
protected:
    [[nodiscard]] ClientRun run_with_package(const std::string& script) const
    {
        return run_client(R"sh(
            export PYTHONPATH="$PWD/my packages" UCX_MODULES=^ib UCX_WARN_UNUSED_ENV_VARS=n
            mkdir "$PYTHONPATH"; cp -R "$SOURCE/src/python/zipc" "$PYTHONPATH"
            cp -R "${ZIPC%/bin/zipc}"/* "$PYTHONPATH/zipc"; unset UCX_TLS
            )sh" + script);
    }
};

TEST_F(ClientPackage, EnableReachesTheWorkersOfADaskCluster)
{
    needs("DASK_PYTHON", "Dask");
    if (IsSkipped()) {
        return;
    }
    const ClientRun run = run_with_package(R"sh(
        on_loopback "$DASK_PYTHON" -c 'import runpy, sys, zipc
assert zipc.enable()
runpy.run_path(sys.argv[1], run_name="__main__")' "$SOURCE/contrib/examples/dask_shuffle.py")sh");
    EXPECT_TRUE(run.output.has("every byte is right"));
    EXPECT_EQ(run.processes, 3U);
    // The result has 128 MiB, and the rest went between the workers.
    EXPECT_GE(run.counters.at("get_bytes") + run.counters.at("put_bytes"), 192 * MiB);
}

TEST_F(ClientPackage, EnableSaysWhenItIsTooLateAndTheCommandPassesOnNothingOfPythons)
{
    const Output output = run_shell(scratch(), R"sh(
        export PYTHONPATH=$PWD; cp -R "$SOURCE/src/python/zipc" .; cp -R "${ZIPC%/bin/zipc}"/* zipc
        libucs=$(ldd "$TOOLS_OF_UCX/ucx_info" | awk '/libucs.so/ { print $3 }')
        enable() { python3 -c "import ctypes, zipc; $1; print(zipc.enable())" 2>&1; }
        enable "ctypes.CDLL('$libucs')" | grep -oE 'came too late|True|False'
        enable "zipc.enable(); ctypes.CDLL('$libucs')"
        echo | cc -shared -xc -o libmpi.so.40 -
        enable "ctypes.CDLL('./libmpi.so.40'); zipc.enable(mpi='mpich')" | grep -o 'came too late'
        enable "zipc.enable(mpi='intel')" | tail -n 1
        show='grep SigIgn /proc/self/status; echo "$LC_CTYPE"'; unset LC_ALL LC_CTYPE; export LANG=C
        sh -c "$show" >plain; python3 -m zipc run --quiet sh -c "$show" | cmp - plain)sh");
    EXPECT_EQ(output.text,
              "came too late\nFalse\nTrue\ncame too late\n"
              "ValueError: mpi takes 'openmpi' or 'mpich', not 'intel'\n");
}

}  // namespace
}  // namespace zipc::test

#endif
