// Atomic operations on every kind of window, through UCT and UCP.

#include "support/fixture.h"
#include "support/logs.h"
#include "support/party.h"

#include <sys/mman.h>

#include <numeric>

namespace zipc::test {
namespace {

enum class OwnerState { polling, asleep };

struct AtomicSetting {
    Api api;
    WindowKind kind;
    OwnerState owner;
};

std::vector<AtomicSetting> atomic_settings(const std::vector<WindowKind>& kinds)
{
    std::vector<AtomicSetting> settings;
    for (const Api api : {Api::uct, Api::ucp}) {
        for (const WindowKind kind : kinds) {
            settings.push_back({api, kind, OwnerState::polling});
            settings.push_back({api, kind, OwnerState::asleep});
        }
    }
    return settings;
}

class Atomics : public ProcessTest, public testing::WithParamInterface<AtomicSetting> {
public:
    static std::string name(const testing::TestParamInfo<AtomicSetting>& info)
    {
        return name_of(info.param.api) + '_' + name_of(info.param.kind) +
               (info.param.owner == OwnerState::polling ? "_polling" : "_asleep");
    }

protected:
    static std::unique_ptr<Party> join(const Wire& wire)
    {
        auto party = Party::through(GetParam().api);
        party->pair_up(wire);
        return party;
    }

    static void take_turns(Party& party, const Wire& wire)
    {
        wire.signal();
        GetParam().owner == OwnerState::polling ? party.spin_for(wire) : wire.wait();
    }

    static void expect_failure(Party::Remote& remote, const AtomicCall& call, std::size_t offset,
                               ucs_status_t status)
    {
        std::uint64_t result = 77;
        EXPECT_EQ(remote.apply(call, offset, &result), status);
        EXPECT_EQ(result, 77);
    }

    static void expect_one_line(const std::string& cause)
    {
        std::vector<std::string> lines = take_logs();
        // UCP's own, for each flush that did not have to wait.
        const auto is_ucps = [](const std::string& line) {
            return line.find("during flush") != std::string::npos;
        };
        lines.erase(std::remove_if(lines.begin(), lines.end(), is_ucps), lines.end());
        ASSERT_EQ(lines.size(), 1) << testing::PrintToString(lines);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, lines[0]);
    }

