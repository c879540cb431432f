// Processes that are short of descriptors, file size, address space, mappings or threads.

#include "base/descriptor.h"
#include "faults/interposer.h"
#include "faults/peer.h"
#include "support/logs.h"
#include "support/namespaces.h"
#include "support/restrictions.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <fstream>

namespace zipc::test {
namespace {

using Limits = ByApi;
using Exhaustion = ProcessTest;
INSTANTIATE_TEST_SUITE_P(, Limits, ByApi::both(), ByApi::name);

constexpr const char* sanitizer_needs_mappings = "the sanitizer needs address space and mappings";

void set_limit(decltype(RLIMIT_AS) resource, rlim_t value)
{
    rlimit limit{};
    ::getrlimit(resource, &limit);
    limit.rlim_cur = value;
    ASSERT_EQ(::setrlimit(resource, &limit), 0);
}

std::size_t address_space_in_use()
{
    return std::stoul(read_file("/proc/self/statm")) * ::getpagesize();
}

std::vector<Descriptor> take_all_descriptors()
{
    std::vector<Descriptor> taken;
    while (taken.emplace_back(::dup(STDERR_FILENO)).valid()) {
    }
    return taken;
}

TEST_P(Limits, FiveThousandLiveWindowsLeaveTheApplicationDescriptors)
{
    constexpr std::size_t count = 5000;
    constexpr std::size_t size = 4 * KiB;
    const auto owner = [](const Wire& wire) {
        set_limit(RLIMIT_NOFILE, 1024);
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        peer.swap_messages(8);
        peer.wait(wire);
        std::vector<std::unique_ptr<Party::Window>> windows;
        for (std::size_t index = 0; index < count; ++index) {
            const auto kind = index % 2 == 0 ? WindowKind::allocated : WindowKind::private_;
            fill(windows.emplace_back(peer.party().expose(kind, size))->bytes, index);
            windows.back()->offer.send(wire);
        }
        peer.wait(wire);
        EXPECT_TRUE(logged_once("ulimit -n"));
        EXPECT_GT(take_all_descriptors().size(), 500);
    };
    run_pair(owner, [&](const Wire& wire) {
        set_limit(RLIMIT_NOFILE, 1024);
        {
            Peer peer(GetParam());
            peer.party().pair_up(wire);
            peer.swap_messages(8);
            wire.signal();
            std::deque<RemoteAccess> remotes;
            while (remotes.size() < count) {
                remotes.emplace_back(peer, Offer::receive(wire));
            }
            for (std::size_t index = 0; index < count; ++index) {
                ASSERT_TRUE(remotes[index].holds_pattern(size, index)) << index;
            }
            EXPECT_LT(count_descriptors(), 64);
            wire.signal();
        }
        EXPECT_EQ(counters().at("get_bytes"), count * size);
    });
}

TEST_F(Exhaustion, AllocationsLeaveTheApplicationMappingsHoweverManyDescriptorsThereAre)
{
    constexpr std::size_t count = 8300;
    rlimit limit{};
    ::getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max < 2 * count) {
        GTEST_SKIP() << "needs a hard limit of " << 2 * count << " descriptors";
    }
    run_alone([&] {
        set_limit(RLIMIT_NOFILE, 2 * count);
        UctSession session;
        std::list<UctWindow> windows;
        while (windows.size() < count) {
            windows.emplace_back(session, Backing::allocated, KiB);
        }
        EXPECT_TRUE(logged_once("fewer and larger"));
        EXPECT_EQ(count_mappings("zipc-memory"), 8192);
        fill(windows.back().bytes(), 1);
        uct_ep_h ep = session.connect(session.address());
        EXPECT_TRUE(UctRemote(session, ep, windows.back().offer()).holds_pattern(KiB, 1));
    });
}

TEST_F(Exhaustion, PeerWithNoDescriptorLeftSaysSoIfItMustBeAskedAndIsReachableOnceItHasSome)
{
    const auto owner = [](const Wire& wire) {
        set_limit(RLIMIT_NOFILE, 128);
        const UctSession session;
        auto taken = take_all_descriptors();
        static_cast<void>(session.swap_addresses(wire));
        wire.wait();
        taken.clear();
        wire.meet();
    };
    run_pair(owner, [](const Wire& wire) {
        UctSession session;
        const UctAddress peer = session.swap_addresses(wire);
        session.connect(peer);
        hide_peers_files();
        for (int attempt = 0; attempt < 2; ++attempt) {
            uct_ep_h ep = nullptr;
            EXPECT_EQ(session.try_connect(peer, &ep), UCS_ERR_EXCEEDS_LIMIT);
            EXPECT_TRUE(logged_once("ulimit -n"));
        }
        wire.meet();
        session.connect(peer);
        wire.signal();
    });
}

TEST_P(Limits, InitiatorWithNoDescriptorLeftTakesTheKernelPath)
{
    const auto owner = [](const Wire& wire) {
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        const WindowSet windows(peer);
        windows.offer(wire);
        peer.wait(wire);
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            Peer peer(GetParam());
            peer.party().pair_up(wire);
            auto remotes = RemoteAccess::receive_all(peer, wire);
            // By the limit, for the service thread may still be about to close one.
            set_limit(RLIMIT_NOFILE, 1);
            EXPECT_TRUE(remotes[0].holds_pattern(100 * KiB, WindowSet::seed));
            set_limit(RLIMIT_NOFILE, 128);
            EXPECT_TRUE(logged_once("ulimit -n"));
            wire.signal();
        }
        EXPECT_EQ(counters().at("kernel_bytes"), 100 * KiB);
    });
}

