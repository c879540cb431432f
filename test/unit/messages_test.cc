#include "host/am/am_sender.h"
#include "host/shm/connection.h"
#include "host/target/connection_service.h"
#include "host/target/poller.h"
#include "support/fixture.h"

#include <list>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;
using namespace host;

// Returns false if there is no room.
bool try_write(AmSender& sender, std::size_t size, std::uint64_t seed)
{
    const bool is_short = size <= MessageRing::max_short;
    if (!(is_short ? sender.has_room_for_short() : sender.has_room_for_long())) {
        return false;
    }
    fill({is_short ? sender.short_space() : sender.long_space(), size}, seed);
    sender.publish(static_cast<uct::AmId>(seed % UCT_AM_ID_MAX), size);
    return true;
}

// Both ends of a ring. Message n has the pattern n.
struct TestRing {
    explicit TestRing(RingBudget& budget)
        : memory(std::move(*SharedMemory::make("ring", ConnectionLayout::size_for(2 * MiB)))),
          sender(memory.mapping.as<ConnectionLayout>().messages,
                 ConnectionLayout::bulk_area_of(memory.mapping), budget),
          receiver(memory.mapping.as<ConnectionLayout>().messages,
                   ConnectionLayout::bulk_area_of(memory.mapping))
    {
    }

    void fill_up(std::size_t size)
    {
        while (try_write(sender, size, sent)) {
            ++sent;
        }
    }

    void drain()
    {
        while (receiver.receive([this](uct::AmId, Bytes message) {
            ASSERT_TRUE(holds(message, received++));
        }) != 0) {
        }
        EXPECT_EQ(received, sent);
    }

    const SharedMemory memory;
    AmSender sender;
    AmReceiver receiver;
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
};

TEST(Ring, DeliversMessagesOfAllSizesWholeAndInOrderAcrossThreads)
{
    constexpr unsigned count = 30000;
    const auto size_of = [](unsigned number) {
        const std::uint64_t random = mix(4, number);
        const std::array<std::size_t, 4> sizes{random % 130, random % 3000, MessageRing::max_long,
                                               random % MessageRing::max_long};
        return sizes[number / 500 % 2 == 0 ? 0 : (random >> 40U) % sizes.size()];
    };
    RingBudget budget;
    TestRing ring(budget);
    std::thread sender([&] {
        for (unsigned number = 0; number < count; ++number) {
            spin_until([&] { return try_write(ring.sender, size_of(number), number); });
        }
    });
    unsigned next = 0;
    unsigned wrong = 0;
    spin_until([&] {
        ring.receiver.receive([&](uct::AmId id, Bytes message) {
            const bool right = raw(id) == next % UCT_AM_ID_MAX && message.size == size_of(next) &&
                               holds(message, next);
            wrong += right ? 0 : 1;
            ++next;
        });
        return next == count;
    });
    sender.join();
    EXPECT_EQ(wrong, 0);
}

// Otherwise one of the two ends could sleep on the lock of a new page.
TEST(Ring, SenderTouchesEachSlotsPageBeforeTheReceiverCanPollIt)
{
    RingBudget budget;
    TestRing ring(budget);
    const Mapping& memory = ring.memory.mapping;
    for (unsigned number = 0; number < MessageRing::slot_count; ++number) {
        ASSERT_TRUE(try_write(ring.sender, 8, number));
        const auto* next = reinterpret_cast<const std::byte*>(
            &memory.as<ConnectionLayout>().messages.slot_at(raw(ring.sender.position())));
        const auto page = static_cast<std::size_t>(next - memory.data()) / page_size();
        unsigned char residency = 0;
        ASSERT_EQ(::mincore(memory.data() + page * page_size(), 1, &residency), 0);
        ASSERT_EQ(residency & 1U, 1U) << "after message " << number;
    }
}

// Each message is followed by a gap of up to a page.
TEST(Ring, OfOneBusyPeerGrowsToTwoMebibytesWhileUnread)
{
    RingBudget budget;
    TestRing ring(budget);
    ring.fill_up(16 * KiB);
    EXPECT_GE(ring.sent * (16 + 4) * KiB, 2 * MiB);
    EXPECT_LE(ring.sent * 16 * KiB, 2 * MiB);
    ring.drain();
}

// A lap counts as 4 MiB, so 1,024 of them wrap the positions.
TEST(Ring, ManyShareOneBudgetAndThoseLeftOutStillCarryEverything)
{
    RingBudget budget;
    std::list<TestRing> rings;
    while (rings.size() < 40) {
        rings.emplace_back(budget);
    }
    for (unsigned round = 0; round < 3; ++round) {
        std::size_t windows = 0;
        for (TestRing& ring : rings) {
            ring.fill_up(round == 1 ? 8 : 2000);
            ring.drain();
        }
        for (const TestRing& ring : rings) {
            windows += ring.sender.window();
        }
        EXPECT_LE(windows, tuning::ring_budget + rings.size() * tuning::idle_ring_window);
    }
    TestRing& last = rings.back();
    for (unsigned lap = 0; lap < 1100; ++lap) {
        last.fill_up(7000);
        last.drain();
    }
}

