#include "peer/link.h"
#include "peer/process_memory.h"
#include "peer/server.h"
#include "support/fixture.h"

#include <poll.h>
#include <sys/socket.h>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;

struct Doubling {
    static constexpr Topic topic = Topic::host_memory;
    struct Reply {
        static constexpr std::size_t file_count = 0;
        int value;
    };
    int value;
};

class Service : public testing::Test {
protected:
    void TearDown() override { loop_->stop(); }

    std::unique_ptr<Link> connect()
    {
        return std::move(*Link::connect(*client_loop_, name_, 10s, [this] { ++changes_; }));
    }

    Lifeline lifeline_{};
    Lifeline client_lifeline_{};
    std::atomic<int> changes_{0};
    const SocketName name_ = *SocketName::of(ProcessId{mix(1, ::getpid())}, "");
    std::unique_ptr<EventLoop> loop_ = std::move(*EventLoop::start(lifeline_));
    std::unique_ptr<EventLoop> client_loop_ = std::move(*EventLoop::start(client_lifeline_));
    std::unique_ptr<Server> server_ = std::move(*Server::start(*loop_, name_));
    Subscription doubling_ =
        server_->serve<Doubling>([](Doubling request, Server::Call& call) -> Outcome {
            if (request.value < 0) {
                return failure(UCS_ERR_INVALID_ADDR, "negative");
            }
            call.subscribe_to_notices();
            return call.answer(Doubling::Reply{2 * request.value});
        });
};

TEST_F(Service, GivesEachThreadItsOwnReply)
{
    const auto link = connect();
    const auto ask = [&](int first) {
        for (int value = first; value < first + 200; ++value) {
            ASSERT_EQ(link->call(Doubling{value}, 10s)->reply.value, 2 * value);
        }
    };
    std::thread other(ask, 1000);
    ask(0);
    other.join();
}

TEST_F(Service, CarriesAHandlersErrorToTheCaller)
{
    const auto answer = connect()->call(Doubling{-1}, 10s);
    EXPECT_EQ(answer.error().status, UCS_ERR_INVALID_ADDR);
    EXPECT_NE(answer.error().text.find("negative"), std::string::npos);
}

TEST_F(Service, TimeoutLeavesTheLinkUsableAndTheLateReplyIsDropped)
{
    const auto link = connect();
    {
        const auto stopped = loop_->pause();
        EXPECT_EQ(link->call(Doubling{1}, 20ms).error().status, UCS_ERR_TIMED_OUT);
        EXPECT_TRUE(link->is_stalled());
    }
    EXPECT_EQ(link->call(Doubling{5}, 10s)->reply.value, 10);
    EXPECT_FALSE(link->is_stalled());
}

TEST_F(Service, NoticeAndHangUpReachTheLink)
{
    const auto link = connect();
    ASSERT_TRUE(link->call(Doubling{1}, 10s));
    server_->send_notice();
    spin_until([&] { return changes_ == 1; });
    EXPECT_TRUE(lifeline_.is_held());

    doubling_ = {};
    loop_->stop();
    server_.reset();
    spin_until([&] { return changes_ >= 2; });
    EXPECT_FALSE(lifeline_.is_held());
    EXPECT_EQ(link->call(Doubling{1}, 10s).error().status, UCS_ERR_CONNECTION_RESET);
}

TEST_F(Service, RefusesOtherVersionsAndMalformedRequests)
{
    const auto socket = name_.connect(10s);
    const auto status_of = [&](MessageHeader header, ConstBytes body) {
        EXPECT_TRUE(send_message(*socket, header, body));
        pollfd readable{socket->get(), POLLIN, 0};
        ::poll(&readable, 1, -1);
        return (*receive_message(*socket))->header.status;
    };
    const Doubling request{1};
    EXPECT_EQ(status_of({WireVersion{9}, Doubling::topic}, bytes_of(request)), UCS_ERR_UNSUPPORTED);
    EXPECT_EQ(status_of({WireVersion::current, Doubling::topic}, {}), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(status_of({WireVersion::current, Topic{99}}, {}), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(status_of({WireVersion::current, Doubling::topic}, bytes_of(request)), UCS_OK);
}

TEST_F(Service, QueueOfCallersDoesNotHoldUpARequest)
{
    constexpr std::size_t callers = 100;
    const auto socket = name_.connect(10s);
    std::atomic<std::size_t> open_at_request{0};
    doubling_ = server_->serve<Doubling>([&](Doubling, Server::Call&) {
        open_at_request = count_descriptors();
        return Done{};
    });
    const auto ask = [&] {
        open_at_request = 0;
        EXPECT_TRUE(send_message(*socket, {WireVersion::current, Doubling::topic}, bytes_of(1)));
    };
    ask();
    spin_until([&] { return open_at_request != 0; });
    std::vector<Descriptor> queue;
    auto stopped = loop_->pause();
    while (queue.size() < callers) {
        queue.push_back(std::move(*name_.connect(10s)));
    }
    const std::size_t before = count_descriptors();
    ask();
    stopped.unlock();
    spin_until([&] { return open_at_request != 0; });
    EXPECT_LT(open_at_request, before + callers / 2);
    spin_until([&] { return count_descriptors() == before + callers; });
}

TEST(ProcessMemory, ProbeRefusesAPidThatIsAnotherProcessOrUnseen)
{
    ProcessId id{77};
    EXPECT_EQ(ProcessMemory(::getpid(), address_of(&id), ProcessId{77}).probe(), 0);
    EXPECT_EQ(ProcessMemory(::getpid(), address_of(&id), ProcessId{78}).probe(), ESRCH);
    EXPECT_EQ(ProcessMemory(0, address_of(&id), ProcessId{77}).probe(), ESRCH);
}

}  // namespace
}  // namespace zipc::test
