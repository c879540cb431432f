// What has taken effect when a fence returns, as another transport or a plain store would see it.

#include "support/fixture.h"
#include "support/party.h"
#include "support/shared.h"

#include <thread>

namespace zipc::test {
namespace {

using Word = std::atomic<std::uint64_t>;

Bytes bytes_in(Word& word)
{
    return {reinterpret_cast<std::byte*>(&word), sizeof(word)};
}

class Order : public ProcessTest {
protected:
    static constexpr std::uint64_t rounds = has_sanitizer ? 2000 : 20000;

    // The owner of a private word, which is to hold each round's number by the time that the flag
    // does. It polls, so small puts are left to it.
    [[nodiscard]] Role checking_each_round(Api api) const
    {
        return [this, api](const Wire& wire) {
            const auto party = Party::through(api);
            party->pair_up(wire);
            Word word{0};
            const auto window = party->expose(bytes_in(word));
            window->offer.send(wire);
            std::uint64_t late = 0;
            for (std::uint64_t round = 1; round <= rounds; ++round) {
                spin_until([&] { return *flag_ == round || (party->progress(), false); });
                late += word == round ? 0 : 1;
                *checked_ = round;
            }
            EXPECT_EQ(late, 0U);
            wire.wait();
        };
    }

    void signal_each_round(const std::function<void(Bytes)>& put_and_fence) const
    {
        for (Word round{1}; round <= rounds; ++round) {
            put_and_fence(bytes_in(round));
            *flag_ = round.load();
            spin_until([&] { return *checked_ == round; });
        }
    }

    static void put_through(const UcpParty& party, const UcpRemote& remote, const Offer& offer,
                            Bytes local)
    {
        const ucp_request_param_t plain{};
        ucs_status_ptr_t request =
            ucp_put_nbx(party.ep, local.data, local.size, offer.address, remote.key(), &plain);
        UCS_PTR_IS_PTR(request) ? ucp_request_free(request) : must(UCS_PTR_STATUS(request));
    }

