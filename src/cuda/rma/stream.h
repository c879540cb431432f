#pragma once

#include "base/alarm.h"
#include "cuda/runtime/runtime.h"

#include <deque>

namespace zipc::cuda {

// A point in a stream's work. Marks count up and wrap.
enum class StreamMark : std::uint32_t {};

// A CUDA stream that reports its progress by writing marks to host memory, so that polling it
// calls no driver function. It holds the mappings that its copies use until they have drained.
class Stream {
public:
    enum class State { running, done, failed };

    // The context must be current.
    static Result<std::shared_ptr<Stream>> make(Runtime& runtime, std::shared_ptr<Context> context);

    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    [[nodiscard]] CUstream handle() const noexcept { return handle_; }
    [[nodiscard]] Context& context() const noexcept { return *context_; }

    // Marks the end of the work queued so far, and takes over the leases that it needs. The context
    // must be current.
    StreamMark mark(std::vector<Imports::Lease>& leases);

    // `failed` means that the work will never run, as after a sticky error.
    [[nodiscard]] State state_of(StreamMark mark) const noexcept;

    // A fault leaves the mark unwritten, so a stream that has stood still is asked, now and then.
    void look_for_faults();

    // Blocks until all work has run or failed.
    void wait() noexcept;

    // Has the alarm fire when the work queued so far ends, well or badly. False if it cannot.
    [[nodiscard]] bool fire_when_idle(const std::shared_ptr<const Alarm>& alarm);

    // Any thread may call it.
    void release_drained() noexcept;

private:
    // Shared with the driver's callback, which may come after the stream has gone.
    struct Wakeup {
        std::atomic<bool> due{false};
        std::atomic<bool> saw_error{false};
        std::shared_ptr<const Alarm> alarm;
    };

    // Our own memory, registered: the driver's would be unmapped under us by a reset. Unregistering
    // may synchronise the device.
    struct MarkPage : Closer::Task {
        ~MarkPage() override;

        std::shared_ptr<Context> context;
        Mapping memory;
        bool is_registered = false;
    };

    Stream(Runtime& runtime, std::shared_ptr<Context> context, Mapping page);
    Outcome open();
    static void wake(CUstream stream, CUresult status, void* wakeup) noexcept;
    [[nodiscard]] std::atomic<StreamMark>& reached() const noexcept
    {
        return page_->memory.as<std::atomic<StreamMark>>();
    }

    Reaper& reaper_;
    const std::shared_ptr<Context> context_;
    const std::unique_ptr<MarkPage, Closer::Later> page_;
    CUdeviceptr reached_on_device_ = 0;
    CUstream handle_ = nullptr;
    StreamMark last_marked_{};
    std::atomic<bool> failed_{false};
    StreamMark last_seen_{};
    std::optional<Clock::time_point> next_query_;
    const std::shared_ptr<Wakeup> wakeup_ = std::make_shared<Wakeup>();

    std::mutex leases_mutex_;
    std::deque<std::pair<StreamMark, Imports::Lease>> leases_;
    Subscription release_task_;
};

}  // namespace zipc::cuda
