#include "support/party.h"

#include "support/completion.h"

#include <cstring>
#include <stdexcept>

namespace zipc::test {
namespace {

template <typename Handle>
struct WindowOf : Party::Window {
    template <typename... Arguments>
    explicit WindowOf(const Arguments&... arguments) : handle(arguments...)
    {
        bytes = handle.bytes();
        offer = handle.offer();
    }

    Handle handle;
};

class RemoteThroughUct : public Party::Remote {
public:
    RemoteThroughUct(const UctParty& party, const Offer& offer)
        : remote_(party.session, party.ep, offer)
    {
    }

    ucs_status_t put(Bytes local, std::size_t offset) override
    {
        return remote_.put(local, offset);
    }
    ucs_status_t get(Bytes local, std::size_t offset) override
    {
        return remote_.get(local, offset);
    }
    ucs_status_t apply(const AtomicCall& call, std::size_t offset, std::uint64_t* result) override
    {
        CountedCompletion done;
        const ucs_status_t status = call.start(remote_, offset, result, &done);
        if (UCS_STATUS_IS_ERR(status)) {
            return status;
        }
        const ucs_status_t flushed = remote_.flush();
        if (status == UCS_INPROGRESS && done.runs != 1) {
            throw std::runtime_error("a flush ended before an atomic operation");
        }
        return done.status == UCS_OK ? flushed : done.status;
    }
    ucs_status_t map_now() override
    {
        std::byte* pointer = nullptr;
        return remote_.pointer(0, &pointer);
    }

private:
    UctRemote remote_;
};

class RemoteThroughUcp : public Party::Remote {
public:
    RemoteThroughUcp(const UcpParty& party, const Offer& offer)
        : session_(party.session),
          ep_(party.ep),
          address_(offer.address),
          remote_(session_, ep_, offer)
    {
    }

    ucs_status_t put(Bytes local, std::size_t offset) override
    {
        return remote_.put(local, offset);
    }
    ucs_status_t get(Bytes local, std::size_t offset) override
    {
        return remote_.get(local, offset);
    }
    ucs_status_t apply(const AtomicCall& call, std::size_t offset, std::uint64_t* result) override
    {
        // In the order of uct_atomic_op_t.
        constexpr std::array operations{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND,  UCP_ATOMIC_OP_OR,
                                        UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP};
        const bool compares = call.operation == UCT_ATOMIC_OP_CSWAP;
        if (compares) {
            std::memcpy(result, &call.value, call.width);
        }
        ucp_request_param_t params{};
        params.op_attr_mask =
            UCP_OP_ATTR_FIELD_DATATYPE | (call.fetches ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0);
        params.datatype = ucp_dt_make_contig(call.width);
        params.reply_buffer = result;
        const ucs_status_t status = session_.finish(ucp_atomic_op_nbx(
            ep_, operations.at(call.operation), compares ? &call.expected : &call.value, 1,
            address_ + offset, remote_.key(), &params));
        const ucp_request_param_t no_params{};
        const ucs_status_t flushed = session_.finish(ucp_ep_flush_nbx(ep_, &no_params));
        return status == UCS_OK ? flushed : status;
    }
    ucs_status_t map_now() override
    {
        std::byte* pointer = nullptr;
        return remote_.pointer(&pointer);
    }

private:
    const UcpSession& session_;
    ucp_ep_h ep_;
    std::uint64_t address_;
    UcpRemote remote_;
};

}  // namespace

std::string name_of(Api api)
{
    return api == Api::uct ? "uct" : "ucp";
}

std::string name_of(WindowKind kind)
{
    return std::array{"allocated", "private", "shared"}.at(static_cast<std::size_t>(kind));
}

std::uint64_t AtomicCall::model(std::byte* word) const
{
    std::uint64_t old = 0;
    std::memcpy(&old, word, width);
    const bool matches = std::memcmp(&old, &expected, width) == 0;
    // In the order of uct_atomic_op_t.
    const std::array outcomes{old + value, old & value, old | value,
                              old ^ value, value,       matches ? value : old};
    std::memcpy(word, &outcomes.at(operation), width);
    return old;
}

ucs_status_t AtomicCall::start(const UctRemote& remote, std::size_t offset, std::uint64_t* result,
                               uct_completion_t* done) const
{
    const std::uint64_t at = remote.address + offset;
    const uct_rkey_t key = remote.key.rkey;
    auto* narrow = reinterpret_cast<std::uint32_t*>(result);
    if (!fetches) {
        return width == 8 ? uct_ep_atomic64_post(remote.ep, operation, value, at, key)
                          : uct_ep_atomic32_post(remote.ep, operation, value, at, key);
    }
    if (operation == UCT_ATOMIC_OP_CSWAP) {
        return width == 8
                   ? uct_ep_atomic_cswap64(remote.ep, expected, value, at, key, result, done)
                   : uct_ep_atomic_cswap32(remote.ep, expected, value, at, key, narrow, done);
    }
    return width == 8 ? uct_ep_atomic64_fetch(remote.ep, operation, value, result, at, key, done)
                      : uct_ep_atomic32_fetch(remote.ep, operation, value, narrow, at, key, done);
}

std::unique_ptr<Party> Party::through(Api api)
{
    if (api == Api::uct) {
        return std::make_unique<UctParty>();
    }
    return std::make_unique<UcpParty>();
}

std::unique_ptr<Party::Window> Party::expose(WindowKind kind, std::size_t size)
{
    if (kind == WindowKind::allocated) {
        return open_window({nullptr, size}, true);
    }
    auto memory = std::make_unique<UserMemory>(
        kind == WindowKind::private_ ? MemorySource::anonymous : MemorySource::memfd, size);
    auto window = expose(memory->bytes());
    window->memory = std::move(memory);
    return window;
}

void Party::spin_for(const Wire& wire)
{
    constexpr unsigned turns_per_look = 4096;
    while (!wire.has_input()) {
        for (unsigned turn = 0; turn < turns_per_look; ++turn) {
            progress();
        }
    }
    wire.wait();
}

std::unique_ptr<Party::Remote> UctParty::reach(const Offer& offer)
{
    return std::make_unique<RemoteThroughUct>(*this, offer);
}

std::unique_ptr<Party::Window> UctParty::open_window(Bytes bytes, bool allocate)
{
    return allocate ? std::make_unique<WindowOf<UctWindow>>(session, Backing::allocated, bytes.size)
                    : std::make_unique<WindowOf<UctWindow>>(session, bytes);
}

UcpParty::UcpParty(std::uint64_t more_features)
    : session(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | more_features,
              UCP_FEATURE_RMA)
{
}

std::unique_ptr<Party::Remote> UcpParty::reach(const Offer& offer)
{
    return std::make_unique<RemoteThroughUcp>(*this, offer);
}

std::unique_ptr<Party::Window> UcpParty::open_window(Bytes bytes, bool allocate)
{
    return std::make_unique<WindowOf<UcpWindow>>(session, bytes, allocate);
}

}  // namespace zipc::test
