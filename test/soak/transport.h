#pragma once

#include "shared_state.h"
#include "support/uct_session.h"

// What the soak needs of UCT and of UCP.

namespace zipc::soak {

using test::Blob;
using test::Offer;

// Memory that UCX has allocated or registered.
class Region {
public:
    virtual ~Region() = default;
    [[nodiscard]] virtual Bytes bytes() const = 0;
    [[nodiscard]] virtual void* handle() const = 0;
    [[nodiscard]] virtual Offer offer() const = 0;
};

template <typename Window>
class RegionOf : public Region {
public:
    template <typename... Arguments>
    explicit RegionOf(const Arguments&... arguments) : window_(arguments...)
    {
    }
    [[nodiscard]] Bytes bytes() const override { return window_.bytes(); }
    [[nodiscard]] void* handle() const override { return window_.handle(); }
    [[nodiscard]] Offer offer() const override { return window_.offer(); }

private:
    Window window_;
};

struct Operation {
    enum class Kind { put, get, atomic, message, fence, flush };

    // What UCT keeps while the operation is under way or queued.
    struct Completion : uct_completion_t {
        Operation* operation;
    };
    struct Request : uct_pending_req_t {
        Operation* operation;
        class Endpoint* channel;
    };

    Kind kind = Kind::flush;
    Memory window = Memory::allocated;
    std::size_t offset = 0;
    Bytes local;  // A message starts with its label. An atomic has its result here, if it fetches.
    const Region* region = nullptr;  // The one that `local` lies in, if any.
    std::uint64_t style = 0;         // Random, for the choice among equivalent calls.

    uct_atomic_op_t atomic = UCT_ATOMIC_OP_ADD;
    std::size_t width = 0;
    std::uint64_t operand = 0;
    std::uint64_t compared = 0;

    // Runs as soon as UCX says that the operation has ended, by whatever means.
    std::function<void(ucs_status_t)> end;

    Completion completion{};
    Request request{};
};

// An endpoint. Destroying it ends the operations that are under way.
class Endpoint {
public:
    virtual ~Endpoint() = default;

    // Replaces the key to that window. False if UCX refuses it.
    [[nodiscard]] virtual bool unpack(Memory window, const Offer& offer) = 0;
    virtual void post(Operation& operation) = 0;
};

// Hears of messages: of their arrival in the order sent, and then of their bytes or their loss.
class Reader {
public:
    virtual ~Reader() = default;
    virtual void on_arrival(MessageHeader label, std::size_t size) = 0;
    virtual void on_contents(MessageHeader label, Bytes contents, ucs_status_t status) = 0;
};

// A worker of UCX.
class Transport {
public:
    virtual ~Transport() = default;

    // Whether operations on the same bytes take effect in the order posted, with no fence.
    [[nodiscard]] virtual bool keeps_order() const = 0;
    [[nodiscard]] virtual bool has_atomics() const = 0;
    [[nodiscard]] virtual std::size_t longest_message() const = 0;

    [[nodiscard]] virtual std::unique_ptr<Region> allocate(std::size_t size) = 0;
    [[nodiscard]] virtual std::unique_ptr<Region> expose(Bytes bytes) = 0;

    [[nodiscard]] virtual Blob address() const = 0;

    // Null if UCX refuses. `on_loss` is the error handler.
    [[nodiscard]] virtual std::unique_ptr<Endpoint> connect(const Blob& address,
                                                            std::function<void()> on_loss) = 0;

    // False if nothing happened.
    virtual bool progress() = 0;

    // False if there is something to do before waiting on the descriptor.
    [[nodiscard]] virtual bool arm() = 0;
    [[nodiscard]] virtual int descriptor() const = 0;
};

std::unique_ptr<Transport> open_uct_transport(Reader& reader);
std::unique_ptr<Transport> open_ucp_transport(Reader& reader);

}  // namespace zipc::soak
