// Active messages, pending requests and flush, through UCT.

#include "support/fixture.h"
#include "support/uct_session.h"

namespace zipc::test {
namespace {

using Messages = ProcessTest;

// Sends one numbered message when the endpoint has room.
struct Request : uct_pending_req_t {
    Request(uct_ep_h ep, std::uint64_t number)
        : uct_pending_req_t{resume, {}}, ep(ep), number(number)
    {
    }

    static ucs_status_t resume(uct_pending_req_t* base)
    {
        const auto& self = *static_cast<Request*>(base);
        return send_number(self.ep, self.number);
    }

    static ucs_status_t send_number(uct_ep_h ep, std::uint64_t number)
    {
        return uct_ep_am_short(ep, UctSession::message_id, number, nullptr, 0);
    }

    uct_ep_h ep;
    std::uint64_t number;
};

// Returns how many messages fitted.
std::uint64_t fill_ring(uct_ep_h ep)
{
    std::uint64_t sent = 0;
    while (Request::send_number(ep, sent) == UCS_OK) {
        ++sent;
    }
    return sent;
}

std::uint64_t number_in(Bytes message)
{
    std::uint64_t number = 0;
    std::memcpy(&number, message.data, sizeof(number));
    return number;
}

std::vector<std::pair<std::size_t, Layout>> sizes_and_layouts(const uct_iface_attr_t& attributes)
{
    const auto& limits = attributes.cap.am;
    std::vector<std::pair<std::size_t, Layout>> all;
    for (std::size_t size = 0; size <= limits.max_bcopy;
         size += size < 260 || size > limits.max_bcopy - 100 ? 1 : 61) {
        all.emplace_back(size, Layout::bcopy);
        all.emplace_back(size, Layout::zcopy);
        if (size <= limits.max_short) {
            all.emplace_back(size, size < sizeof(std::uint64_t) ? Layout::iov : Layout::short_);
            all.emplace_back(size, Layout::iov);
        }
    }
    return all;
}

TEST_F(Messages, EverySizeAndLayoutArrivesWholeAndInOrder)
{
    const auto receiver = [](const Wire& wire) {
        UctSession session;
        const auto expected = sizes_and_layouts(session.attributes);
        std::size_t next = 0;
        session.on_message = [&](Bytes message) {
            EXPECT_TRUE(message.size == expected.at(next).first && holds(message, next)) << next;
            ++next;
        };
        session.pair_up(wire);
        session.progress_until([&] { return next == expected.size(); });
    };
    run_pair(receiver, [this](const Wire& wire) {
        std::size_t total = 0;
        {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            std::size_t number = 0;
            for (const auto& sample : sizes_and_layouts(session.attributes)) {
                Blob message = pattern(sample.first, number++);
                session.progress_until(
                    [&] { return send_message(ep, all_of(message), sample.second) == UCS_OK; });
                total += message.size();
            }
        }
        EXPECT_EQ(counters().at("am_bytes"), total);
    });
}

TEST_F(Messages, PendingRequestsRunInOrderAndNothingOvertakesThem)
{
    run_alone([] {
        UctSession sender;
        UctSession receiver;
        std::uint64_t received = 0;
        receiver.on_message = [&](Bytes message) { EXPECT_EQ(number_in(message), received++); };
        uct_ep_h ep = sender.connect(receiver.address());
        Request early(ep, 0);
        EXPECT_EQ(uct_ep_pending_add(ep, &early, 0), UCS_ERR_BUSY);

        const std::uint64_t sent = fill_ring(ep);
        std::list<Request> requests;
        for (std::uint64_t number = sent; number < 4 * sent; ++number) {
            ASSERT_EQ(uct_ep_pending_add(ep, &requests.emplace_back(ep, number), 0), UCS_OK);
        }
        receiver.progress_until([&] { return received == sent; });
        EXPECT_EQ(Request::send_number(ep, 0), UCS_ERR_NO_RESOURCE);
        EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_ERR_NO_RESOURCE);

        sender.progress_until([&] {
            uct_worker_progress(receiver.worker);
            return received == 4 * sent;
        });
        EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_OK);
        EXPECT_EQ(uct_iface_fence(sender.iface, 0), UCS_OK);
        EXPECT_EQ(uct_iface_flush(sender.iface, 0, nullptr), UCS_OK);
    });
}

