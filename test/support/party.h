#pragma once

#include "support/ucp_session.h"
#include "support/user_memory.h"

// One-sided operations in the same terms through UCT and UCP, so that one test serves for both.

namespace zipc::test {

enum class Api { uct, ucp };
enum class WindowKind { allocated, private_, user_shared };
inline constexpr std::array all_window_kinds{WindowKind::allocated, WindowKind::private_,
                                             WindowKind::user_shared};

// For the names of tests.
std::string name_of(Api api);
std::string name_of(WindowKind kind);

struct AtomicCall {
    // Does to the word what the operation should, and gives the old value.
    std::uint64_t model(std::byte* word) const;

    // Gives what UCT does. Only `width` bytes of the result may be written.
    ucs_status_t start(const UctRemote& remote, std::size_t offset, std::uint64_t* result,
                       uct_completion_t* done) const;

    uct_atomic_op_t operation;
    std::size_t width;
    bool fetches;
    std::uint64_t value;
    std::uint64_t expected = 0;  // For compare-and-swap.
};

class Party {
public:
    struct Window {
        virtual ~Window() = default;

        Bytes bytes;
        Offer offer{};
        std::unique_ptr<UserMemory> memory;  // If expose() had to map some.
    };

    // Each call waits until its operation has taken effect.
    struct Remote {
        virtual ~Remote() = default;
        virtual ucs_status_t put(Bytes local, std::size_t offset) = 0;
        virtual ucs_status_t get(Bytes local, std::size_t offset) = 0;
        virtual ucs_status_t apply(const AtomicCall& call, std::size_t offset,
                                   std::uint64_t* result) = 0;
        virtual ucs_status_t map_now() = 0;
    };

    // A UCP party has RMA and atomics, and no other feature.
    static std::unique_ptr<Party> through(Api api);
    virtual ~Party() = default;

    // Swaps addresses and connects; the peer does the same. reach() uses the latest endpoint.
    virtual void pair_up(const Wire& wire) = 0;
    virtual std::unique_ptr<Remote> reach(const Offer& offer) = 0;
    virtual void progress() = 0;

    std::unique_ptr<Window> expose(Bytes bytes) { return open_window(bytes, false); }
    std::unique_ptr<Window> expose(WindowKind kind, std::size_t size);

    // Like Wire::wait(), but spins in progress, with too few system calls to seem asleep.
    void spin_for(const Wire& wire);

private:
    virtual std::unique_ptr<Window> open_window(Bytes bytes, bool allocate) = 0;
};

class UctParty : public Party {
public:
    UctParty()
    {
        session.on_failure = [](uct_ep_h, ucs_status_t) {};
    }

    void pair_up(const Wire& wire) override { ep = session.pair_up(wire); }
    std::unique_ptr<Remote> reach(const Offer& offer) override;
    void progress() override { uct_worker_progress(session.worker); }

    UctSession session;
    uct_ep_h ep = nullptr;

private:
    std::unique_ptr<Window> open_window(Bytes bytes, bool allocate) override;
};

class UcpParty : public Party {
public:
    explicit UcpParty(std::uint64_t more_features = 0);

    void pair_up(const Wire& wire) override { ep = session.pair_up(wire); }
    std::unique_ptr<Remote> reach(const Offer& offer) override;
    void progress() override { ucp_worker_progress(session.worker); }

    UcpSession session;
    ucp_ep_h ep = nullptr;

private:
    std::unique_ptr<Window> open_window(Bytes bytes, bool allocate) override;
};

}  // namespace zipc::test
