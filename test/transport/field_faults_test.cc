// What has gone wrong for users of other same-host transports, with windows in host memory.

#include "support/fixture.h"
#include "support/party.h"
#include "uct/abi.h"

#include <numeric>
#include <random>

namespace zipc::test {
namespace {

class FieldFaults : public ProcessTest {
protected:
    static constexpr std::array<std::size_t, 4> lengths{8, KiB, 64 * KiB + 8, 2 * MiB};
    static constexpr std::size_t window_size = lengths.back();
    static constexpr AtomicCall addition{UCT_ATOMIC_OP_ADD, 8, true, 5};

    static constexpr std::size_t pieces = 100000;
    static constexpr std::size_t piece_size = 45000;
    static constexpr std::size_t pieces_per_wave = 500;
    static constexpr std::size_t pool_size = 4 * MiB;

    // Exposes each kind of window in turn, and makes no UCX call while it is in use.
    void own_windows_blocked(Party& party, const Wire& wire) const
    {
        for (const WindowKind kind : all_window_kinds) {
            const auto window = party.expose(kind, window_size);
            fill(window->bytes, 0);
            window->offer.send(wire);
            wire.wait();
            Blob expected = pattern(window_size, window_size);
            if (uses_atomics_) {
                addition.model(expected.data());
            }
            EXPECT_EQ(std::memcmp(window->bytes.data, expected.data(), window_size), 0);
        }
    }

    void use_windows(Party& party, const Wire& wire) const
    {
        for (const WindowKind kind : all_window_kinds) {
            SCOPED_TRACE(name_of(kind));
            const auto remote = party.reach(Offer::receive(wire));
            Blob model = pattern(window_size, 0);
            for (const std::size_t length : lengths) {
                Blob local(length);
                must(remote->get(all_of(local), 0));
                EXPECT_EQ(std::memcmp(local.data(), model.data(), length), 0) << length;
                fill({model.data(), length}, length);
                must(remote->put({model.data(), length}, 0));
                if (std::uint64_t old = 0; uses_atomics_) {
                    must(remote->apply(addition, 0, &old));
                    EXPECT_EQ(old, addition.model(model.data()));
                }
            }
            wire.signal();
        }
    }

    void expect_windows_were_carried(std::size_t more_bytes = 0) const
    {
        const std::size_t each_way =
            all_window_kinds.size() * std::accumulate(lengths.begin(), lengths.end(), 0UL);
        const CounterValues values = counters();
        EXPECT_EQ(values.at("put_bytes"), each_way);
        EXPECT_EQ(values.at("get_bytes"), each_way + more_bytes);
        EXPECT_EQ(values.at("atomics"),
                  uses_atomics_ ? all_window_kinds.size() * lengths.size() : 0);
    }

    static void own_pool(Party& party, const Wire& wire)
    {
        party.pair_up(wire);
        Blob pool = pattern(pool_size, 1);
        const auto window = party.expose(all_of(pool));
        window->offer.send(wire);
        wire.wait();
    }

    static std::size_t place_of(std::size_t piece)
    {
        return mix(3, piece) % (pool_size - piece_size);
    }

    void expect_pieces_were_batched() const
    {
        EXPECT_EQ(counters().at("kernel_bytes"), pieces * piece_size);
        EXPECT_LT(counters().at("kernel_calls"), pieces / 4);
    }

