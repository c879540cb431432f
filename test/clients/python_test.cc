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

    // On a copy of the installation, which other tests use as it is. That one copy adopts every
    // release that is installed.
    [[nodiscard]] ClientRun run_example(const std::string& pool,
                                        const std::string& wrapper = "") const
    {
        ClientRun run = run_client("python=$" + std::string(GetParam()) + R"sh(
            if [ ! -d installed ]; then
                cp -R "$STAGE" installed
                for each in $NIXL_PYTHON $NEWEST_NIXL_PYTHON; do
                    "installed${ZIPC#"$STAGE"}" adopt \
                        "${each%/bin/*}"/lib/python3*/site-packages/nixl_cu12.libs || exit
                done
            fi
            on_loopback env UCX_MODULES=^ib )sh" +
                                       wrapper + R"sh( "$PWD/installed${ZIPC#"$STAGE"}" run \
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

}  // namespace
}  // namespace zipc::test

#endif