TEST_F(Messages, FenceHoldsPutsUntilEarlierMessagesAreHandledButNotLaterOnes)
{
    run_alone([] {
        UctSession sender;
        UctSession receiver;
        receiver.on_message = [](Bytes) {};
        const UctWindow window(receiver, Backing::allocated, KiB);
        const UctRemote remote(sender, sender.connect(receiver.address()), window.offer());
        Blob local(8);
        for (const bool whole_iface : {false, true}) {
            must(Request::send_number(remote.ep, 0));
            EXPECT_EQ(remote.put(all_of(local)), UCS_OK);
            must(whole_iface ? uct_iface_fence(sender.iface, 0) : uct_ep_fence(remote.ep, 0));
            for (const Layout layout : {Layout::short_, Layout::bcopy, Layout::zcopy}) {
                EXPECT_EQ(remote.put(all_of(local), 0, layout), UCS_ERR_NO_RESOURCE);
                EXPECT_EQ(remote.start_get(all_of(local), 0, layout), UCS_ERR_NO_RESOURCE);
            }
            Request later(remote.ep, 1);
            EXPECT_EQ(uct_ep_pending_add(remote.ep, &later, 0), UCS_OK);
            EXPECT_EQ(uct_worker_progress(sender.worker), 0);
            EXPECT_GT(uct_worker_progress(receiver.worker), 0);
            EXPECT_EQ(uct_worker_progress(sender.worker), 1);
            EXPECT_EQ(uct_worker_progress(receiver.worker), 1);
            must(Request::send_number(remote.ep, 2));
            EXPECT_EQ(remote.put(all_of(local)), UCS_OK);
        }
    });
}

TEST_F(Messages, PutDoesNotOvertakeARequestThatAFenceHeldAndThatHasMoreToPut)
{
    run_alone([] {
        UctSession sender;
        UctSession receiver;
        receiver.on_message = [](Bytes) {};
        const UctWindow window(receiver, Backing::allocated, 8);
        const UctRemote remote(sender, sender.connect(receiver.address()), window.offer());
        const auto put = [&](std::uint64_t seed) {
            Blob bytes = pattern(8, seed);
            return remote.start_put(all_of(bytes), 0, Layout::short_);
        };
        struct Retried : uct_pending_req_t {
            std::function<ucs_status_t()> post;
        };
        std::uint64_t fragments = 0;
        Retried held{
            {[](uct_pending_req_t* self) { return static_cast<Retried*>(self)->post(); }, {}}, [&] {
                must(put(++fragments));
                return fragments == 1 ? UCS_ERR_NO_RESOURCE : UCS_OK;
            }};

        must(Request::send_number(remote.ep, 0));
        must(uct_ep_fence(remote.ep, 0));
        ASSERT_EQ(put(1), UCS_ERR_NO_RESOURCE);
        must(uct_ep_pending_add(remote.ep, &held, 0));
        EXPECT_GT(uct_worker_progress(receiver.worker), 0);
        uct_worker_progress(sender.worker);
        ASSERT_EQ(fragments, 1);
        spin_until([&] { return put(3) == UCS_OK || (uct_worker_progress(sender.worker), false); });
        must(remote.flush());
        EXPECT_TRUE(holds(window.bytes(), 3));
    });
}

// Each side sleeps whenever it can, so one lost wakeup would hang the exchange.
TEST_F(Messages, SleeperIsWokenByEveryMessageAndThenLeftAlone)
{
    static constexpr std::uint64_t rounds = 3000;
    const auto play = [](const Wire& wire, bool serves) {
        UctSession session;
        std::uint64_t received = 0;
        session.on_message = [&](Bytes) { ++received; };
        uct_ep_h ep = session.pair_up(wire);
        for (std::uint64_t round = 0; round < rounds; ++round) {
            if (serves) {
                must(Request::send_number(ep, round));
            }
            session.sleep_until([&] { return received > round; });
            if (!serves) {
                must(Request::send_number(ep, round));
            }
        }
        spin_until([&] { return !session.sleep(std::chrono::milliseconds(20)); });
        wire.meet();
    };
    run_pair([&](const Wire& wire) { play(wire, true); },
             [&](const Wire& wire) { play(wire, false); });
}

