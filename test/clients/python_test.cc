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

class ClientNixl : public ClientTest {
protected:
    void SetUp() override { needs("NIXL_PYTHON", "NIXL"); }

    // On a copy of the installation, which other tests use as it is.
    [[nodiscard]] ClientRun run_example(const std::string& pool) const
    {
        return run_client(R"sh(
            cp -R "$STAGE" installed && zipc="$PWD/installed${ZIPC#"$STAGE"}" &&
            "$zipc" adopt "${NIXL_PYTHON%/bin/*}"/lib/python3*/site-packages/nixl_cu12.libs &&
            on_loopback env UCX_MODULES=^ib "$zipc" run \
                "$NIXL_PYTHON" "$SOURCE/contrib/examples/nixl_blocks.py" )sh" +
                          pool);
    }

    static constexpr std::size_t each_way = 3 * 512 * 32 * KiB;
};

TEST_F(ClientNixl, ScatteredBlocksOfAHeapPool)
{
    const ClientRun run = run_example("heap");
    EXPECT_TRUE(run.output.has("every byte is right"));
    EXPECT_EQ(run.processes, 2U);
    EXPECT_GE(run.counters.at("put_bytes"), each_way);
    EXPECT_GE(run.counters.at("get_bytes"), each_way);
}

TEST_F(ClientNixl, ScatteredBlocksOfAMemfdPool)
{
    const ClientRun run = run_example("memfd");
    EXPECT_GE(run.counters.at("mapped_bytes"), each_way);  // The pool is mapped once it is reused.
    EXPECT_TRUE(run.output.has("every byte is right"));
    EXPECT_GE(run.counters.at("put_bytes"), each_way);
    EXPECT_GE(run.counters.at("get_bytes"), each_way);
}

}  // namespace
}  // namespace zipc::test

#endif
