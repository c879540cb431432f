// zipc with UCX_TLS unset, beside the stand-ins for a NIC and for xpmem.

#include "support/fixture.h"
#include "support/party.h"
#include "support/stand_in.h"

namespace zipc::test {
namespace {

class Beside : public ProcessTest {
protected:
    static void add_to_all_transports(const char* stand_in)
    {
        ::unsetenv("UCX_TLS");
        ask_for_the_weak_fence();
        load_stand_in(stand_in);
    }

    static constexpr AtomicCall add_one{UCT_ATOMIC_OP_ADD, 8, true, 1};
};

// Open MPI's unlock: the data goes through zipc, and the lock through the NIC.
TEST_F(Beside, NicTakesTheAtomicsAndNoneOvertakesAPutAcrossAFence)
{
    static constexpr std::uint64_t rounds = has_sanitizer ? 500 : 5000;
    struct Words {
        std::atomic<std::uint64_t> data;
        std::atomic<std::uint64_t> count;
    };
    const auto target = [](const Wire& wire) {
        add_to_all_transports("nic");
        UcpParty party;
        party.pair_up(wire);
        Words words{};
        const auto window = party.expose({reinterpret_cast<std::byte*>(&words), sizeof(words)});
        window->offer.send(wire);
        // It often leaves UCX just as a put arrives.
        for (std::uint64_t count = 0, polls = 0; count != rounds && !HasFailure(); ++polls) {
            if (polls % 4096 < 256) {
                party.progress();
            }
            count = words.count;
            EXPECT_GE(words.data, count);
        }
        party.session.wait(wire);
    };
    run_pair(target, [this](const Wire& wire) {
        add_to_all_transports("nic");
        {
            UcpParty party;
            party.pair_up(wire);
            const Offer offer = Offer::receive(wire);
            const UcpRemote remote(party.session, party.ep, offer);
            const ucp_request_param_t plain{};
            ucp_request_param_t one_word{};
            one_word.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
            one_word.datatype = ucp_dt_make_contig(8);
            const std::uint64_t one = 1;
            party.session.flush(party.ep);
            for (std::uint64_t round = 1; round <= rounds; ++round) {
                auto* put = ucp_put_nbx(party.ep, &round, 8, offer.address, remote.key(), &plain);
                must(ucp_worker_fence(party.session.worker));
                auto* add = ucp_atomic_op_nbx(party.ep, UCP_ATOMIC_OP_ADD, &one, 1,
                                              offer.address + 8, remote.key(), &one_word);
                must(party.session.finish(put));
                must(party.session.finish(add));
            }
            party.session.flush(party.ep);
        }
        wire.signal();
        EXPECT_EQ(counters().at("put_bytes"), 8 * rounds);
        EXPECT_EQ(counters().at("atomics"), 0U);
    });
}

// The target creates no endpoint itself, and is inside zipc's fence as the async thread does.
TEST_F(Beside, NicHasTheAsyncThreadCreateZipcsEndpoints)
{
    static constexpr std::size_t workers = 12;
    const auto target = [](const Wire& wire) {
        add_to_all_transports("nic");
        UcpParty party;
        const auto window = party.expose(WindowKind::private_, 8);
        wire.send(party.session.address());
        window->offer.send(wire);
        spin_until([&] {
            must(ucp_worker_fence(party.session.worker));
            return count_connections() >= 2;  // One for each direction.
        });
        party.spin_for(wire);
        EXPECT_EQ(*reinterpret_cast<std::uint64_t*>(window->bytes.data), workers);
    };
    run_pair(target, [](const Wire& wire) {
        add_to_all_transports("nic");
        const Blob address = wire.receive();
        const Offer offer = Offer::receive(wire);
        std::array<UcpParty, workers> parties;
        for (UcpParty& party : parties) {
            party.ep = party.session.connect(address);
            std::uint64_t before = 0;
            must(party.reach(offer)->apply(add_one, 0, &before));
        }
        wire.signal();
        wire.wait_for_exit();
    });
}

TEST_F(Beside, XpmemKeepsItsLanes)
{
    static constexpr std::size_t size = 4 * MiB;
    static constexpr std::size_t longest_put = 4 * KiB;  // Stock gives longer ones to cma.
    const auto play = [this](const Wire& wire, bool is_initiator) {
        add_to_all_transports("xpmem");
        {
            UcpParty party(UCP_FEATURE_TAG);
            party.pair_up(wire);
            const auto window = party.expose(WindowKind::private_, size);
            if (is_initiator) {
                const auto remote = party.reach(Offer::receive(wire));
                fill(window->bytes, 1);
                std::uint64_t before = 0;
                must(remote->apply(add_one, 0, &before));
                must(remote->put(window->bytes.slice(0, 8), 0));
                must(remote->put(window->bytes.slice(0, longest_put), 0));
                party.session.meet(wire);
                fill(window->bytes, 2);
                party.session.send(party.ep, window->bytes);
            } else {
                window->offer.send(wire);
                party.session.meet(wire);
                EXPECT_TRUE(holds(window->bytes.slice(0, longest_put), 1));
                party.session.receive(window->bytes);
                EXPECT_TRUE(holds(window->bytes, 2));
            }
            party.session.meet(wire);
        }
        for (const char* name : {"put_bytes", "get_bytes", "atomics"}) {
            EXPECT_EQ(counters().at(name), 0U) << name;
        }
    };
    run_pair([&](const Wire& wire) { play(wire, false); },
             [&](const Wire& wire) { play(wire, true); });
}

TEST_F(Beside, XpmemThatUcxTlsLeavesOutTakesNothingFromZipc)
{
    const auto play = [this](const Wire& wire) {
        load_stand_in("xpmem");
        set_variable("UCX_TLS", "^xpmem");
        {
            UcpParty party;
            party.pair_up(wire);
            const auto window = party.expose(WindowKind::allocated, 8);
            window->offer.send(wire);
            std::uint64_t before = 0;
            must(party.reach(Offer::receive(wire))->apply(add_one, 0, &before));
            party.session.meet(wire);
        }
        EXPECT_EQ(counters().at("atomics"), 1U);
    };
    run_pair(play, play);
}

}  // namespace
}  // namespace zipc::test
