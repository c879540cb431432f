// Runs shmem/ring.cc, which checks the bytes, on Open MPI's OpenSHMEM. These check who carried
// them.

#include "clients/client_test.h"

namespace zipc::test {
namespace {

class ClientShmem : public ClientTest {
protected:
    static constexpr std::size_t pes = 3;
    static constexpr std::size_t each_way = pes * 3 * MiB;

    void SetUp() override { needs("OPENMPI_EXEC", "Open MPI"); }

    [[nodiscard]] ClientRun launch(const std::string& environment) const
    {
        ClientRun run = run_client(
            R"(on_loopback "$ZIPC" run --mpi openmpi "$OPENMPI_EXEC" --oversubscribe -n )" +
            std::to_string(pes) + " env " + environment + R"( "$BUILD/shmem-ring")");
        EXPECT_EQ(run.processes, pes);
        EXPECT_TRUE(run.output.has(std::to_string(pes) + " pointers")) << run.output.text;
        return run;
    }
};

TEST_F(ClientShmem, SymmetricHeapIsMappedAndGivesPointers)
{
    const ClientRun run = launch("");
    EXPECT_GE(run.counters.at("mapped_bytes"), 2 * each_way);
    EXPECT_GT(run.counters.at("atomics"), run.counters.at("served_atomics"));
}

std::vector<Surroundings> with_one_sided()
{
    std::vector<Surroundings> chosen;
    std::copy_if(all_surroundings.begin(), all_surroundings.end(), std::back_inserter(chosen),
                 std::mem_fn(&Surroundings::has_one_sided));
    return chosen;
}

class ClientShmemAmongOthers : public ClientShmem,
                               public testing::WithParamInterface<Surroundings> {};
INSTANTIATE_TEST_SUITE_P(, ClientShmemAmongOthers, testing::ValuesIn(with_one_sided()),
                         [](const auto& info) { return info.param.name; });

TEST_P(ClientShmemAmongOthers, IsRightAndZipcKeepsItsShare)
{
    EXPECT_GE(launch(GetParam().words).counters.at("mapped_bytes"),
              GetParam().has_nic ? each_way / 2 : 2 * each_way);
}

}  // namespace
}  // namespace zipc::test
