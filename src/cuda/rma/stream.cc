#include "cuda/rma/stream.h"

#include "base/log.h"

namespace zipc::cuda {

Result<std::shared_ptr<Stream>> Stream::make(Runtime& runtime, std::shared_ptr<Context> context)
{
    auto page = Mapping::of_private_memory(page_size());
    if (!page) {
        return page.error();
    }
    std::shared_ptr<Stream> stream(new Stream(runtime, std::move(context), std::move(*page)));
    if (const Outcome opened = stream->open(); !opened) {
        return opened.error();
    }
    stream->release_task_ = runtime.reaper->add([self = stream.get(), &runtime] {
        self->release_drained();
        const std::lock_guard lock(self->leases_mutex_);
        return !self->leases_.empty() && runtime.imports.cache().has_lingering_regions();
    });
    return stream;
}

Stream::Stream(Runtime& runtime, std::shared_ptr<Context> context, Mapping page)
    : reaper_(*runtime.reaper),
      context_(std::move(context)),
      page_(new MarkPage, {runtime.closer.get()})
{
    page_->context = context_;
    page_->memory = std::move(page);
}

Stream::MarkPage::~MarkPage()
{
    if (is_registered) {
        context->give_back([this] { driver().host_unregister.unchecked(memory.data()); });
    }
}

Outcome Stream::open()
{
    const Mapping& page = page_->memory;
    const RelaxedCapture relaxed;
    // After a fork, copy-on-write must not move us off the page that the GPU writes.
    ::madvise(page.data(), page.size(), MADV_DONTFORK);
    Outcome outcome =
        driver().host_register(page.data(), page.size(), CU_MEMHOSTREGISTER_DEVICEMAP);
    page_->is_registered = static_cast<bool>(outcome);
    if (outcome) {
        outcome = driver().host_device_pointer(&reached_on_device_, page.data(), 0);
    }
    CUstream created = nullptr;
    if (outcome) {
        outcome = driver().stream_create(&created, CU_STREAM_NON_BLOCKING);
    }
    handle_ = outcome ? created : nullptr;
    return outcome;
}

Stream::~Stream()
{
    release_task_ = {};
    if (state_of(last_marked_) == State::running || wakeup_->alarm != nullptr) {
        wait();
    }
    if (handle_ != nullptr) {
        context_->give_back([this] { driver().stream_destroy.unchecked(handle_); });
    }
}

StreamMark Stream::mark(std::vector<Imports::Lease>& leases)
{
    last_marked_ = StreamMark{static_cast<std::uint32_t>(raw(last_marked_) + 1)};
    if (driver().stream_write.unchecked(handle_, reached_on_device_, raw(last_marked_),
                                        CU_STREAM_WRITE_VALUE_DEFAULT) != CUDA_SUCCESS) {
        wait();
    }
    bool holds_revoked_memory = false;
    try {
        const std::lock_guard lock(leases_mutex_);
        for (Imports::Lease& lease : leases) {
            holds_revoked_memory |= lease->is_outdated();
            leases_.emplace_back(last_marked_, std::move(lease));
        }
    } catch (const std::bad_alloc&) {
        wait();  // Then the rest need not be held.
    }
    leases.clear();
    if (holds_revoked_memory) {
        reaper_.wake();  // It heard of that before this stream had the lease.
    }
    return last_marked_;
}

Stream::State Stream::state_of(StreamMark mark) const noexcept
{
    const auto ahead =
        static_cast<std::int32_t>(raw(reached().load(std::memory_order_acquire)) - raw(mark));
    if (ahead >= 0) {
        return State::done;
    }
    return failed_ || context_->was_reset() ? State::failed : State::running;
}

void Stream::look_for_faults()
{
    constexpr std::chrono::milliseconds patience{20};
    const auto now = Clock::now();
    const StreamMark seen = reached().load(std::memory_order_relaxed);
    if (std::exchange(last_seen_, seen) != seen || !next_query_) {
        next_query_ = now + patience;
    }
    if (now < *next_query_ && !wakeup_->saw_error) {
        return;
    }
    next_query_ = now + patience;
    CUresult code = CUDA_ERROR_UNKNOWN;
    context_->give_back([&] { code = driver().stream_query.unchecked(handle_); });
    if (code != CUDA_ERROR_NOT_READY) {
        wait();
    }
}

// Only synchronising tells a sticky error, after which nothing runs, from one call's failure.
void Stream::wait() noexcept
{
    CUresult code = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    context_->give_back([&] {
        code = driver().stream_synchronize.unchecked(handle_);
        if (code != CUDA_SUCCESS) {
            code = driver().stream_synchronize.unchecked(handle_);
        }
    });
    if (code == CUDA_SUCCESS) {
        reached().store(last_marked_, std::memory_order_release);
    } else if (reached() != last_marked_ && !failed_.exchange(true)) {
        guarded([&] {
            const Error cause = driver_failure("a copy", code);
            context_->report_fault(failure(
                UCS_ERR_IO_ERROR, "GPU %d has faulted or was reset: %s; its transfers are lost",
                context_->device(), cause.text.c_str()));
        });
    }
}

bool Stream::fire_when_idle(const std::shared_ptr<const Alarm>& alarm)
{
    if (wakeup_->saw_error) {
        return false;
    }
    if (wakeup_->due) {
        return true;
    }
    if (wakeup_->alarm == nullptr) {
        wakeup_->alarm = alarm;
    }
    const auto scope = context_->enter();
    auto share = std::make_unique<std::shared_ptr<Wakeup>>(wakeup_);
    wakeup_->due = true;
    // Not cuLaunchHostFunc, which is never called after a fault.
    if (!scope ||
        driver().stream_add_callback.unchecked(handle_, wake, share.get(), 0) != CUDA_SUCCESS) {
        wakeup_->due = false;
        return false;
    }
    static_cast<void>(share.release());
    return true;
}

void Stream::wake(CUstream /*stream*/, CUresult status, void* wakeup) noexcept
{
    const std::unique_ptr<std::shared_ptr<Wakeup>> share(
        static_cast<std::shared_ptr<Wakeup>*>(wakeup));
    Wakeup& self = **share;
    self.saw_error = status != CUDA_SUCCESS;
    self.due = false;
    self.alarm->fire();
}

void Stream::release_drained() noexcept
{
    const std::lock_guard lock(leases_mutex_);
    while (!leases_.empty() && state_of(leases_.front().first) != State::running) {
        leases_.pop_front();
    }
}

}  // namespace zipc::cuda