    // Tries each width, posted and fetching.
    static void expect_failures(Party::Remote& remote, std::size_t offset, ucs_status_t status)
    {
        for (const std::size_t width : {4, 8}) {
            for (const bool fetches : {false, true}) {
                expect_failure(remote, {UCT_ATOMIC_OP_ADD, width, fetches, 1}, offset, status);
            }
        }
    }
};
class PrivateAtomics : public Atomics {};
INSTANTIATE_TEST_SUITE_P(, Atomics,
                         testing::ValuesIn(atomic_settings({all_window_kinds.begin(),
                                                            all_window_kinds.end()})),
                         Atomics::name);
INSTANTIATE_TEST_SUITE_P(, PrivateAtomics,
                         testing::ValuesIn(atomic_settings({WindowKind::private_})), Atomics::name);

TEST_P(Atomics, EveryOperationChangesItsWordAndNoNeighbour)
{
    static constexpr std::size_t size = 4 * KiB;
    struct Step {
        AtomicCall call;
        std::size_t offset;
        std::uint64_t old;
    };
    std::vector<Step> steps;
    Blob model = pattern(size, 1);
    const auto add_step = [&](uct_atomic_op_t operation, std::size_t width, bool fetches,
                              std::uint64_t wrong_bits) {
        // Three words apart, which puts 32-bit words in both halves of a 64-bit one.
        const std::size_t offset = (3 * steps.size() + 1) * width;
        AtomicCall call{operation, width, fetches, mix(2, steps.size())};
        std::memcpy(&call.expected, &model[offset], width);
        call.expected ^= wrong_bits;
        steps.push_back({call, offset, call.model(&model[offset])});
    };
    for (const std::size_t width : {4, 4, 8, 8}) {
        for (const auto operation :
             {UCT_ATOMIC_OP_ADD, UCT_ATOMIC_OP_AND, UCT_ATOMIC_OP_OR, UCT_ATOMIC_OP_XOR}) {
            add_step(operation, width, false, 0);
            add_step(operation, width, true, 0);
        }
        add_step(UCT_ATOMIC_OP_SWAP, width, true, 0);
        add_step(UCT_ATOMIC_OP_CSWAP, width, true, 0);
        add_step(UCT_ATOMIC_OP_CSWAP, width, true, std::uint64_t{1} << (8 * width - 1));
    }
    const auto owner = [&](const Wire& wire) {
        const auto party = join(wire);
        const auto window = party->expose(GetParam().kind, size);
        fill(window->bytes, 1);
        window->offer.send(wire);
        take_turns(*party, wire);
        EXPECT_EQ(std::memcmp(window->bytes.data, model.data(), size), 0);
    };
    run_pair(owner, [&](const Wire& wire) {
        const bool is_served = GetParam().kind == WindowKind::private_;
        {
            const auto party = join(wire);
            const auto remote = party->reach(Offer::receive(wire));
            wire.wait();
            if (GetParam().kind == WindowKind::user_shared) {
                must(remote->map_now());
            }
            for (const auto& [call, offset, old] : steps) {
                std::uint64_t result = UINT64_MAX;
                std::uint64_t wanted = result;
                std::memcpy(&wanted, &old, call.fetches ? call.width : 0);
                must(remote->apply(call, offset, &result));
                EXPECT_EQ(result, wanted) << "operation " << call.operation << " at " << offset;
            }
        }
        wire.signal();
        EXPECT_EQ(counters().at("atomics"), steps.size());
        EXPECT_EQ(counters().at("served_atomics"), is_served ? steps.size() : 0);
    });
}

// A shared window starts out served and becomes mapped, so for a while both paths meet on a word.
TEST_P(Atomics, ProcessesAndTheOwnersProcessorLoseNoUpdate)
{
    static constexpr std::size_t rounds = 100;
    Job job;
    job.spokes = 3;
    job.hub = [&](const std::vector<Wire>& wires) {
        const auto party = Party::through(GetParam().api);
        const auto window = party->expose(GetParam().kind, 16);
        auto* wide = reinterpret_cast<std::uint64_t*>(window->bytes.data);
        auto* narrow = reinterpret_cast<std::uint32_t*>(wide + 1);
        for (const Wire& wire : wires) {
            party->pair_up(wire);
        }
        for (const Wire& wire : wires) {
            window->offer.send(wire);
        }
        std::vector<std::uint64_t> fetched;
        for (const Wire& wire : wires) {
            spin_until([&] {
                // A burst after each of the peers' additions, which keeps the list short.
                const bool has_moved =
                    fetched.empty() || __atomic_load_n(wide, __ATOMIC_SEQ_CST) > fetched.back() + 1;
                for (unsigned turn = 0; turn < 64; ++turn) {
                    if (has_moved) {
                        fetched.push_back(__atomic_fetch_add(wide, 1, __ATOMIC_SEQ_CST));
                        __atomic_fetch_add(narrow, 1, __ATOMIC_SEQ_CST);
                    }
                    if (GetParam().owner == OwnerState::polling) {
                        party->progress();
                    }
                }
                return wire.has_input();
            });
        }
        for (const Wire& wire : wires) {
            const auto theirs = wire.receive_value<std::array<std::uint64_t, rounds>>();
            fetched.insert(fetched.end(), theirs.begin(), theirs.end());
        }
        std::vector<std::uint64_t> each_once(fetched.size());
        std::iota(each_once.begin(), each_once.end(), 0);
        std::sort(fetched.begin(), fetched.end());
        EXPECT_TRUE(fetched == each_once);
        EXPECT_EQ(__atomic_load_n(wide, __ATOMIC_SEQ_CST), fetched.size());
        EXPECT_EQ(__atomic_load_n(narrow, __ATOMIC_SEQ_CST), fetched.size());
        EXPECT_EQ(narrow[1], 0);
    };
    job.spoke = [&](const Wire& wire, std::size_t) {
        std::array<std::uint64_t, rounds> fetched{};
        {
            const auto party = join(wire);
            const auto remote = party->reach(Offer::receive(wire));
            for (std::uint64_t& value : fetched) {
                must(remote->apply({UCT_ATOMIC_OP_ADD, 8, true, 1}, 0, &value));
                must(remote->apply({UCT_ATOMIC_OP_ADD, 4, false, 1}, 8, nullptr));
            }
        }
        wire.send_value(fetched);
        EXPECT_EQ(counters().at("atomics"), 2 * rounds);
    };
    run(job);
}

TEST_P(Atomics, MisalignedOutOfBoundsOrStaleIsRefusedAndWritesNothing)
{
    static constexpr std::size_t size = 64 * KiB;
    // UCP checks alignment itself, and its cache keeps registrations alive.
    const bool is_direct = GetParam().api == Api::uct;
    const auto owner = [&](const Wire& wire) {
        const auto party = join(wire);
        auto window = party->expose(GetParam().kind, size);
        fill(window->bytes, 1);
        window->offer.send(wire);
        take_turns(*party, wire);
        EXPECT_TRUE(holds(window->bytes, 1));
        window.reset();
        take_turns(*party, wire);
    };
    run_pair(owner, [&](const Wire& wire) {
        {
            const auto party = join(wire);
            const auto remote = party->reach(Offer::receive(wire));
            wire.wait();
            if (GetParam().kind == WindowKind::user_shared) {
                must(remote->map_now());
            }
            expect_failures(*remote, size, UCS_ERR_INVALID_ADDR);
            expect_failures(*remote, -std::size_t{8}, UCS_ERR_INVALID_ADDR);
            expect_one_line("out of bounds");
            if (is_direct) {
                expect_failures(*remote, 2, UCS_ERR_INVALID_PARAM);
                expect_one_line("misaligned");
            }
            must(remote->apply({UCT_ATOMIC_OP_ADD, 8, false, 0}, size - 8, nullptr));
            wire.meet();
            if (is_direct) {
                expect_failures(*remote, 0, UCS_ERR_INVALID_PARAM);
                expect_one_line("stale");
            }
        }
        wire.signal();
        EXPECT_EQ(counters().at("atomics"), 1);
        EXPECT_EQ(counters().at("refused_operations"), is_direct ? 16 : 8);
    });
}

TEST_P(PrivateAtomics, OwnersCrashFailsTheRequestAndNotTheInitiator)
{
    const auto owner = [&](const Wire& wire) {
        const auto party = join(wire);
        const auto window = party->expose(GetParam().kind, 8);
        window->offer.send(wire);
        take_turns(*party, wire);
        crash();
    };
    run_pair(owner, [&](const Wire& wire) {
        const auto party = join(wire);
        const auto remote = party->reach(Offer::receive(wire));
        wire.wait();
        must(remote->apply({UCT_ATOMIC_OP_ADD, 8, false, 1}, 0, nullptr));
        wire.signal();
        wire.wait_for_exit();
        for (const bool fetches : {false, true}) {
            expect_failure(*remote, {UCT_ATOMIC_OP_ADD, 8, fetches, 1}, 0,
                           UCS_ERR_CONNECTION_RESET);
        }
        expect_one_line("has exited");
    });
}

TEST_P(PrivateAtomics, UnmappedOrReadOnlyPageFailsTheRequestAndNotTheOwner)
{
    // Pages 0 and 1 become read-only, 2 and 3 go, and 4 stays. The even ones are used before that.
    const std::size_t page = ::getpagesize();
    const bool unmaps = GetParam().api == Api::uct;  // UCP would drop the registration.
    const AtomicCall increment{UCT_ATOMIC_OP_ADD, 8, false, 1};
    const auto owner = [&](const Wire& wire) {
        const auto party = join(wire);
        const auto window = party->expose(GetParam().kind, 5 * page);
        std::byte* pages = window->bytes.data;
        window->offer.send(wire);
        take_turns(*party, wire);
        ASSERT_EQ(::mprotect(pages, 2 * page, PROT_READ), 0);
        ASSERT_EQ(unmaps ? ::munmap(pages + 2 * page, 2 * page)
                         : ::mprotect(pages + 2 * page, 2 * page, PROT_NONE),
                  0);
        take_turns(*party, wire);
        Blob expected(2 * page);
        increment.model(expected.data());
        EXPECT_EQ(std::memcmp(pages, expected.data(), 2 * page), 0);
        increment.model(expected.data());
        EXPECT_EQ(std::memcmp(pages + 4 * page, expected.data(), page), 0);
    };
    run_pair(owner, [&](const Wire& wire) {
        {
            const auto party = join(wire);
            const auto remote = party->reach(Offer::receive(wire));
            wire.wait();
            for (const std::size_t index : {4, 2, 0}) {
                must(remote->apply(increment, index * page, nullptr));
            }
            wire.meet();
            for (const std::size_t index : {0, 1, 2, 3}) {
                expect_failures(*remote, index * page, UCS_ERR_INVALID_ADDR);
            }
            expect_one_line("unmapped or protected");
            EXPECT_EQ(remote->apply(increment, 4 * page, nullptr), UCS_OK);
        }
        wire.signal();
        EXPECT_EQ(counters().at("served_atomics"), 4);
        EXPECT_EQ(counters().at("refused_operations"), 16);
    });
}

}  // namespace
}  // namespace zipc::test
