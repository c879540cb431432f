// Runs the scenarios of mpi/scenarios.cc, which check the bytes. These check who carried them.

#include "clients/client_test.h"

namespace zipc::test {
namespace {

enum class Mpi { openmpi, mpich };

std::vector<Mpi> packaged_mpis()
{
    return debian_clients_only ? std::vector{Mpi::openmpi} : std::vector{Mpi::openmpi, Mpi::mpich};
}

std::string name_of(Mpi mpi)
{
    return mpi == Mpi::openmpi ? "openmpi" : "mpich";
}

struct MpiRun {
    [[nodiscard]] std::uint64_t count(const std::string& name) const { return counters.at(name); }

    // A message goes inside an active message, or by rendezvous.
    [[nodiscard]] std::uint64_t carried() const
    {
        return count("am_bytes") + count("put_bytes") + count("get_bytes");
    }

    std::uint64_t moved;  // By the program's own count.
    CounterValues counters;
};

class MpiTest : public ClientTest {
protected:
    void use(Mpi mpi)
    {
        mpi_ = mpi;
        needs(is_openmpi() ? "OPENMPI_EXEC" : "MPICH_PREFIX", name_of(mpi).c_str());
    }

    [[nodiscard]] bool is_openmpi() const { return mpi_ == Mpi::openmpi; }

