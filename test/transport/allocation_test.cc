// Memory that UCX allocates through zipc: where it lies, what backs it, and who dumps it.

#include "base/mapping.h"
#include "support/fixture.h"
#include "support/logs.h"
#include "support/party.h"

#include <sstream>

namespace zipc::test {
namespace {

using Allocation = ProcessTest;

// One field of /proc/self/smaps, for each mapping whose name holds the text.
std::vector<std::string> smaps_field(const std::string& name, const std::string& field)
{
    std::istringstream smaps(read_file("/proc/self/smaps"));
    std::vector<std::string> values;
    bool is_wanted = false;
    for (std::string line; std::getline(smaps, line);) {
        is_wanted = is_wanted || line.find(name) != std::string::npos;
        if (is_wanted && line.rfind(field, 0) == 0) {
            values.push_back(line);
            is_wanted = false;
        }
    }
    return values;
}

// As OpenSHMEM does for its symmetric heap.
TEST_F(Allocation, AtAFixedAddressIsMappedAndGivesPointers)
{
    static constexpr std::size_t size = 3 * MiB;
    const auto owner = [](const Wire& wire) {
        UcpParty party;
        party.pair_up(wire);
        UserMemory reserved(MemorySource::anonymous, size);
        const UcpWindow heap(party.session, reserved.bytes(), true);
        EXPECT_EQ(heap.bytes().data, reserved.bytes().data);
        reserved.abandon();
        EXPECT_EQ(std::count(heap.bytes().begin(), heap.bytes().end(), std::byte{}), size);
        fill(heap.bytes(), 1);
        heap.offer().send(wire);
        party.session.wait(wire);
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            UcpParty party;
            party.pair_up(wire);
            const Offer offer = Offer::receive(wire);
            const UcpRemote remote(party.session, party.ep, offer);
            std::byte* pointer = nullptr;
            must(remote.pointer(&pointer));
            EXPECT_TRUE(holds({pointer, size}, 1));
            Blob local(size);
            must(remote.get(all_of(local)));
            void* outside = nullptr;
            EXPECT_NE(ucp_rkey_ptr(remote.key(), offer.address - 1, &outside), UCS_OK);
        }
        wire.signal();
        EXPECT_EQ(counters().at("mapped_bytes"), size);
    });
}

TEST_F(Allocation, TakesHugePagesWhereTheyFitAndPeersMapThem)
{
    if (!UserMemory::has_huge_pages()) {
        GTEST_SKIP() << "no huge page is free; raise vm.nr_hugepages";
    }
    const auto is_huge = [] {
        return smaps_field("zipc-memory", "VmFlags").at(0).find(" ht") != std::string::npos;
    };
    const auto owner = [&](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        {
            const UctWindow small(session, Backing::allocated, 100 * KiB);
            EXPECT_FALSE(is_huge());
        }
        const UctWindow window(session, Backing::allocated, MiB + 1);
        EXPECT_TRUE(is_huge());
        fill(window.bytes(), 1);
        window.offer().send(wire);
        wire.wait();
    };
    run_pair(owner, [&](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        EXPECT_TRUE(UctRemote(session, ep, Offer::receive(wire)).holds_pattern(MiB + 1, 1));
        EXPECT_TRUE(is_huge());
        wire.signal();
    });
}

TEST_F(Allocation, ThatTheHugePagesCannotHoldIsRefusedOnlyIfTheyWereRequired)
{
    const std::string memory = read_file("/proc/meminfo");
    const std::string field = "Hugepagesize:";
    const std::size_t huge_page =
        std::stoul(memory.substr(memory.find(field) + field.size())) * KiB;
    const std::size_t size = (1 + std::stoul(read_file("/proc/sys/vm/nr_hugepages"))) * huge_page;
    if (size > 256 * MiB) {
        GTEST_SKIP() << "this machine has too many huge pages to exhaust";
    }
    run_alone([&] {
        const UctSession session;
        const UctWindow window(session, Backing::allocated, size);
        EXPECT_EQ(count_mappings("zipc-memory"), 1U);
    });
    run_alone([&] {
        set_variable("UCX_ZIPC_HUGETLB_MODE", "Y");
        const UctSession session;
        EXPECT_THROW(UctWindow(session, Backing::allocated, size), std::runtime_error);
        EXPECT_NE(take_logs().at(0).find("raise vm.nr_hugepages"), std::string::npos);
    });
}

TEST_F(Allocation, CoreDumpHoldsOurOwnButNoRingTableOrMemoryOfAPeer)
{
    const auto dumped = [] {
        const auto flags = smaps_field("memfd:zipc-", "VmFlags");
        EXPECT_GT(flags.size(), 5U);
        return std::count_if(flags.begin(), flags.end(), [](const std::string& line) {
            return line.find(" dd") == std::string::npos;
        });
    };
    const auto owner = [&](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        const UctWindow window(session, Backing::allocated, KiB);
        fill(window.bytes(), 1);
        window.offer().send(wire);
        wire.wait();
        EXPECT_EQ(dumped(), 1);
    };
    run_pair(owner, [&](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        EXPECT_TRUE(UctRemote(session, ep, Offer::receive(wire)).holds_pattern(KiB, 1));
        EXPECT_EQ(dumped(), 0);
        wire.signal();
    });
}

TEST_F(Allocation, RingsAreAsLargeAsTheManualSaysAndTakeMemoryOnlyAsTheyAreUsed)
{
    run_alone([] {
        UctSession session;
        session.connect(session.address());
        const auto kibibytes = [](const std::string& field) {
            std::vector<std::size_t> values;
            for (const std::string& line : smaps_field("zipc-worker", field)) {
                values.push_back(std::stoul(line.substr(field.size())));
            }
            return *std::max_element(values.begin(), values.end());
        };
        EXPECT_EQ(kibibytes("Size:"), 3296U);
        EXPECT_LE(kibibytes("Rss:") * KiB, page_size());
    });
}

}  // namespace
}  // namespace zipc::test
