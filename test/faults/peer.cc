#include "faults/peer.h"

#include "uct/abi.h"

#include <poll.h>

namespace zipc::test {
namespace {

constexpr std::array<std::size_t, 3> work_sizes{8, 5000, 600 * KiB + 3};

void end(CountedCompletion& ending, ucs_status_t status)
{
    ending.status = status;
    --ending.count;
    ending.func(&ending);
}

ucp_request_param_t reporting_to(CountedCompletion& ending)
{
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = &ending;
    params.cb.send = [](void* request, ucs_status_t status, void* self) {
        end(*static_cast<CountedCompletion*>(self), status);
        ucp_request_free(request);
    };
    return params;
}

void work_on(RemoteAccess& remote, const std::function<void()>& interlude)
{
    Blob whole(WindowSet::size);
    must(remote.finish(Verb::get, all_of(whole)));
    EXPECT_TRUE(holds(all_of(whole), WindowSet::seed));
    interlude();
    for (const std::size_t size : work_sizes) {
        Blob local = pattern(size, size);
        must(remote.finish(Verb::put, all_of(local)));
        local.assign(size, {});
        must(remote.finish(Verb::get, all_of(local)));
        EXPECT_TRUE(holds(all_of(local), size));
    }
}

void add_to(RemoteAccess& remote)
{
    std::array<std::uint64_t, 2> sums{};
    for (std::uint64_t& sum : sums) {
        must(remote.finish(Verb::fetch_and_add, {reinterpret_cast<std::byte*>(&sum), 8}, MiB));
    }
    EXPECT_EQ(std::memcmp(sums.data(), &pattern(MiB + 8, WindowSet::seed)[MiB], 8), 0);
    EXPECT_EQ(sums[1], sums[0] + 1);
}

}  // namespace

Peer::Peer(Api api, ucp_err_handling_mode_t mode)
{
    if (api == Api::ucp) {
        set_variable("UCX_KEEPALIVE_INTERVAL", "100000s");
        ucp.emplace(UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP);
        ucp->session.error_mode = mode;
        return;
    }
    uct.emplace();
    uct->session.on_failure = [this](uct_ep_h, ucs_status_t status) {
        EXPECT_EQ(status, UCS_ERR_CONNECTION_RESET);
        ++uct_failures_;
    };
    uct->session.on_message = [this](Bytes message) {
        uct_messages_.emplace_back(message.begin(), message.end());
    };
}

unsigned Peer::failures() const
{
    return uct ? uct_failures_ : ucp->session.failed_endpoints;
}

bool Peer::has_atomics() const
{
    return uct || !ZIPC_SINCE(16) || ucp->session.error_mode == UCP_ERR_HANDLING_MODE_NONE;
}

void Peer::close_endpoint()
{
    if (uct) {
        uct->session.disconnect(std::exchange(uct->ep, nullptr));
        return;
    }
    ucp->session.close_by_force(std::exchange(ucp->ep, nullptr));
}

void Peer::progress_until(const std::function<bool()>& done)
{
    spin_until([&] { return party().progress(), done(); });
}

void Peer::sleep_until(const std::function<bool()>& done)
{
    if (uct) {
        return uct->session.sleep_until(done);
    }
    ucp_worker_h worker = ucp->session.worker;
    pollfd readable{-1, POLLIN, 0};
    must(ucp_worker_get_efd(worker, &readable.fd));
    while (ucp_worker_progress(worker) != 0 || !done()) {
        if (!done() && ucp_worker_arm(worker) == UCS_OK && ::poll(&readable, 1, 30'000) == 0) {
            throw std::runtime_error("slept through an event");
        }
    }
}

void Peer::wait(const Wire& wire)
{
    progress_until([&] { return wire.has_input(); });
    wire.wait();
}

void Peer::meet(const Wire& wire)
{
    wire.signal();
    wait(wire);
}

void Peer::swap_messages(std::size_t size)
{
    size = uct ? std::min(size, uct->session.attributes.cap.am.max_bcopy) : size;
    Blob sent = pattern(size, size);
    Blob received(size);
    if (uct) {
        uct->session.retry([&] { return send_message(uct->ep, all_of(sent), Layout::bcopy); });
        progress_until([&] { return !uct_messages_.empty() || failures() != 0; });
        must(uct_messages_.empty() ? UCS_ERR_CONNECTION_RESET : UCS_OK);
        received = std::move(uct_messages_.front());
        uct_messages_.pop_front();
    } else {
        const UcpSession& session = ucp->session;
        const ucp_request_param_t plain{};
        auto* receipt = ucp_tag_recv_nbx(session.worker, received.data(), size, 0, 0, &plain);
        const ucs_status_t sending =
            session.finish(ucp_tag_send_nbx(ucp->ep, sent.data(), size, 0, &plain));
        if (UCS_PTR_IS_PTR(receipt)) {
            progress_until([&] { return ucp_request_is_completed(receipt) || failures() != 0; });
            ucp_request_cancel(session.worker, receipt);
        }
        must(session.finish(receipt));
        must(sending);
    }
    EXPECT_TRUE(received == sent);
}

WindowSet::WindowSet(Peer& peer)
{
    for (const WindowKind kind : all_window_kinds) {
        fill(windows.emplace_back(peer.party().expose(kind, size))->bytes, seed);
    }
}

void WindowSet::offer(const Wire& wire) const
{
    for (const auto& window : windows) {
        window->offer.send(wire);
    }
}

RemoteAccess::RemoteAccess(Peer& peer, const Offer& offer) : peer_(peer), address_(offer.address)
{
    if (peer.uct) {
        uct_.emplace(peer.uct->session, peer.uct->ep, offer);
    } else {
        ucp_.emplace(peer.ucp->session, peer.ucp->ep, offer);
    }
}

std::deque<RemoteAccess> RemoteAccess::receive_all(Peer& peer, const Wire& wire)
{
    std::deque<RemoteAccess> all;
    while (all.size() < all_window_kinds.size()) {
        all.emplace_back(peer, Offer::receive(wire));
    }
    return all;
}

void RemoteAccess::start(Verb verb, Bytes local, std::size_t offset, CountedCompletion& ending)
{
    ucs_status_t status = UCS_OK;
    spin_until([&] {
        status = uct_ ? start_through_uct(verb, local, offset, ending)
                      : start_through_ucp(verb, local, offset, ending);
        return status != UCS_ERR_NO_RESOURCE || (peer_.party().progress(), false);
    });
    if (status != UCS_INPROGRESS) {
        end(ending, status);
    }
}

ucs_status_t RemoteAccess::finish(Verb verb, Bytes local, std::size_t offset)
{
    CountedCompletion operation;
    CountedCompletion flush;
    start(verb, local, offset, operation);
    start(Verb::flush, {}, 0, flush);
    peer_.progress_until([&] { return operation.runs != 0 && flush.runs != 0; });
    return operation.status != UCS_OK ? operation.status : flush.status;
}

bool RemoteAccess::holds_pattern(std::size_t size, std::uint64_t seed)
{
    Blob local(size);
    return finish(Verb::get, all_of(local)) == UCS_OK && holds(all_of(local), seed);
}

ucs_status_t RemoteAccess::start_through_uct(Verb verb, Bytes local, std::size_t offset,
                                             CountedCompletion& ending)
{
    switch (verb) {
    case Verb::put:
        return uct_->start_put(local, offset, Layout::zcopy, &ending);
    case Verb::get:
        return uct_->start_get(local, offset, Layout::zcopy, &ending);
    case Verb::fetch_and_add:
        return AtomicCall{UCT_ATOMIC_OP_ADD, 8, true, 1}.start(
            *uct_, offset, reinterpret_cast<std::uint64_t*>(local.data), &ending);
    default:
        return uct_ep_flush(uct_->ep, 0, &ending);
    }
}

ucs_status_t RemoteAccess::start_through_ucp(Verb verb, Bytes local, std::size_t offset,
                                             CountedCompletion& ending)
{
    static constexpr std::uint64_t one = 1;
    ucp_ep_h ep = peer_.ucp->ep;
    const std::uint64_t at = address_ + offset;
    ucp_request_param_t params = reporting_to(ending);
    ucs_status_ptr_t request = nullptr;
    switch (verb) {
    case Verb::put:
        request = ucp_put_nbx(ep, local.data, local.size, at, ucp_->key(), &params);
        break;
    case Verb::get:
        request = ucp_get_nbx(ep, local.data, local.size, at, ucp_->key(), &params);
        break;
    case Verb::fetch_and_add:
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        params.datatype = ucp_dt_make_contig(sizeof(one));
        params.reply_buffer = local.data;
        request = ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, &one, 1, at, ucp_->key(), &params);
        break;
    default:
        request = ucp_ep_flush_nbx(ep, &params);
    }
    return UCS_PTR_IS_PTR(request) ? UCS_INPROGRESS : UCS_PTR_STATUS(request);
}

void work_both_ways(Peer& peer, const Wire& wire, const std::function<void()>& interlude)
{
    const WindowSet windows(peer);
    windows.offer(wire);
    for (RemoteAccess& remote : RemoteAccess::receive_all(peer, wire)) {
        work_on(remote, interlude);
        if (peer.has_atomics()) {
            add_to(remote);
        }
    }
    for (const std::size_t size : work_sizes) {
        peer.swap_messages(size);
    }
    peer.meet(wire);
    for (const auto& window : windows.windows) {
        EXPECT_TRUE(holds(window->bytes.slice(0, work_sizes.back()), work_sizes.back()));
    }
}

testing::AssertionResult shows_the_work(const CounterValues& counters)
{
    const std::size_t windows = all_window_kinds.size();
    if (counters.at("get_bytes") >= windows * (WindowSet::size + work_sizes.back()) &&
        counters.at("put_bytes") >= windows * work_sizes.back() &&
        counters.at("am_bytes") >= work_sizes[1]) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << testing::PrintToString(counters);
}

}  // namespace zipc::test
