#pragma once

#include "support/completion.h"
#include "support/fixture.h"
#include "support/party.h"
#include "uct/abi.h"

#include <deque>

// One side of a fault scenario, in the same terms through UCT and UCP.

namespace zipc::test {

// UCP's keepalive is turned off.
class Peer {
public:
    explicit Peer(Api api, ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_PEER);
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;
    ~Peer() = default;

    [[nodiscard]] Party& party() { return uct ? static_cast<Party&>(*uct) : *ucp; }

    // How often the error handler has run.
    [[nodiscard]] unsigned failures() const;
    [[nodiscard]] bool has_endpoint() const
    {
        return uct ? uct->ep != nullptr : ucp->ep != nullptr;
    }
    void close_endpoint();

    // From 1.16, UCP has none in peer-failure mode.
    [[nodiscard]] bool has_atomics() const;

    void progress_until(const std::function<bool()>& done);
    void sleep_until(const std::function<bool()>& done);
    void wait(const Wire& wire);
    void meet(const Wire& wire);

    // Both sides send a message of this size and check the other's. Throws if the peer is lost.
    void swap_messages(std::size_t size);

    // Each holds a value for its API.
    std::optional<UctParty> uct;
    std::optional<UcpParty> ucp;

private:
    unsigned uct_failures_ = 0;
    std::deque<Blob> uct_messages_;
};

// A window of each kind. Each holds the pattern of `seed`.
struct WindowSet {
    static constexpr std::size_t size = 2 * MiB;
    static constexpr std::uint64_t seed = 77;

    explicit WindowSet(Peer& peer);
    void offer(const Wire& wire) const;

    std::vector<std::unique_ptr<Party::Window>> windows;
};

enum class Verb { put, get, fetch_and_add, flush };

// A peer's window, for operations that are not waited for.
class RemoteAccess {
public:
    RemoteAccess(Peer& peer, const Offer& offer);

    // One for each window of a WindowSet.
    static std::deque<RemoteAccess> receive_all(Peer& peer, const Wire& wire);

    // The ending runs even if the operation ends with its call.
    void start(Verb verb, Bytes local, std::size_t offset, CountedCompletion& ending);

    // Flushes too.
    [[nodiscard]] ucs_status_t finish(Verb verb, Bytes local, std::size_t offset = 0);
    [[nodiscard]] bool holds_pattern(std::size_t size, std::uint64_t seed);

private:
    ucs_status_t start_through_uct(Verb verb, Bytes local, std::size_t offset,
                                   CountedCompletion& ending);
    ucs_status_t start_through_ucp(Verb verb, Bytes local, std::size_t offset,
                                   CountedCompletion& ending);

    Peer& peer_;
    std::uint64_t address_;
    std::optional<UctRemote> uct_;
    std::optional<UcpRemote> ucp_;
};

// Two connected peers each put, get and add on every kind of window, and swap messages. A wrong
// byte fails the test, and a failed operation throws. Between its steps it calls `interlude`.
void work_both_ways(
    Peer& peer, const Wire& wire, const std::function<void()>& interlude = [] {});

// Passes if the counters show the work of one such call.
testing::AssertionResult shows_the_work(const CounterValues& counters);

// For tests with Api as their parameter.
class ByApi : public ProcessTest, public testing::WithParamInterface<Api> {
public:
    static auto both() { return testing::Values(Api::uct, Api::ucp); }
    static std::string name(const testing::TestParamInfo<Api>& test) { return name_of(test.param); }

protected:
    void SetUp() override
    {
        // Some suites borrow the fixture, and have no parameter.
        const bool has_api =
            testing::UnitTest::GetInstance()->current_test_info()->value_param() != nullptr;
        if (abi::ucp_cannot_fail_gets && has_api && GetParam() == Api::ucp) {
            GTEST_SKIP() << emulated_gets;
        }
    }
};

}  // namespace zipc::test