TEST_P(Limits, SmallFileSizeLimitMakesLargeAllocationsPrivate)
{
    const auto either = [this](const Wire& wire) {
        set_limit(RLIMIT_FSIZE, MiB);
        {
            Peer peer(GetParam());
            peer.party().pair_up(wire);
            const auto window = peer.party().expose(WindowKind::allocated, 2 * MiB);
            fill(window->bytes, 1);
            window->offer.send(wire);
            EXPECT_TRUE(RemoteAccess(peer, Offer::receive(wire)).holds_pattern(2 * MiB, 1));
            peer.swap_messages(MiB);
            peer.meet(wire);
        }
        EXPECT_TRUE(logged_once("ulimit -f"));
        EXPECT_GE(counters().at("kernel_bytes"), 2 * MiB);
    };
    run_pair(either, either);
}

TEST_F(Exhaustion, FileSizeLimitBelowARingKeepsZipcOutWithNoSignal)
{
    for (const rlim_t limit : {0, 100, 64 * 1024}) {
        run_alone([&] {
            uct_component_h component = find_component("zipc");
            set_limit(RLIMIT_FSIZE, limit);
            uct_md_h md = nullptr;
            const ucs_status_t status = open_domain(component, &md);
            set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
            EXPECT_EQ(status, UCS_ERR_EXCEEDS_LIMIT);
            const auto lines = take_logs();  // The report does not fit either.
            EXPECT_EQ(lines.size(), limit < KiB ? 2 : 1);
            EXPECT_NE(lines.at(0).find("ulimit -f"), std::string::npos);
        });
    }
}

TEST_P(Limits, MappingThatWouldUseUpTheAddressSpaceIsNotMade)
{
    if (has_sanitizer) {
        GTEST_SKIP() << sanitizer_needs_mappings;
    }
    constexpr std::size_t size = 256 * MiB;
    const auto owner = [](const Wire& wire) {
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        const auto window = peer.party().expose(WindowKind::allocated, size);
        fill(window->bytes.slice(0, MiB), 1);
        window->offer.send(wire);
        peer.wait(wire);
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            Peer peer(GetParam());
            peer.party().pair_up(wire);
            RemoteAccess remote(peer, Offer::receive(wire));
            set_limit(RLIMIT_AS, address_space_in_use() + size + 16 * MiB);
            EXPECT_TRUE(remote.holds_pattern(MiB, 1));
            EXPECT_TRUE(logged_once("ulimit -v"));
            EXPECT_NO_THROW(Blob().reserve(size / 2));
            wire.signal();
        }
        EXPECT_EQ(counters().at("kernel_bytes"), MiB);
    });
}

TEST_F(Exhaustion, AllocationPastTheAddressSpaceOrAllMemoryIsRefused)
{
    if (has_sanitizer) {
        GTEST_SKIP() << sanitizer_needs_mappings;
    }
    run_alone([] {
        const UctSession session;
        const auto expect_refusal = [&](std::size_t size) {
            const uct_alloc_method_t method = UCT_ALLOC_METHOD_MD;
            uct_mem_alloc_params_t params{};
            params.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_MDS | UCT_MEM_ALLOC_PARAM_FIELD_NAME;
            params.mds = {&session.md, 1};
            params.name = "test";
            uct_allocated_memory_t memory{};
            EXPECT_EQ(uct_mem_alloc(size, &method, 1, &params, &memory), UCS_ERR_NO_MEMORY);
            EXPECT_NE(take_logs().at(0).find("memory limit"), std::string::npos);
        };
        if (read_file("/proc/sys/vm/overcommit_memory") != "1\n") {
            expect_refusal(std::size_t{1} << 45U);
        }
        set_limit(RLIMIT_AS, address_space_in_use() + 16 * MiB);
        expect_refusal(64 * MiB);
        fill(UctWindow(session, Backing::allocated, MiB).bytes(), 1);
    });
}

