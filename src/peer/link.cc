#include "peer/link.h"

#include <thread>

namespace zipc {

Result<std::unique_ptr<Link>> Link::connect(EventLoop& loop, const SocketName& name,
                                            Timeout timeout, EventLoop::Handler on_change)
{
    auto socket = name.connect(timeout);
    if (!socket) {
        return socket.error();
    }
    const auto pid = pid_of_same_user(*socket);
    if (!pid) {
        return pid.error();
    }
    std::unique_ptr<Link> link(new Link(std::move(*socket), *pid));
    // By arrival, so that the hang-up is reported once.
    auto watch = loop.watch(
        link->socket_,
        [self = link.get(), on_change = std::move(on_change)] {
            if (self->read_messages()) {
                on_change();
            }
        },
        EventLoop::Trigger::on_arrival);
    if (!watch) {
        return watch.error();
    }
    link->watch_ = std::move(*watch);
    return link;
}

// A shortage on either side, such as a full socket or too many descriptors in flight, is waited
// out.
Result<Message> Link::exchange(Topic topic, ConstBytes request, const Attachments& files,
                               Timeout timeout)
{
    constexpr std::chrono::microseconds longest_pause{10'000};
    const auto deadline = Clock::now() + timeout;
    for (std::chrono::microseconds pause{100};; pause = std::min(2 * pause, longest_pause)) {
        auto reply = try_exchange(topic, request, files, deadline);
        if (reply) {
            return reply;
        }
        const auto& [status, text] = reply.error();
        if (status == UCS_ERR_NO_RESOURCE && Clock::now() < deadline) {
            std::this_thread::sleep_for(pause);
        } else if (text.empty()) {
            stall_ = status == UCS_ERR_NO_RESOURCE ? Stall::socket_full : stall_.load();
            return silence(timeout);
        } else {
            return Error{status == UCS_ERR_NO_RESOURCE ? UCS_ERR_EXCEEDS_LIMIT : status, text};
        }
    }
}

// The error has no text if the peer is silent.
Result<Message> Link::try_exchange(Topic topic, ConstBytes request, const Attachments& files,
                                   Clock::time_point deadline)
{
    std::unique_lock lock(mutex_);
    const auto slot = awaited_.try_emplace(++last_sequence_).first;
    const Outcome sent =
        send_message(socket_, {WireVersion::current, topic, UCS_OK, slot->first}, request, files);
    // After a hang-up, the reason may still be unread.
    if (sent || sent.error().status == UCS_ERR_CONNECTION_RESET) {
        heard_.wait_until(lock, deadline, [&] { return slot->second.has_value() || !open_; });
    }
    std::optional<Message> reply = std::move(awaited_.extract(slot).mapped());
    if (reply) {
        return checked(std::move(*reply));
    }
    if (refusal_) {
        return *refusal_;
    }
    if (!sent && sent.error().status != UCS_ERR_NO_RESOURCE) {
        return sent.error();
    }
    if (!open_) {
        return failure(UCS_ERR_CONNECTION_RESET, "pid %d has exited or closed UCX", pid_);
    }
    if (!sent) {
        return sent.error();
    }
    stall_ = Stall::no_reply;
    return quiet_failure(UCS_ERR_TIMED_OUT);
}

bool Link::is_stalled() const noexcept
{
    const Stall stall = stall_;
    return stall == Stall::no_reply || (stall == Stall::socket_full && has_unread_output(socket_));
}

Error Link::silence(Timeout timeout) const
{
    return failure(UCS_ERR_TIMED_OUT,
                   "pid %d did not answer within %ld ms; "
                   "resume it if it is stopped, or raise UCX_ZIPC_TIMEOUT",
                   pid_, static_cast<long>(timeout.count()));
}

Result<Message> Link::checked(Message reply) const
{
    if (reply.header.version != WireVersion::current) {
        return version_mismatch("the peer", reply.header.version);
    }
    if (reply.header.status != UCS_OK) {
        const bool known = reply.header.status < 0 && reply.header.status > UCS_ERR_LAST;
        const std::string text(reinterpret_cast<const char*>(reply.body.data()), reply.body.size());
        return failure(known ? static_cast<ucs_status_t>(reply.header.status) : UCS_ERR_IO_ERROR,
                       "pid %d says: %s", pid_, text.c_str());
    }
    if (reply.files_lost) {
        return system_failure("receive a peer's memory", EMFILE);
    }
    return reply;
}

// Returns whether there was a notice or a hang-up.
bool Link::read_messages()
{
    bool changed = false;
    for (;;) {
        auto received = receive_message(socket_);
        if (received && !received->has_value()) {
            return changed;
        }
        const std::lock_guard lock(mutex_);
        stall_ = Stall::none;
        heard_.notify_all();
        if (!received) {
            open_ = false;
            return true;
        }
        const MessageHeader header = (*received)->header;
        if (header.topic == Topic::notice) {
            changed = true;
        } else if (header.topic == Topic::refusal) {
            if (const auto reason = checked(std::move(**received)); !reason) {
                refusal_ = reason.error();
            }
        } else if (const auto slot = awaited_.find(header.sequence); slot != awaited_.end()) {
            slot->second = std::move(*received);
        }
    }
}

}  // namespace zipc
