#pragma once

#include "host/am/am_receiver.h"
#include "host/target/copy_assist.h"
#include "host/target/request_executor.h"

namespace zipc::host {

// The target's end of a connection. It outlives its interface, as windows do.
class InboundConnection {
public:
    // A block's pages stay in the segment unless they are freed. A file of its own frees itself.
    enum class Storage { block, file };

    InboundConnection(Mapping memory, Storage storage, const Initiator& initiator, pid_t pid,
                      Doorbell::Index doorbell) noexcept
        : receiver(memory.as<ConnectionLayout>().messages, ConnectionLayout::bulk_area_of(memory)),
          executor(memory.as<ConnectionLayout>().requests, ConnectionLayout::wide_area_of(memory),
                   {pid, initiator.identity_page, initiator.address.process}),
          assist(memory.as<ConnectionLayout>().shared_copy, initiator.address),
          memory_(std::move(memory)),
          storage_(storage),
          initiator_(initiator.address),
          doorbell_(doorbell)
    {
    }
    InboundConnection(const InboundConnection&) = delete;
    InboundConnection& operator=(const InboundConnection&) = delete;

    ~InboundConnection()
    {
        control().receiver_closed = true;
        control().executor_closed = true;
        if (storage_ == Storage::block && initiator_has_left) {
            discard_shared_pages({memory_.data(), memory_.size()});
        }
    }

    [[nodiscard]] ConnectionControl& control() const noexcept
    {
        return memory_.as<ConnectionLayout>().control;
    }
    [[nodiscard]] const IfaceAddress& initiator() const noexcept { return initiator_; }
    [[nodiscard]] Doorbell::Index doorbell() const noexcept { return doorbell_; }

    // Any thread may ask.
    [[nodiscard]] bool has_message() const noexcept { return is_heard && receiver.has_message(); }
    [[nodiscard]] bool has_request() const noexcept
    {
        return control().has_rma && executor.has_request();
    }

    // Only the worker may ask.
    [[nodiscard]] bool has_rma_work() const noexcept
    {
        return polling.has_rma && (executor.has_request() || assist.has_offer());
    }

    void stop_receiving() noexcept
    {
        is_heard = false;
        control().receiver_closed = true;
    }

    AmReceiver receiver;

    // The worker's own; see Poller.
    struct Polling {
        enum class State : std::uint8_t { inactive, transient, resident };

        State state = State::inactive;
        bool has_rma = false;
        bool messages_are_marked = false;
        bool requests_are_marked = false;
        bool has_had_work = false;  // Since the last review.
        Clock::time_point last_work;
        Clock::time_point last_unmarked;
    } polling;

    RequestExecutor executor;
    CopyAssist assist;

    std::atomic<bool> is_heard{true};

    // The service thread writes these.
    std::atomic<bool> initiator_has_left{false};
    std::shared_ptr<Peer> peer;  // Null until its table has been opened, which may be never.

private:
    const Mapping memory_;
    const Storage storage_;
    const IfaceAddress initiator_;
    const Doorbell::Index doorbell_;
};

}  // namespace zipc::host