    const Shared<Word> flag_;
    const Shared<Word> checked_;
};

TEST_F(Order, PutHasLandedWhenUcpsWeakFenceReturns)
{
    run_pair(checking_each_round(Api::ucp), [this](const Wire& wire) {
        ask_for_the_weak_fence();
        {
            UcpParty party;
            party.pair_up(wire);
            const Offer offer = Offer::receive(wire);
            const UcpRemote remote(party.session, party.ep, offer);
            signal_each_round([&](Bytes value) {
                put_through(party, remote, offer, value);
                must(ucp_worker_fence(party.session.worker));
            });
            party.session.flush(party.ep);
        }
        wire.signal();
        EXPECT_EQ(counters().at("put_bytes"), rounds * sizeof(Word));
    });
}

TEST_F(Order, PutHasLandedWhenTheEndpointsFenceReturns)
{
    run_pair(checking_each_round(Api::uct), [this](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote remote(session, ep, Offer::receive(wire));
        signal_each_round([&](Bytes value) {
            session.retry([&] { return remote.start_put(value, 0, Layout::short_); });
            must(uct_ep_fence(ep, 0));
        });
        wire.signal();
    });
}

// The target is outside UCX, so the messages stay unread, and some stay in the sender's queue.
TEST_F(Order, WeakFenceWaitsForQueuedPutsButNotForUnreadMessages)
{
    static constexpr ucp_tag_t messages = 400;
    static constexpr std::size_t size = 3 * MiB;
    const auto target = [](const Wire& wire) {
        UcpParty party(UCP_FEATURE_TAG);
        party.pair_up(wire);
        const auto window = party.expose(WindowKind::private_, size);
        window->offer.send(wire);
        party.session.wait(wire);
        wire.meet();
        EXPECT_TRUE(holds(window->bytes, 2));
        for (ucp_tag_t expected = 0; expected < messages; ++expected) {
            ucp_tag_t number = 0;
            party.session.receive({reinterpret_cast<std::byte*>(&number), sizeof(number)});
            EXPECT_EQ(number, expected);
        }
        party.session.meet(wire);
    };
    run_pair(target, [](const Wire& wire) {
        ask_for_the_weak_fence();
        UcpParty party(UCP_FEATURE_TAG);
        party.pair_up(wire);
        const Offer offer = Offer::receive(wire);
        const UcpRemote remote(party.session, party.ep, offer);
        std::array<Blob, 2> written{pattern(size, 1), pattern(size, 2)};
        must(remote.put(all_of(written[0]).slice(0, 8)));
        wire.meet();
        std::array<ucp_tag_t, messages> numbers{};
        std::vector<ucs_status_ptr_t> sends;
        const ucp_request_param_t plain{};
        for (ucp_tag_t& number : numbers) {
            number = sends.size();
            sends.push_back(ucp_tag_send_nbx(party.ep, &number, sizeof(number), 0, &plain));
        }
        EXPECT_TRUE(UCS_PTR_IS_PTR(sends.back()));
        for (Blob& bytes : written) {
            put_through(party, remote, offer, all_of(bytes));
            must(ucp_worker_fence(party.session.worker));
        }
        wire.signal();
        for (ucs_status_ptr_t send : sends) {
            must(party.session.finish(send));
        }
        party.session.meet(wire);
    });
}

// A key that names no transport makes UCP send the put as a message.
TEST_F(Order, WeakFenceKeepsAPutBehindOneThatUcpEmulates)
{
    const auto target = [](const Wire& wire) {
        UcpParty party(UCP_FEATURE_TAG);
        party.pair_up(wire);
        const auto window = party.expose(WindowKind::allocated, 8);
        window->offer.send(wire);
        UcpWindow(party.session, {}).offer().send(wire);
        party.session.wait(wire);
        wire.meet();
        party.session.wait(wire);
        EXPECT_TRUE(holds(window->bytes, 2));
    };
    run_pair(target, [this](const Wire& wire) {
        ask_for_the_weak_fence();
        {
            UcpParty party(UCP_FEATURE_TAG);
            party.pair_up(wire);
            const Offer offer = Offer::receive(wire);
            const UcpRemote direct(party.session, party.ep, offer);
            const UcpRemote emulated(party.session, party.ep,
                                     {offer.address, Offer::receive(wire).key});
            std::array<Blob, 2> written{pattern(8, 1), pattern(8, 2)};
            must(emulated.put(all_of(written[0])));
            wire.meet();
            put_through(party, emulated, offer, all_of(written[0]));
            must(ucp_worker_fence(party.session.worker));
            put_through(party, direct, offer, all_of(written[1]));
            wire.signal();
            party.session.flush(party.ep);
        }
        wire.signal();
        EXPECT_EQ(counters().at("put_bytes"), 8U);
    });
}

// From 1.16 to 1.18, UCP emulates the get, and queues it and the put until it has connected.
TEST_F(Order, WeakFenceKeepsAPutBehindTheFirstGetInPeerFailureMode)
{
    const auto target = [](const Wire& wire) {
        const UcpSession session;
        const UcpWindow window(session, {nullptr, 8}, true);
        fill(window.bytes(), 1);
        wire.send(session.address());
        window.offer().send(wire);
        // The target polls seldom, so that an unordered put would overtake the get.
        while (!wire.has_input()) {
            ucp_worker_progress(session.worker);
            std::this_thread::sleep_for(std::chrono::milliseconds(20));
        }
        EXPECT_TRUE(holds(window.bytes(), 2));
    };
    run_pair(target, [](const Wire& wire) {
        ask_for_the_weak_fence();
        UcpSession session;
        session.error_mode = UCP_ERR_HANDLING_MODE_PEER;
        ucp_ep_h ep = session.connect(wire.receive());
        const Offer offer = Offer::receive(wire);
        const UcpRemote remote(session, ep, offer);
        Blob read(8);
        const Blob written = pattern(8, 2);
        const ucp_request_param_t plain{};
        ucs_status_ptr_t get = ucp_get_nbx(ep, read.data(), 8, offer.address, remote.key(), &plain);
        must(ucp_worker_fence(session.worker));
        must(session.finish(
            ucp_put_nbx(ep, written.data(), 8, offer.address, remote.key(), &plain)));
        must(session.finish(get));
        session.flush(ep);
        EXPECT_TRUE(holds(all_of(read), 1));
        wire.signal();
    });
}

// No x86 processor reorders these stores, so only another kind can fail it.
TEST_F(Order, MappedPutsBecomeVisibleInTheOrderPosted)
{
    static constexpr std::uint64_t last = 50 * rounds;
    static constexpr std::size_t flag_offset = 4 * KiB;
    const auto reader = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        const UctWindow window(session, Backing::allocated, 2 * flag_offset);
        window.offer().send(wire);
        const auto& data = *reinterpret_cast<Word*>(window.bytes().data);
        const auto& flag = *reinterpret_cast<Word*>(window.bytes().data + flag_offset);
        spin_until([&] {
            const std::uint64_t announced = flag;
            EXPECT_GE(data, announced);
            return announced == last || HasFailure();
        });
        wire.wait();
    };
    run_pair(reader, [](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote remote(session, ep, Offer::receive(wire));
        for (Word number{1}; number <= last; ++number) {
            must(remote.start_put(bytes_in(number), 0, Layout::short_));
            must(remote.start_put(bytes_in(number), flag_offset, Layout::short_));
        }
        wire.signal();
    });
}

// As UCP's async thread does when it wires up a network's lanes.
TEST_F(Order, AnotherThreadMayCreateEndpointsDuringProgressAndFences)
{
    run_alone([] {
        UctSession session;
        const UctSession peer;
        const UctAddress address = peer.address();
        std::atomic<bool> is_done{false};
        std::thread wireup([&] {
            for (int made = 0; made < 300; ++made) {
                EXPECT_NO_THROW(session.connect(address));
            }
            is_done = true;
        });
        session.progress_until([&] {
            must(uct_iface_fence(session.iface, 0));
            return is_done.load();
        });
        wireup.join();
    });
}

}  // namespace
}  // namespace zipc::test
