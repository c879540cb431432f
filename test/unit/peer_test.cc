#include "peer/process_memory.h"
#include "peer/rpc_client.h"
#include "peer/rpc_server.h"
#include "peer/wakeup.h"
#include "support/fixture.h"

#include <poll.h>
#include <sys/socket.h>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;

struct Doubling {
    static constexpr Opcode opcode = Opcode::host_memory;
    struct Reply {
        static constexpr std::size_t file_count = 0;
        int value;
    };
    int value;
};

class Service : public testing::Test {
protected:
    void TearDown() override { loop_->stop(); }

    LivenessLock liveness_{};
    const SocketName name_ = *SocketName::of(ProcessId{mix(1, ::getpid())}, "");
    RpcClient::Ticks ticks_{0};
    RpcClient client_{ProcessId{7}, name_, ::getpid(), ticks_};
    std::unique_ptr<EventLoop> loop_ = std::move(*EventLoop::start(liveness_));
    std::unique_ptr<RpcServer> server_ = std::move(*RpcServer::start(*loop_, name_));
    Subscription doubling_ =
        server_->serve<Doubling>([](Doubling request, RpcServer::Call& call) -> Outcome {
            if (request.value < 0 || call.caller() != ProcessId{7}) {
                return failure(UCS_ERR_INVALID_ADDR, "negative");
            }
            return call.answer(Doubling::Reply{2 * request.value});
        });
};

TEST_F(Service, GivesEachThreadItsOwnReplyAndKeepsNoDescriptor)
{
    const std::size_t before = count_descriptors();
    const auto ask = [&](int first) {
        for (int value = first; value < first + 200; ++value) {
            ASSERT_EQ(client_.call(Doubling{value}, 10s)->reply.value, 2 * value);
        }
    };
    std::thread other(ask, 1000);
    ask(0);
    other.join();
    spin_until([&] { return count_descriptors() == before; });
}

TEST_F(Service, CarriesAHandlersErrorToTheCaller)
{
    const auto answer = client_.call(Doubling{-1}, 10s);
    EXPECT_EQ(answer.error().status, UCS_ERR_INVALID_ADDR);
    EXPECT_NE(answer.error().text.find("negative"), std::string::npos);
}

TEST_F(Service, TimeoutLeavesTheClientUsableAndTheLateReplyIsDropped)
{
    {
        const auto stopped = loop_->pause();
        EXPECT_EQ(client_.call(Doubling{1}, 20ms).error().status, UCS_ERR_TIMED_OUT);
        EXPECT_TRUE(client_.is_stalled());
    }
    ++ticks_;
    EXPECT_FALSE(client_.is_stalled());
    EXPECT_EQ(client_.call(Doubling{5}, 10s)->reply.value, 10);
}

TEST_F(Service, EndShowsInTheLivenessLockAndInTheNextCall)
{
    EXPECT_TRUE(liveness_.is_held());
    doubling_ = {};
    loop_->stop();
    server_.reset();
    EXPECT_FALSE(liveness_.is_held());
    EXPECT_EQ(client_.call(Doubling{1}, 10s).error().status, UCS_ERR_CONNECTION_RESET);
}

TEST_F(Service, RefusesOtherVersionsAndMalformedRequests)
{
    const auto status_of = [&](WireVersion version, Opcode opcode, ConstBytes body) {
        const auto socket = name_.connect(10s);
        EXPECT_TRUE(send_message(*socket, {version, opcode, UCS_OK, 0, ProcessId{7}}, body));
        pollfd readable{socket->get(), POLLIN, 0};
        ::poll(&readable, 1, -1);
        return (*receive_message(*socket))->header.status;
    };
    const Doubling request{1};
    constexpr WireVersion current = WireVersion::current;
    EXPECT_EQ(status_of(WireVersion{4}, Doubling::opcode, bytes_of(request)), UCS_ERR_UNSUPPORTED);
    EXPECT_EQ(status_of(current, Doubling::opcode, {}), UCS_ERR_INVALID_PARAM);
    EXPECT_EQ(status_of(current, Opcode{99}, {}), UCS_ERR_UNREACHABLE);
    EXPECT_EQ(status_of(current, Doubling::opcode, bytes_of(request)), UCS_OK);
}

TEST_F(Service, SilentCallersTakeFewDescriptorsAndHoldUpNoRequest)
{
    constexpr std::size_t callers = 100;
    const std::size_t before = count_descriptors();
    std::vector<Descriptor> silent;
    while (silent.size() < callers) {
        silent.push_back(std::move(*name_.connect(10s)));
    }
    EXPECT_EQ(client_.call(Doubling{1}, 10s)->reply.value, 2);
    EXPECT_LE(count_descriptors(), before + callers + RpcServer::max_waiting + 1);
}

// Unread datagrams count against their sender's buffer, which holds about 280.
TEST(Wakeups, ThatStoppedPeersLeaveUnreadKeepNoneFromAnother)
{
    const SocketName any = *SocketName::of(ProcessId{1}, "");
    const auto name_of = [&](std::uint64_t number) {
        return any.for_waking(ProcessId{mix(2, ::getpid())}, IfaceId{number});
    };
    const WakeupSender sender = std::move(*WakeupSender::open());
    std::vector<WakeupReceiver> stopped;
    for (std::uint64_t number = 1; number <= 100; ++number) {
        stopped.push_back(std::move(*WakeupReceiver::open(name_of(number))));
        for (int count = 0; count < 10; ++count) {
            ASSERT_TRUE(sender.wake(name_of(number), Wakeup::work));
        }
    }
    EXPECT_FALSE(sender.is_bound(name_of(0)));
    const WakeupReceiver awake = std::move(*WakeupReceiver::open(name_of(0)));
    EXPECT_TRUE(sender.is_bound(name_of(0)));
    sender.wake(name_of(0), Wakeup::revocation);
    EXPECT_TRUE(awake.drain());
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
