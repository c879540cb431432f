// The steps that send messages.

#include "differential/process.h"
#include "support/observe.h"
#include "support/pattern.h"

namespace zipc::test::differential {
namespace {

constexpr unsigned active_id = 3;
constexpr ucp_tag_t whole_tag = ~ucp_tag_t{0};

// Two pieces, as MPI makes of a datatype with a gap.
ucp_request_param_t scatter(Bytes bytes, std::array<ucp_dt_iov_t, 2>& pieces)
{
    const std::size_t first = bytes.size / 3;
    pieces = {{{bytes.data, first}, {bytes.data + first, bytes.size - first}}};
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
    params.datatype = ucp_dt_make_iov();
    return params;
}

// The bytes on each side of a receive's buffer, as far as the region has any.
std::uint64_t digest_around(Bytes buffer, Bytes region)
{
    const std::size_t before = std::min<std::size_t>(page, buffer.data - region.data);
    const std::size_t after = std::min<std::size_t>(page, region.end() - buffer.end());
    return mix(digest_of({buffer.data - before, before}), digest_of({buffer.end(), after}));
}

bool has_ended(ucs_status_ptr_t request)
{
    return !UCS_PTR_IS_PTR(request) || ucp_request_check_status(request) != UCS_INPROGRESS;
}

}  // namespace

ucs_status_ptr_t Process::send(const Message& step, Bytes from, ucp_mem_h handle)
{
    ucp_ep_h ep = endpoints_.at(step.to.rank);
    const ucp_request_param_t params = with_handle(handle);
    switch (step.api) {
    case Message::Api::synchronous_tag:
        return ucp_tag_send_sync_nbx(ep, from.data, from.size, seed_, &params);
    case Message::Api::scattered_tag: {
        const ucp_request_param_t in_pieces = scatter(from, scattered_);
        return ucp_tag_send_nbx(ep, scattered_.data(), scattered_.size(), seed_, &in_pieces);
    }
    case Message::Api::active:
        return ucp_am_send_nbx(ep, active_id, nullptr, 0, from.data, from.size, &params);
    default:
        return ucp_tag_send_nbx(ep, from.data, from.size, seed_, &params);
    }
}

// An active message gets its request only once it has arrived.
ucs_status_ptr_t Process::receive(const Message& step, Bytes to, ucp_mem_h handle)
{
    if (step.api == Message::Api::scattered_tag && step.is_unexpected) {
        const ucp_request_param_t in_pieces = scatter(to, scattered_);
        return ucp_tag_recv_nbx(session_.worker, scattered_.data(), scattered_.size(), seed_,
                                whole_tag, &in_pieces);
    }
    if (step.api != Message::Api::active) {
        const ucp_request_param_t params = with_handle(handle);
        return ucp_tag_recv_nbx(session_.worker, to.data, to.size, seed_, whole_tag, &params);
    }
    arrival_ = {to, std::nullopt};
    ucp_am_handler_param_t handler{};
    handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                         UCP_AM_HANDLER_PARAM_FIELD_ARG;
    handler.id = active_id;
    handler.arg = this;
    handler.cb = [](void* self, const void*, std::size_t, void* data, std::size_t length,
                    const ucp_am_recv_param_t* facts) {
        Process& process = *static_cast<Process*>(self);
        const Bytes buffer = process.arrival_.to;
        const ucp_request_param_t plain{};
        if (length != buffer.size) {
            process.arrival_.request = UCS_STATUS_PTR(UCS_ERR_MESSAGE_TRUNCATED);
        } else if ((facts->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
            process.arrival_.request =
                ucp_am_recv_data_nbx(process.session_.worker, data, buffer.data, length, &plain);
            return UCS_INPROGRESS;
        } else {
            std::copy_n(static_cast<const std::byte*>(data), length, buffer.data);
            process.arrival_.request = UCS_STATUS_PTR(UCS_OK);
        }
        return UCS_OK;
    };
    must(ucp_worker_set_am_recv_handler(session_.worker, &handler));
    return nullptr;
}

void Process::perform(const Message& step)
{
    const bool sends = rank_ == step.from.rank;
    const bool receives = rank_ == step.to.rank;
    const bool is_active = step.api == Message::Api::active;
    const Place own = sends ? step.from : step.to;
    const Bytes buffer = bytes(own, step.length);
    std::optional<UcpWindow> registration;
    if ((sends || receives) && step.has_handles && step.length != 0) {
        registration.emplace(session_, buffer);
    }
    ucp_mem_h handle = registration ? registration->handle() : nullptr;
    for (unsigned round = 0; round < step.repeats; ++round) {
        ++seed_;
        const std::uint64_t surroundings = digest_around(buffer, region(own).bytes());
        ucs_status_ptr_t request = nullptr;
        for (const bool is_senders_turn :
             {step.is_unexpected && !is_active, !step.is_unexpected || is_active}) {
            if (sends && is_senders_turn) {
                fill(buffer, seed_);
                request = send(step, buffer, handle);
            } else if (receives && !is_senders_turn) {
                request = receive(step, buffer, handle);
            }
            barrier();
        }
        if (receives && is_active) {
            progress_until([this] { return arrival_.request.has_value(); });
            request = *arrival_.request;
        }
        must(finish(request));
        if (receives) {
            require(holds(buffer, seed_), "the message has the bytes that were sent");
            require(digest_around(buffer, region(own).bytes()) == surroundings,
                    "the bytes around the message are unchanged");
            note(buffer);
        }
    }
}

void Process::perform(const CancelledReceive& step)
{
    const Message message{step.from, step.to, step.length, Message::Api::tag, false, false, 1};
    ++seed_;
    if (rank_ == step.from.rank) {
        fill(bytes(step.from, step.length), seed_);
    }
    barrier();
    if (rank_ == step.from.rank) {
        must(finish(send(message, bytes(step.from, step.length), nullptr)));
    } else if (rank_ == step.to.rank) {
        const Bytes buffer = bytes(step.to, step.length);
        ucs_status_ptr_t request = receive(message, buffer, nullptr);
        unsigned polls = 0;
        progress_until([&] { return ++polls > step.polls_before_cancelling; });
        if (UCS_PTR_IS_PTR(request)) {
            ucp_request_cancel(session_.worker, request);
        }
        const ucs_status_t status = finish(request);
        must(status == UCS_ERR_CANCELED ? finish(receive(message, buffer, nullptr)) : status);
        require(holds(buffer, seed_), "one of the two receives has the message");
        note(buffer);
    }
}

// On a context of its own, since UCP may never end the other side's request.
void Process::perform(const ForcedClose& step)
{
    const bool takes_part = rank_ == step.sender || rank_ == step.receiver;
    std::optional<UcpSession> session;
    ++seed_;
    if (takes_part) {
        session.emplace().error_mode = UCP_ERR_HANDLING_MODE_PEER;
        state_.addresses.at(rank_).write(session->address());
        state_.has_closed = false;
    }
    barrier();
    if (!takes_part) {
        constexpr int barriers_meanwhile = 4;
        for (int passed = 0; passed < barriers_meanwhile; ++passed) {
            barrier();
        }
        return;
    }
    const Rank peer = rank_ == step.sender ? step.receiver : step.sender;
    other_worker_ = session->worker;
    close_during_message(step, *session, session->connect(state_.addresses.at(peer).blob()));
    other_worker_ = nullptr;
}

void Process::close_during_message(const ForcedClose& step, const UcpSession& session, ucp_ep_h ep)
{
    const bool sends = rank_ == step.sender;
    const Region region(session, step.kind, step.length);
    const Bytes buffer = region.bytes();
    std::optional<UcpWindow> registration;
    const ucp_request_param_t params =
        with_handle(step.has_handles ? registration.emplace(session, buffer).handle() : nullptr);
    const auto start = [&](Bytes bytes, const ucp_request_param_t& how) {
        return sends ? ucp_tag_send_nbx(ep, bytes.data, bytes.size, 0, &how)
                     : ucp_tag_recv_nbx(session.worker, bytes.data, bytes.size, 0, 0, &how);
    };
    fill(buffer, sends ? seed_ : 0);
    barrier();
    must(finish(start(buffer.slice(0, 1), {})));  // The endpoints are wired up after this.
    barrier();
    ucs_status_ptr_t request = start(buffer, params);

    const std::uint64_t reused = ~seed_;
    const bool closes = sends == step.sender_closes;
    if (closes) {
        const auto due = std::chrono::steady_clock::now() + step.delay;
        progress_until([&] { return std::chrono::steady_clock::now() >= due; });
        session.close_by_force(ep);
    } else {
        progress_until([&] { return state_.has_closed.load(); });
    }
    // A send must end. A receive need not, if its endpoint is not known to it yet.
    const auto patience = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
    progress_until([&] {
        return has_ended(request) ||
               (!(closes && sends) && std::chrono::steady_clock::now() > patience);
    });
    const bool is_over = has_ended(request);
    if (is_over && session.finish(request) == UCS_OK && !sends) {
        require(holds(buffer, seed_), "a receive that succeeds has the bytes that were sent");
    }
    if (is_over) {
        // From the end, to meet a reader that started at the beginning.
        for (std::size_t end = buffer.size; end != 0; end -= MiB) {
            fill(buffer.slice(end - MiB, MiB), reused);
        }
    }
    state_.has_closed = true;
    barrier();
    if (!closes) {
        session.close_by_force(ep);
    }
    barrier();
    for (std::size_t end = buffer.size; is_over && end != 0; end -= MiB) {
        require(holds(buffer.slice(end - MiB, MiB), reused),
                "nothing is written to a buffer after its request has ended");
    }
    if (!is_over) {
        require(sends || !has_ended(request) || ucp_request_check_status(request) != UCS_OK ||
                    holds(buffer, seed_),
                "a receive that succeeds late has the bytes that were sent");
        ucp_request_cancel(session.worker, request);
        ucp_request_free(request);
    }
}

}  // namespace zipc::test::differential