    [[nodiscard]] MpiRun launch(std::size_t ranks, const std::string& scenario,
                                const std::string& environment = "") const
    {
        const std::string launcher =
            is_openmpi() ? R"("$OPENMPI_EXEC" --oversubscribe)" : R"("$MPICH_PREFIX/bin/mpiexec")";
        const ClientRun run =
            run_client(R"(on_loopback "$ZIPC" run --mpi )" + name_of(mpi_) + ' ' + launcher +
                       " -n " + std::to_string(ranks) + " env " + environment +
                       R"( "$BUILD/mpi-scenarios.)" + name_of(mpi_) + "\" " + scenario);
        EXPECT_EQ(run.processes, ranks);
        const std::string label = "moved ";
        const std::string& text = run.output.text;
        return {std::stoull(text.substr(text.rfind(label)).substr(label.size())), run.counters};
    }

private:
    Mpi mpi_{};
};

class ClientMpi : public MpiTest, public testing::WithParamInterface<Mpi> {
    void SetUp() override { use(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(, ClientMpi, testing::ValuesIn(packaged_mpis()),
                         [](const auto& info) { return name_of(info.param); });

TEST_P(ClientMpi, MessagesOfEverySize)
{
    for (const std::size_t ranks : {2, 8}) {
        const MpiRun run = launch(ranks, "messages");
        EXPECT_GE(run.carried(), run.moved);
        EXPECT_GE(run.count("put_bytes") + run.count("get_bytes"), ranks * 5'000'000);
        EXPECT_EQ(run.count("mapped_bytes") >= ranks * 5'000'000, SharedHeap::loaded() != nullptr);
    }
}

TEST_P(ClientMpi, SharedWindowsStillWork)
{
    EXPECT_GT(launch(2, "shared").count("am_bytes"), 0U);
}

TEST_P(ClientMpi, NeighboursOnAPage)
{
    // Open MPI's limit is compiled in.
    const unsigned openmpi_limit = debian_clients_only ? 31 : 48;
    const MpiRun run =
        launch(2, "neighbours " + std::to_string(is_openmpi() ? openmpi_limit : 300));
    EXPECT_GT(run.moved, 0U);
    EXPECT_GE(run.carried(), 2 * run.moved);
    if (is_openmpi()) {
        EXPECT_GE(run.count("put_bytes"), run.moved / 2);
    }
}

TEST_P(ClientMpi, OneAccessMaySpanRegionsThatTouch)
{
    const MpiRun run = launch(2, "adjacent");
    // Under MPICH and Debian's Open MPI, this access goes in messages.
    const bool is_one_sided = is_openmpi() && !debian_clients_only;
    EXPECT_GE(is_one_sided ? run.count("put_bytes") : run.carried(), run.moved);
}

TEST_P(ClientMpi, BufferThatWasRemappedSendsItsNewBytes)
{
    const MpiRun run = launch(2, "remapped");
    EXPECT_GE(run.count("put_bytes") + run.count("get_bytes"), run.moved);
    // UCX 1.13 registers the buffer anew for each message, and no single use gets it mapped.
    EXPECT_EQ(run.count("mapped_bytes") > 0,
              !debian_clients_only || SharedHeap::loaded() != nullptr);
}

class ClientMpiAmongOthers : public MpiTest,
                             public testing::WithParamInterface<std::tuple<Mpi, Surroundings>> {
    void SetUp() override { use(std::get<Mpi>(GetParam())); }
};

INSTANTIATE_TEST_SUITE_P(, ClientMpiAmongOthers,
                         testing::Combine(testing::ValuesIn(packaged_mpis()),
                                          testing::ValuesIn(all_surroundings)),
                         [](const auto& info) {
                             return name_of(std::get<0>(info.param)) + '_' +
                                    std::get<1>(info.param).name;
                         });

TEST_P(ClientMpiAmongOthers, EveryScenarioIsRightAndZipcKeepsItsShare)
{
    const Surroundings& surroundings = std::get<Surroundings>(GetParam());
    std::string scenarios = "messages then remapped";
    if (surroundings.has_one_sided()) {
        // Open MPI 4.1 sometimes unpacks a damaged key for adjacent regions, on stock too.
        scenarios += debian_clients_only ? "" : " then adjacent";
        scenarios += " then neighbours 20 then shared";
        for (const char* flavor : {"created", "allocated", "dynamic"}) {
            for (const char* scenario : {"transfers", "atomics", "one-empty"}) {
                scenarios += std::string(" then ") + scenario + ' ' + flavor;
            }
        }
    }
    const MpiRun run = launch(3, scenarios, surroundings.words);
    // UCP spreads long transfers over both lanes.
    EXPECT_GE(run.carried(), surroundings.has_nic ? run.moved / 3 : run.moved);
    EXPECT_EQ(run.count("atomics") != 0,
              is_openmpi() && surroundings.has_one_sided() && !surroundings.has_nic);
}

TEST_P(ClientMpi, DoctorMovesBytesThroughThatMpiexecAndNamesTheOptionThatItNeeds)
{
    const Output output = run_shell(
        scratch(),
        std::string(is_openmpi() ? "mpiexec=$OPENMPI_EXEC" : "mpiexec=$MPICH_PREFIX/bin/mpiexec") +
            R"sh(
        export OMPI_MCA_orte_tag_output=1 MPIEXEC_PREFIX_DEFAULT=1
        eval "$("$ZIPC" env)"; "$SOURCE/contrib/loopback.sh" "$ZIPC" doctor "$mpiexec" </dev/null)sh");
    EXPECT_EQ(output.exit_code, 0) << output.text;
    EXPECT_TRUE(output.has("ok       mpi           zipc carried 2"));
    EXPECT_TRUE(output.has(std::string("start programs with 'zipc run --mpi ") +
                           (is_openmpi() ? "openmpi" : "mpich")))
        << output.text;
}

TEST_P(ClientMpi, BenchmarkRunsItBesideStockUcxAndItsOwnSharedMemory)
{
    const std::string row = std::string(is_openmpi() ? "Open MPI" : "MPICH") + " get, created";
    const Output output = run_shell(
        scratch(), R"(eval "$BENCHMARK" --rounds 1 --effort 0.001 --only "')" + row + ", 8 '\"" +
                       (is_openmpi() ? " --only locks" : R"( --only "'MPICH exchange, 8 '")"));
    EXPECT_EQ(output.exit_code, 0) << output.text;
    EXPECT_TRUE(output.has("| " + row + " | 8 B ") && output.has("own shared memory"));
    EXPECT_TRUE(output.has(is_openmpi() ? "| locks, " : "| MPICH exchange, shared heap | 8 B "));
}

using MpiAndFlavor = std::tuple<Mpi, std::string>;

class ClientWindow : public MpiTest, public testing::WithParamInterface<MpiAndFlavor> {
protected:
    void SetUp() override { use(std::get<Mpi>(GetParam())); }

    static const std::string& flavor() { return std::get<std::string>(GetParam()); }

    // MPICH emulates dynamic windows with messages, and never has UCX allocate.
    [[nodiscard]] bool is_one_sided() const { return is_openmpi() || flavor() != "dynamic"; }

    void expect_puts_and_gets(const MpiRun& run) const
    {
        EXPECT_GT(run.moved, 0U);
        EXPECT_GE(run.carried(), 2 * run.moved);
        if (is_one_sided()) {
            EXPECT_GE(run.count("put_bytes"), run.moved);
            EXPECT_GE(run.count("get_bytes"), run.moved);
        }
        if (is_openmpi() && flavor() == "allocated") {
            EXPECT_GE(run.count("mapped_bytes"), 2 * run.moved);
        }
    }
};

INSTANTIATE_TEST_SUITE_P(, ClientWindow,
                         testing::Combine(testing::ValuesIn(packaged_mpis()),
                                          testing::Values("created", "allocated", "dynamic")),
                         [](const auto& info) {
                             return name_of(std::get<0>(info.param)) + '_' +
                                    std::get<1>(info.param);
                         });

TEST_P(ClientWindow, PutsAndGetsInEveryEpoch)
{
    for (const std::size_t ranks : {2, 8}) {
        expect_puts_and_gets(launch(ranks, "transfers " + flavor()));
    }
}

TEST_P(ClientWindow, AccumulatesAndAtomics)
{
    for (const std::size_t ranks : {2, 8}) {
        const MpiRun run = launch(ranks, "atomics " + flavor());
        EXPECT_GT(run.moved, 0U);
        EXPECT_GE(run.carried(), run.moved);
        if (is_openmpi()) {  // MPICH sends its atomics as messages.
            constexpr std::size_t tickets_and_swaps = 2 * (10 + 1);
            EXPECT_GE(run.count("atomics"), (ranks - 1) * tickets_and_swaps);
        }
    }
}

TEST_P(ClientWindow, EmptyBesideFull)
{
    expect_puts_and_gets(launch(3, "one-empty " + flavor()));
}

TEST_P(ClientWindow, AllEmpty)
{
    const MpiRun run = launch(2, "all-empty " + flavor());
    EXPECT_EQ(run.moved, 0U);
    EXPECT_GT(run.count("am_bytes"), 0U);
}

class ClientBusyTarget : public ClientWindow {};

INSTANTIATE_TEST_SUITE_P(, ClientBusyTarget,
                         testing::Combine(testing::ValuesIn(packaged_mpis()),
                                          testing::Values("created", "allocated")),
                         [](const auto& info) {
                             return name_of(std::get<0>(info.param)) + '_' +
                                    std::get<1>(info.param);
                         });

TEST_P(ClientBusyTarget, PutGetAndFlushNeedNoHelp)
{
    const MpiRun run = launch(2, "busy-transfers " + flavor());
    EXPECT_GE(run.count("put_bytes"), run.moved / 2);
    EXPECT_GE(run.count("get_bytes"), run.moved / 2);
}

// MPICH's locks and atomics are messages, which wait for the target on any transport.
class ClientBusyOpenMpi : public ClientWindow {};

INSTANTIATE_TEST_SUITE_P(, ClientBusyOpenMpi,
                         testing::Combine(testing::Values(Mpi::openmpi),
                                          testing::Values("created", "allocated")),
                         [](const auto& info) { return std::get<1>(info.param); });

TEST_P(ClientBusyOpenMpi, LockFetchAndUnlockNeedNoHelp)
{
    const MpiRun run = launch(2, "busy-locks " + flavor());
    EXPECT_GE(run.count("atomics"), 2 * 3U);  // Each of the three, twice.
    EXPECT_GE(run.count("put_bytes"), run.moved / 2);
}

}  // namespace
}  // namespace zipc::test