    bool uses_atomics_ = true;
};

class FieldFaultsByApi : public FieldFaults, public testing::WithParamInterface<Api> {};
INSTANTIATE_TEST_SUITE_P(, FieldFaultsByApi, testing::Values(Api::uct, Api::ucp),
                         [](const auto& info) { return name_of(info.param); });

TEST_P(FieldFaultsByApi, NeighboursOnAPageStayReachableAsOthersAreDetached)
{
    static constexpr std::size_t regions = 300;
    static constexpr std::size_t detached_at_once = 30;
    static constexpr std::size_t size = 100;
    static constexpr std::size_t stride = 131;
    std::vector<std::size_t> order(regions);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::mt19937(1));
    const auto owner = [&](const Wire& wire) {
        const auto party = Party::through(GetParam());
        party->pair_up(wire);
        Blob heap = pattern(regions * stride, 1);
        Blob model = heap;
        std::vector<std::unique_ptr<Party::Window>> windows(regions);
        for (std::size_t region = 0; region < regions; ++region) {
            fill(all_of(heap).slice(region * stride, size), region);
            windows[region] = party->expose(all_of(heap).slice(region * stride, size));
            windows[region]->offer.send(wire);
        }
        for (std::size_t turn = 0; turn < regions; ++turn) {
            if (turn % detached_at_once == 0) {
                wire.meet();
            }
            windows[order[turn]].reset();
            fill(all_of(model).slice(order[turn] * stride, size),
                 order[turn] + 1 + turn / detached_at_once);
        }
        EXPECT_TRUE(heap == model);
    };
    run_pair(owner, [&](const Wire& wire) {
        std::size_t each_way = 0;
        {
            const auto party = Party::through(GetParam());
            party->pair_up(wire);
            std::vector<std::unique_ptr<Party::Remote>> remotes(regions);
            for (auto& remote : remotes) {
                remote = party->reach(Offer::receive(wire));
            }
            Blob local(size);
            for (std::size_t round = 0; round < regions / detached_at_once; ++round) {
                wire.wait();
                for (std::size_t turn = round * detached_at_once; turn < regions; ++turn) {
                    const std::size_t region = order[turn];
                    must(remotes[region]->get(all_of(local), 0));
                    ASSERT_TRUE(holds(all_of(local), region + round)) << region;
                    fill(all_of(local), region + round + 1);
                    must(remotes[region]->put(all_of(local), 0));
                    each_way += size;
                }
                wire.signal();
            }
        }
        EXPECT_EQ(counters().at("get_bytes"), each_way);
        EXPECT_EQ(counters().at("put_bytes"), each_way);
    });
}

TEST_P(FieldFaultsByApi, BusyTargetIsNotNeededForPutGetAtomicsOrFlush)
{
    const auto play = [this](const Wire& wire, bool owns) {
        const auto party = Party::through(GetParam());
        party->pair_up(wire);
        owns ? own_windows_blocked(*party, wire) : use_windows(*party, wire);
    };
    run_pair([&](const Wire& wire) { play(wire, true); },
             [&](const Wire& wire) {
                 play(wire, false);
                 expect_windows_were_carried();
             });
}

TEST_F(FieldFaults, ManyReadersOfASleepersHeapAllFinish)
{
    Job job;
    job.spokes = 8;
    job.hub = [](const std::vector<Wire>& wires) {
        UcpParty party;
        Blob heap = pattern(window_size, 1);
        const auto window = party.expose(all_of(heap));
        for (const Wire& wire : wires) {
            party.pair_up(wire);
        }
        for (const Wire& wire : wires) {
            window->offer.send(wire);
        }
        for (const Wire& wire : wires) {
            wire.wait();
        }
    };
    job.spoke = [this](const Wire& wire, std::size_t) {
        {
            UcpParty party;
            party.pair_up(wire);
            const auto remote = party.reach(Offer::receive(wire));
            for (const std::size_t length : lengths) {
                Blob local(length);
                must(remote->get(all_of(local), 0));
                EXPECT_TRUE(holds(all_of(local), 1)) << length;
            }
        }
        wire.signal();
        EXPECT_EQ(counters().at("get_bytes"), std::accumulate(lengths.begin(), lengths.end(), 0UL));
        EXPECT_GE(counters().at("kernel_bytes"), window_size);
    };
    run(job);
}

TEST_F(FieldFaults, PeerFailureModeKeepsZipcForPutGetAtomicsAndRendezvous)
{
    if (abi::ucp_cannot_fail_gets) {
        GTEST_SKIP() << emulated_gets;
    }
    uses_atomics_ = !ZIPC_SINCE(16);  // In this mode, later UCPs have none on any transport.
    for (const bool has_rivals : {false, true}) {
        SCOPED_TRACE(has_rivals ? "UCX_TLS unset" : "zipc alone");
        const auto play = [&](const Wire& wire, bool owns) {
            if (has_rivals) {
                ::unsetenv("UCX_TLS");
            }
            UcpParty party(UCP_FEATURE_TAG);
            party.session.error_mode = UCP_ERR_HANDLING_MODE_PEER;
            party.pair_up(wire);
            Blob message = pattern(MiB, owns ? 1 : 0);
            owns ? party.session.send(party.ep, all_of(message))
                 : party.session.receive(all_of(message));
            EXPECT_TRUE(holds(all_of(message), 1));
            party.session.flush(party.ep);
            party.session.meet(wire);
            owns ? own_windows_blocked(party, wire) : use_windows(party, wire);
            EXPECT_EQ(party.session.failed_endpoints, 0);
            wire.meet();
        };
        run_pair([&](const Wire& wire) { play(wire, true); },
                 [&](const Wire& wire) {
                     play(wire, false);
                     expect_windows_were_carried(MiB);
                 });
    }
}

// 4.5 GB fit nowhere, so the buffers are checked and used again after each wave.
TEST_F(FieldFaults, HundredThousandGetsThroughUcpAreRightAndShareTheirCalls)
{
    const auto owner = [](const Wire& wire) {
        UcpParty party;
        own_pool(party, wire);
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            UcpParty party;
            party.pair_up(wire);
            const Offer offer = Offer::receive(wire);
            const UcpRemote remote(party.session, party.ep, offer);
            const Blob pool = pattern(pool_size, 1);
            Blob local(pieces_per_wave * piece_size);
            const UcpWindow registered(party.session, all_of(local));
            const ucp_request_param_t no_params{};
            std::array<ucs_status_ptr_t, pieces_per_wave> requests{};
            for (std::size_t first = 0; first < pieces; first += pieces_per_wave) {
                for (std::size_t slot = 0; slot < pieces_per_wave; ++slot) {
                    requests[slot] = ucp_get_nbx(party.ep, &local[slot * piece_size], piece_size,
                                                 offer.address + place_of(first + slot),
                                                 remote.key(), &no_params);
                }
                party.session.flush(party.ep);
                for (std::size_t slot = 0; slot < pieces_per_wave; ++slot) {
                    must(party.session.finish(requests[slot]));
                    ASSERT_EQ(std::memcmp(&local[slot * piece_size], &pool[place_of(first + slot)],
                                          piece_size),
                              0);
                }
            }
        }
        wire.signal();
        expect_pieces_were_batched();
    });
}