TEST_F(Messages, PurgeHandsBackEveryPendingRequest)
{
    run_alone([] {
        UctSession session;
        uct_ep_h ep = session.connect(session.address());
        fill_ring(ep);
        std::array<Request, 3> requests{{{ep, 5}, {ep, 6}, {ep, 7}}};
        for (Request& request : requests) {
            must(uct_ep_pending_add(ep, &request, 0));
        }
        EXPECT_EQ(uct_ep_flush(ep, UCT_FLUSH_FLAG_CANCEL, nullptr), UCS_OK);
        using Numbers = std::vector<std::uint64_t>;
        Numbers purged;
        const auto note = [](uct_pending_req_t* request, void* numbers) {
            static_cast<Numbers*>(numbers)->push_back(static_cast<Request*>(request)->number);
        };
        uct_ep_pending_purge(ep, note, &purged);
        EXPECT_EQ(purged, (Numbers{5, 6, 7}));
        EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_OK);
    });
}

TEST_F(Messages, PendingCallbackMayDestroyItsEndpoint)
{
    run_alone([] {
        UctSession session;
        session.on_message = [](Bytes) {};
        struct Closing : Request {
            using Request::Request;
            UctSession* session = nullptr;
        } request(session.connect(session.address()), 0);
        request.session = &session;
        request.func = [](uct_pending_req_t* base) {
            auto& self = *static_cast<Closing*>(base);
            self.session->disconnect(std::exchange(self.ep, nullptr));
            return UCS_OK;
        };
        fill_ring(request.ep);
        ASSERT_EQ(uct_ep_pending_add(request.ep, &request, 0), UCS_OK);
        session.progress_until([&] { return request.ep == nullptr; });
    });
}

TEST_F(Messages, FullRingToACrashedReceiverFailsOnceInsteadOfHanging)
{
    const auto receiver = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        crash();
    };
    run_pair(receiver, [](const Wire& wire) {
        UctSession session;
        std::vector<ucs_status_t> failures;
        session.on_failure = [&](uct_ep_h, ucs_status_t status) { failures.push_back(status); };
        uct_ep_h ep = session.pair_up(wire);
        wire.wait_for_exit();
        EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_OK);
        fill_ring(ep);
        EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_ERR_CONNECTION_RESET);
        for (int round = 0; round < 10; ++round) {
            uct_worker_progress(session.worker);
            EXPECT_EQ(Request::send_number(ep, 0), UCS_ERR_CONNECTION_RESET);
        }
        EXPECT_EQ(failures, std::vector{UCS_ERR_CONNECTION_RESET});
        EXPECT_TRUE(logged_once("messages unread"));
    });
}

TEST_F(Messages, SenderKilledMidMessageLosesOnlyThatMessage)
{
    static constexpr std::uint64_t each = 100;
    Job job;
    job.spokes = 3;
    job.spoke = [](const Wire& wire, std::size_t index) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        for (std::uint64_t number = 0; number < each; ++number) {
            must(Request::send_number(ep, index));
        }
        const auto die_while_packing = [](void* to, void*) -> std::size_t {
            std::memset(to, 0xff, KiB);
            crash();
        };
        if (index == 0) {
            uct_ep_am_bcopy(ep, UctSession::message_id, die_while_packing, nullptr, 0);
        }
    };
    job.hub = [](const std::vector<Wire>& wires) {
        UctSession session;
        std::vector<std::uint64_t> received(wires.size());
        session.on_message = [&](Bytes message) { ++received.at(number_in(message)); };
        for (const Wire& wire : wires) {
            session.disconnect(session.pair_up(wire));
            wire.wait_for_exit();
        }
        session.progress_until([&] { return received == std::vector(wires.size(), each); });
        session.progress_until([] { return count_connections() == 0; });
        EXPECT_EQ(received, std::vector(wires.size(), each));
    };
    run(job);
}

}  // namespace
}  // namespace zipc::test
