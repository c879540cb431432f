// What stays behind when processes are killed, or when memory is freed.

#include "faults/peer.h"
#include "support/logs.h"
#include "support/namespaces.h"

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

namespace zipc::test {
namespace {

using Leftovers = ByApi;
using StaleFiles = ProcessTest;
INSTANTIATE_TEST_SUITE_P(, Leftovers, ByApi::both(), ByApi::name);

std::set<std::string> names_in(const std::filesystem::path& directory)
{
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(directory)) {
        names.insert(entry.path().filename());
    }
    return names;
}

TEST_P(Leftovers, NoneAfterBothAreKilledTwentyTimesOverAndTheNextRunStarts)
{
    if (!has_namespaces()) {
        GTEST_SKIP() << no_namespaces;
    }
    const auto run_job = [](std::optional<std::chrono::microseconds> killed_after) {
        const auto either = [&](const Wire& wire) {
            Peer peer(GetParam());
            peer.party().pair_up(wire);
            if (killed_after) {
                std::thread([=] {
                    std::this_thread::sleep_for(*killed_after);
                    HasFailure() ? ::_exit(EXIT_FAILURE) : die();
                }).detach();
            }
            try {
                do {
                    work_both_ways(peer, wire);
                } while (killed_after);
            } catch (const std::runtime_error&) {
                EXPECT_TRUE(killed_after);
                take_logs();
                crash();
            }
            wire.meet();
        };
        Job job;
        job.supervise = [](const std::function<void()>& body) { return body(), passed_so_far(); };
        job.spokes = 1;
        job.spoke = [&](const Wire& wire, std::size_t) { either(wire); };
        job.hub = [&](const std::vector<Wire>& wires) { either(wires[0]); };
        EXPECT_EQ(job.run(), "");
    };
    const auto scenario = [&] {
        mount_tmpfs("/dev/shm", 64 * MiB);
        const std::string no_segments = read_file("/proc/sysvipc/shm");
        for (unsigned round = 0; round < 20; ++round) {
            run_job(std::chrono::microseconds(mix(7, round) % 30'000));
        }
        EXPECT_TRUE(names_in("/dev/shm").empty());
        EXPECT_EQ(read_file("/proc/sysvipc/shm"), no_segments);
        EXPECT_EQ(read_file("/proc/self/net/unix").find("zipc"), std::string::npos);
        run_job(std::nullopt);
        const auto reports = names_in(this->scratch());
        ASSERT_EQ(reports.size(), 2);
        EXPECT_TRUE(shows_the_work(read_counters(this->scratch() / *reports.begin())));
    };
    run_alone([&] { run_in_namespaces(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET, scenario); });
}

TEST_F(StaleFiles, StaleSocketsAreClearedAndNothingElseInTheDirectoryIs)
{
    const auto directory = scratch() / "sockets";
    std::filesystem::create_directory(directory);
    const auto open_in_directory = [&] {
        set_variable("UCX_ZIPC_DIR", directory);
        return std::make_unique<UctSession>();
    };
    run_alone([&] { open_in_directory().release(), crash(); });
    ASSERT_EQ(names_in(directory).size(), 3);
    const std::string stale = *names_in(directory).begin();
    const std::set<std::string> not_ours{stale + ".txt", "zipc-elsewhere-0123456789abcdef"};
    std::filesystem::create_hard_link(directory / stale,
                                      directory / "zipc-elsewhere-0123456789abcdef");
    std::ofstream(directory / (stale + ".txt")) << "notes";

    const auto either = [&](const Wire& wire) {
        const auto session = open_in_directory();
        session->pair_up(wire);
        EXPECT_EQ(names_in(directory).count(stale), 0);
        EXPECT_EQ(names_in(directory).size(), not_ours.size() + 2 * 3);
        wire.meet();
    };
    run_pair(either, either);
    EXPECT_EQ(names_in(directory), not_ours);
}

TEST_P(Leftovers, GrowingBuffersAtReusedAddressesShowTheirOwnBytesAndOldMappingsClose)
{
    constexpr std::size_t rounds = 24;
    const auto size_in = [](std::size_t round) { return (round + 1) * 300 * KiB; };
    const auto owner = [&](const Wire& wire) {
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        for (std::size_t round = 0; round < rounds; ++round) {
            const auto window = peer.party().expose(WindowKind::allocated, size_in(round));
            fill(window->bytes, round);
            window->offer.send(wire);
            peer.wait(wire);
        }
        peer.wait(wire);
    };
    run_pair(owner, [&](const Wire& wire) {
        {
            Peer peer(GetParam());
            peer.party().pair_up(wire);
            std::optional<std::size_t> with_one_window;
            for (std::size_t round = 0; round < rounds; ++round) {
                EXPECT_TRUE(
                    RemoteAccess(peer, Offer::receive(wire)).holds_pattern(size_in(round), round));
                with_one_window = with_one_window.value_or(count_mappings("zipc-memory"));
                wire.signal();
            }
            spin_until([&] { return count_mappings("zipc-memory") < *with_one_window; });
            wire.signal();
        }
        EXPECT_EQ(counters().at("mapped_bytes"), size_in(rounds) * rounds / 2);
    });
}

}  // namespace
}  // namespace zipc::test