TEST(Ring, ThatHasFallenIdleGivesItsMemoryToABusyOneAndWorksOn)
{
    RingBudget budget;
    TestRing idle(budget);
    TestRing busy(budget);
    idle.fill_up(16 * KiB);
    idle.drain();
    ASSERT_EQ(idle.sender.window(), 2 * MiB);
    spin_until(
        [&] { return busy.fill_up(16 * KiB), busy.drain(), busy.sender.window() == 2 * MiB; });
    EXPECT_EQ(idle.sender.window(), tuning::idle_ring_window);
    for (const std::size_t size : {5000, 8, 5000}) {
        const std::uint64_t before = idle.sent;
        idle.fill_up(size);
        EXPECT_GT(idle.sent, before);
        idle.drain();
    }
}

class Polling : public testing::Test {
protected:
    struct Sender {
        Sender(Connection opened, RingBudget& budget)
            : connection(std::move(opened)),
              am(connection.layout().messages, connection.bulk_area(), budget)
        {
        }

        void send(std::size_t size = 8)
        {
            ASSERT_TRUE(try_write(am, size, 0));
            connection.announce_message();
        }

        const Connection connection;
        AmSender am;
    };

    Sender& add_sender(bool by_block = true)
    {
        IfaceAddress address = listener_->address();
        address.segment_file = by_block ? address.segment_file : FileNumber::none;
        return senders_.emplace_back(std::move(*Connection::open(*runtime_->process, address)),
                                     budget_);
    }

    unsigned poll()
    {
        const unsigned messages = poller_.receive([](uct::AmId, Bytes) {});
        poller_.serve(Poller::Worker::idle);
        return messages;
    }

    void poll_until_none_is_active()
    {
        spin_until([&] { return poll() == 0 && poller_.active_count() == 0; });
    }

    std::shared_ptr<Runtime> runtime_ =
        *Runtime::start(*LocalProcess::start({"", "", 10s}), {16, MiB}, {});
    ConnectionService service_{runtime_};
    std::shared_ptr<Listener> listener_ = *service_.listen();
    Poller poller_{*runtime_, *listener_};
    RingBudget budget_;
    std::list<Sender> senders_;
};

// More than the doorbell has bits, and than the list of arrivals holds.
TEST_F(Polling, EverySenderIsHeardAtOnceButOnlyAFewArePolled)
{
    while (senders_.size() < 600) {
        add_sender(senders_.size() % 50 != 0);
    }
    for (unsigned round = 0; round < 2; ++round) {
        for (Sender& sender : senders_) {
            sender.send();
            ASSERT_EQ(poll(), 1);
            ASSERT_LE(poller_.active_count(), tuning::max_polled_connections);
        }
    }
    poll_until_none_is_active();
}

TEST_F(Polling, MessageWhoseSenderNeverRangIsStillFound)
{
    ASSERT_TRUE(try_write(add_sender().am, 8, 0));
    spin_until([&] { return poll() == 1; });
}

TEST_F(Polling, MessageIsFoundAtOnceHoweverLongItsSenderWasQuiet)
{
    Sender& sender = add_sender();
    for (auto quiet = 0us; quiet < 4ms; quiet += 100us) {
        if (quiet.count() % 300 == 0) {
            ASSERT_TRUE(poller_.arm());
        }
        for (const auto end = Clock::now() + quiet; Clock::now() < end;) {
            poll();
        }
        sender.send();
        ASSERT_EQ(poll(), 1) << quiet.count();
    }
}

TEST_F(Polling, ClosedSendersConnectionGoesAfterItsLastMessage)
{
    for (const bool by_block : {true, false}) {
        add_sender(by_block).send(500);
        senders_.clear();
        std::this_thread::sleep_for(2 * EventLoop::tick_period);
        EXPECT_EQ(poll(), 1);
        spin_until([&] { return poll() == 0 && count_connections() == 0; });
    }
}

TEST_F(Polling, ConnectionsDoNotPileUpAtAReceiverThatNeverPolls)
{
    for (int round = 0; round < 50; ++round) {
        add_sender(round % 2 == 0);
        senders_.clear();
    }
    spin_until([&] { return listener_->all_connections().empty() && count_connections() == 0; });
}

TEST_F(Polling, MalformedMessageSilencesOnlyItsSender)
{
    Sender& healthy = add_sender();
    for (const bool is_too_long : {true, false}) {
        Sender& broken = add_sender();
        MessageRing::Slot& slot = broken.connection.layout().messages.slot_at(0);
        const MessageRing::BulkPlace place{is_too_long ? 0 : MessageRing::bulk_lap - 64, 0};
        std::memcpy(slot.bytes.data(), &place, sizeof(place));
        slot.header =
            MessageRing::Header(0, MessageRing::max_long + (is_too_long ? 1 : 0), 0, false);
        broken.connection.announce_message();
        healthy.send();
        EXPECT_EQ(poll(), 1);
        EXPECT_TRUE(logged_once("malformed message"));
        EXPECT_TRUE(broken.connection.control().receiver_closed);
        EXPECT_FALSE(healthy.connection.control().receiver_closed);
    }
}

TEST_F(Polling, RubbishInTheSharedHeaderLosesNobodysMessages)
{
    Sender& earlier = add_sender();
    earlier.send();
    EXPECT_EQ(poll(), 1);
    poll_until_none_is_active();
    for (const int rubbish : {0xff, 0x01, 0}) {
        earlier.send();
        add_sender().send();  // Not yet accepted.
        std::memset(static_cast<void*>(&listener_->header()), rubbish, sizeof(WorkerHeader));
        add_sender().send();
        unsigned messages = 0;
        spin_until([&] { return (messages += poll()) == 3; });
    }
}

}  // namespace
}  // namespace zipc::test