// Each wave lands a little further into the same buffers, so the head of every piece stays to be
// seen.
TEST_F(FieldFaults, HundredThousandGetsBeforeOneFlushTakeBoundedMemory)
{
    static constexpr std::size_t head = 16;
    static constexpr std::size_t stride = piece_size + pieces / pieces_per_wave * head;
    const auto owner = [](const Wire& wire) {
        UctParty party;
        own_pool(party, wire);
    };
    run_pair(owner, [this](const Wire& wire) {
        {
            UctParty party;
            party.pair_up(wire);
            const UctRemote remote(party.session, party.ep, Offer::receive(wire));
            const Blob pool = pattern(pool_size, 1);
            Blob local(pieces_per_wave * stride);
            const auto landing = [&](std::size_t piece) {
                return &local[piece % pieces_per_wave * stride + piece / pieces_per_wave * head];
            };
            const std::size_t resident = resident_bytes();
            for (std::size_t piece = 0; piece < pieces; ++piece) {
                const uct_iov_t iov{landing(piece), piece_size, nullptr, 0, 1};
                party.session.retry([&] {
                    return uct_ep_get_zcopy(remote.ep, &iov, 1, remote.address + place_of(piece),
                                            remote.key.rkey, nullptr);
                });
            }
            EXPECT_LT(resident_bytes(), resident + 16 * MiB);
            must(remote.flush());
            for (std::size_t piece = 0; piece < pieces; ++piece) {
                const std::size_t visible = piece < pieces - pieces_per_wave ? head : piece_size;
                ASSERT_EQ(std::memcmp(landing(piece), &pool[place_of(piece)], visible), 0) << piece;
            }
        }
        wire.signal();
        expect_pieces_were_batched();
    });
}

}  // namespace
}  // namespace zipc::test