TEST_F(Exhaustion, WithoutOvercommitMemoryIsBackedWhenItIsHandedOut)
{
    if (!has_namespaces()) {
        GTEST_SKIP() << no_namespaces;
    }
    std::ofstream(scratch() / "strict") << "2\n";
    const auto scenario = [this] {
        mount_over("/proc/sys/vm/overcommit_memory", scratch() / "strict");
        const UctSession session;
        interpose({SYS_fallocate}, [](const seccomp_data&) { return ENOMEM; });
        const UctWindow window(session, Backing::allocated, MiB);
        EXPECT_TRUE(logged_once("allocating private memory"));
        EXPECT_EQ(count_mappings("zipc-memory"), 0);
    };
    run_alone([&] { run_in_namespaces(CLONE_NEWNS, scenario); });
}

TEST_P(Limits, AtTheMappingCountLimitTransfersTakeTheKernelPath)
{
    if (has_sanitizer) {
        GTEST_SKIP() << sanitizer_needs_mappings;
    }
    const std::size_t most = std::stoul(read_file("/proc/sys/vm/max_map_count"));
    if (most > 2'000'000) {
        GTEST_SKIP() << "vm.max_map_count is too high to reach";
    }
    const auto owner = [](const Wire& wire) {
        Peer peer(GetParam());
        peer.party().pair_up(wire);
        const WindowSet windows(peer);
        windows.offer(wire);
        peer.wait(wire);
    };
    run_pair(owner, [&](const Wire& wire) {
        {
            Peer peer(GetParam());
            peer.party().pair_up(wire);
            auto remotes = RemoteAccess::receive_all(peer, wire);
            EXPECT_TRUE(remotes[1].holds_pattern(20 * KiB, WindowSet::seed));
            const std::size_t page = ::getpagesize();
            auto* pages = static_cast<std::byte*>(
                ::mmap(nullptr, 2 * most * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
            for (std::byte* at = pages; ::mprotect(at, page, PROT_READ) == 0; at += 2 * page) {
            }
            while (::mmap(nullptr, page, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) !=
                   MAP_FAILED) {
            }
            EXPECT_TRUE(remotes[0].holds_pattern(20 * KiB, WindowSet::seed));
            ::munmap(pages, 2 * most * page);
            EXPECT_TRUE(logged_once("vm.max_map_count"));
            wire.signal();
        }
        EXPECT_EQ(counters().at("kernel_bytes"), 40 * KiB);
    });
}

void forbid_threads()
{
    interpose({SYS_clone, SYS_clone3}, [](const seccomp_data&) { return EAGAIN; });
}

TEST_F(Exhaustion, WithNoThreadToBeHadZipcStaysOutAndSaysWhy)
{
    run_alone([] {
        uct_component_h component = find_component("zipc");
        forbid_threads();
        uct_md_h md = nullptr;
        EXPECT_NE(open_domain(component, &md), UCS_OK);
        EXPECT_TRUE(logged_once("pids.max"));
        EXPECT_EQ(count_mappings("memfd:zipc"), 0);
        leave();
    });
}

TEST_P(Limits, WithNoThreadLeftForHelpersCopiesGoOnWithout)
{
    const auto either = [this](const Wire& wire) {
        set_variable("UCX_ZIPC_HELPERS", "3");
        {
            Peer peer(GetParam());
            forbid_threads();
            peer.party().pair_up(wire);
            work_both_ways(peer, wire);
            wire.meet();
        }
        EXPECT_TRUE(shows_the_work(counters()));
        EXPECT_EQ(counters().at("helper_bytes"), 0);
        // Mapping the application's file takes a thread too, if it is reused in time.
        for (const std::string& line : take_logs()) {
            EXPECT_NE(line.find("slower kernel path: cannot start the thread"), std::string::npos);
        }
        leave();
    };
    run_pair(either, either);
}

TEST_F(Exhaustion, PastAFullTableOfWindowsUcpMovesTheBytesInMessages)
{
    const auto owner = [](const Wire& wire) {
        constexpr std::size_t capacity = 262'144;
        UcpParty party(UCP_FEATURE_TAG);
        party.pair_up(wire);
        const UctSession session;
        Blob bytes = pattern(MiB, 1);
        std::deque<UctWindow> windows;
        for (std::vector<std::string> lines; lines.empty(); lines = take_logs()) {
            static_cast<void>(windows.emplace_back(session, all_of(bytes).slice(0, 1)).offer());
        }
        EXPECT_NEAR(windows.size(), capacity, 8);  // UCP's own pools take a few.
        const auto window = party.expose(all_of(bytes));
        window->offer.send(wire);
        party.spin_for(wire);
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            UcpParty party(UCP_FEATURE_TAG);
            party.pair_up(wire);
            Blob local(MiB);
            must(party.reach(Offer::receive(wire))->get(all_of(local), 0));
            EXPECT_TRUE(holds(all_of(local), 1));
        }
        wire.signal();
        EXPECT_GE(counters().at("am_received_bytes"), MiB);
    });
}

}  // namespace
}  // namespace zipc::test
