#include "host/inbox.h"
#include "host/outbox.h"
#include "host/post_office.h"
#include "support/fixture.h"
#include "window/node.h"

#include <deque>
#include <random>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;
using namespace host;

// Returns false if there is no room.
template <typename Publisher>
bool try_send(RingWriter& writer, Publisher& publisher, std::size_t size, std::uint64_t seed)
{
    const bool is_short = size <= RingLayout::max_short;
    if (!(is_short ? writer.has_room_for_short() : writer.has_room_for_long())) {
        return false;
    }
    fill({is_short ? writer.short_space() : writer.long_space(), size}, seed);
    publisher.publish(static_cast<uct::AmId>(seed % UCT_AM_ID_MAX), size);
    return true;
}

TEST(Ring, DeliversMessagesOfAllSizesWholeAndInOrderAcrossThreads)
{
    constexpr unsigned count = 30000;
    const auto size_of = [](unsigned number) {
        const std::uint64_t random = mix(4, number);
        const std::array<std::size_t, 4> sizes{random % 130, random % 3000, RingLayout::max_long,
                                               random % RingLayout::max_long};
        return sizes[number / 500 % 2 == 0 ? 0 : (random >> 40U) % sizes.size()];
    };
    const auto ring = std::make_unique<RingLayout>();
    std::thread sender([&] {
        RingWriter writer(*ring);
        for (unsigned number = 0; number < count; ++number) {
            spin_until([&] { return try_send(writer, writer, size_of(number), number); });
        }
    });
    RingReader reader(*ring);
    unsigned next = 0;
    unsigned wrong = 0;
    spin_until([&] {
        reader.drain([&](uct::AmId id, Bytes message) {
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

TEST(Ring, LongMessagesStayInsideWhenPositionsWrap)
{
    RingLayout::Position position{UINT32_MAX - 50, UINT32_MAX - 3 * RingLayout::bulk_size + 1};
    for (unsigned step = 0; step < 200; ++step) {
        ASSERT_LE(position.bulk_start() % RingLayout::bulk_size + RingLayout::max_long,
                  RingLayout::bulk_size);
        position.step_over(RingLayout::max_long - step * 37);
    }
    EXPECT_LT(position.bulk, 16 * RingLayout::bulk_size);
}

class Mail : public testing::Test {
protected:
    Outbox& add_sender()
    {
        return senders_.emplace_back(
            std::move(*Outbox::open(**node_->owner(node_->id()), IfaceId{1}, 10s)));
    }

    unsigned poll(unsigned times)
    {
        unsigned messages = 0;
        for (unsigned done = 0; done < times; ++done) {
            messages += inbox_->poll([](uct::AmId, Bytes) {});
        }
        return messages;
    }

    static constexpr unsigned a_long_while = 20000;

    std::shared_ptr<Node> node_ = *Node::start({"", "", 10s});
    PostOffice office_{node_->server()};
    std::unique_ptr<Inbox> inbox_ = std::move(*Inbox::make());
    Subscription listed_ = office_.add(IfaceId{1}, *inbox_);
    std::list<Outbox> senders_;
};

TEST_F(Mail, IdleSendersAreNotPolledYetAreHeardAtOnce)
{
    for (const std::size_t count : {31, 32, 33, 64, 65, 130}) {
        while (senders_.size() < count) {
            add_sender();
        }
        for (Outbox& sender : senders_) {
            ASSERT_TRUE(try_send(sender.writer(), sender, 8, 0));
            ASSERT_EQ(poll(1), 1);
        }
        EXPECT_EQ(poll(a_long_while), 0);
        EXPECT_EQ(inbox_->polled_rings(), 0);
    }
}

TEST_F(Mail, MessageWhoseSenderNeverRangIsStillFound)
{
    RingWriter& writer = add_sender().writer();
    poll(a_long_while);
    ASSERT_TRUE(try_send(writer, writer, 8, 0));
    EXPECT_EQ(poll(a_long_while), 1);
}

TEST_F(Mail, MessageIsFoundAtOnceWhateverPollItArrivesBefore)
{
    Outbox& sender = add_sender();
    for (unsigned quiet_polls = 0; quiet_polls < 1100; ++quiet_polls) {
        ASSERT_TRUE(inbox_->arm());
        poll(quiet_polls);
        ASSERT_TRUE(try_send(sender.writer(), sender, 8, 0));
        ASSERT_EQ(poll(1), 1) << quiet_polls;
        poll(511 - quiet_polls % 256);  // Up to a tick, which sees the traffic.
    }
}

TEST_F(Mail, ClosedSendersRingGoesAfterItsLastMessage)
{
    Outbox& sender = add_sender();
    ASSERT_TRUE(try_send(sender.writer(), sender, 500, 0));
    senders_.clear();
    EXPECT_EQ(count_mappings("zipc-ring"), 1);
    EXPECT_EQ(poll(a_long_while), 1);
    EXPECT_EQ(count_mappings("zipc-ring"), 0);
}

TEST_F(Mail, RingsDoNotPileUpAtAReceiverThatNeverPolls)
{
    for (int round = 0; round < 50; ++round) {
        add_sender();
        senders_.clear();
    }
    EXPECT_EQ(count_mappings("zipc-ring"), 1);
}

TEST_F(Mail, MalformedMessageSilencesOnlyItsSender)
{
    Outbox& broken = add_sender();
    Outbox& healthy = add_sender();
    broken.publish(uct::AmId{0}, RingLayout::max_long + 1);
    ASSERT_TRUE(try_send(healthy.writer(), healthy, 8, 0));
    EXPECT_EQ(poll(a_long_while), 1);
    EXPECT_TRUE(logged_once("malformed message"));
    EXPECT_TRUE(broken.receiver_closed());
}

}  // namespace
}  // namespace zipc::test
