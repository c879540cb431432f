// Streams, events, and the thread that runs their work late and in any order the contract allows.

#include "base/ids.h"
#include "fake_cuda/driver.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace zipc::fake_cuda {
namespace {

thread_local bool is_worker = false;

std::size_t random_below(std::size_t limit)
{
    static std::uint64_t draws = 0;
    return mix(mix(1, driver().settings.seed), ++draws) % limit;
}

bool is_spin_kernel(const Work& work)
{
    return work.kind == Work::Kind::spin;
}

// The default stream takes turns with the blocking streams of its context.
bool must_wait(const Stream& stream, Ticket ticket, const Stream& other)
{
    return stream.context == other.context && stream.kind != other.kind &&
           stream.kind != Stream::Kind::non_blocking && other.kind != Stream::Kind::non_blocking &&
           !other.has_passed(ticket);
}

bool may_run(const Stream& stream)
{
    const Driver& state = driver();
    if (is_spinning(stream.queue.front())) {
        return false;
    }
    if (state.held && state.fault == CUDA_SUCCESS && stream.has_passed(stream.awaited)) {
        return false;
    }
    return std::none_of(
        state.busy_streams.begin(), state.busy_streams.end(),
        [&](const auto& other) { return must_wait(stream, stream.queue.front().ticket, *other); });
}

std::shared_ptr<Stream> choose_stream()
{
    const auto& busy = driver().busy_streams;
    if (busy.empty() || driver().phase != Driver::Phase::running) {
        return nullptr;
    }
    const std::size_t first = random_below(busy.size());
    for (std::size_t step = 0; step < busy.size(); ++step) {
        if (const auto& stream = busy[(first + step) % busy.size()]; may_run(*stream)) {
            return stream;
        }
    }
    return nullptr;
}

void run_next(const std::shared_ptr<Stream>& stream)
{
    const Work& work = stream->queue.front();
    if (work.kind == Work::Kind::action) {
        work.action();
    } else if (work.kind == Work::Kind::trap) {
        raise_fault(CUDA_ERROR_LAUNCH_FAILED);
    } else if (driver().fault == CUDA_SUCCESS && !move_bytes(work, *stream->context)) {
        raise_fault(CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    stream->queue.pop_front();
    if (stream->queue.empty()) {
        auto& busy = driver().busy_streams;
        busy.erase(std::find(busy.begin(), busy.end(), stream));
    }
    driver().work_finished.notify_all();
}

void* work_forever(void* /*argument*/)
{
    constexpr std::size_t starts_per_slow_start = 4;
    constexpr useconds_t slow_start = 50;
    is_worker = true;
    ::pthread_setname_np(::pthread_self(), "fake-cuda");
    for (bool slowly = false;;) {
        if (slowly) {
            ::usleep(slow_start);
        }
        std::unique_lock lock(driver().mutex);
        const auto stream = choose_stream();
        if (stream != nullptr) {
            run_next(stream);
        } else if (any_queued(is_spin_kernel)) {
            // Nothing announces a store to the word that a kernel waits for.
            driver().work_arrived.wait_for(lock, std::chrono::milliseconds(1));
        } else {
            driver().work_arrived.wait(lock);
        }
        // Lets work pile up, so that there is something to reorder and to answer "not ready" for.
        slowly = stream == nullptr && random_below(starts_per_slow_start) == 0;
    }
}

// Frees the stream to run up to the ticket even while work is held, and those that it waits for.
void await(Stream& stream, Ticket ticket)
{
    if (ticket <= stream.awaited) {
        return;
    }
    stream.awaited = ticket;
    for (const auto& other : driver().busy_streams) {
        if (must_wait(stream, ticket, *other)) {
            await(*other, ticket);
        }
    }
}

// A caller that polls must not keep the worker from the mutex or from a core.
CUresult yield_unless_ready(CUresult result)
{
    if (result == CUDA_ERROR_NOT_READY) {
        ::sched_yield();
    }
    return result;
}

bool is_default(CUstream handle)
{
    return handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

// Any other stream brings its own context.
Needs needs_of(CUstream handle)
{
    return is_default(handle) ? Needs::context : Needs::no_fault;
}

}  // namespace

bool start_worker()
{
    sigset_t all;
    sigset_t previous;
    ::sigfillset(&all);
    ::sigdelset(&all, SIGSEGV);  // A bad host address should give a report.
    ::pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t worker{};
    const bool started = ::pthread_create(&worker, nullptr, work_forever, nullptr) == 0;
    ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return started && ::pthread_detach(worker) == 0;
}

bool on_worker_thread()
{
    return is_worker;
}

void raise_fault(CUresult error)
{
    if (driver().fault == CUDA_SUCCESS) {
        driver().fault = error;
        driver().work_arrived.notify_one();
        driver().work_finished.notify_all();
    }
}

std::shared_ptr<Stream> stream_of(CUstream handle)
{
    return is_default(handle) ? current_context()->default_stream : driver().streams.at(handle);
}

void submit(const std::shared_ptr<Stream>& stream, Work work)
{
    static std::uint64_t last_ticket = 0;
    work.ticket = Ticket{++last_ticket};
    if (stream->queue.empty()) {
        driver().busy_streams.push_back(stream);
    }
    stream->queue.push_back(std::move(work));
    driver().work_arrived.notify_one();
}

CUresult finish_work(const std::function<bool(const Stream&, const Work&)>& chosen)
{
    Driver& state = driver();
    std::vector<std::pair<std::shared_ptr<Stream>, Ticket>> goals;
    for (const auto& stream : state.busy_streams) {
        const auto last = std::find_if(stream->queue.rbegin(), stream->queue.rend(),
                                       [&](const Work& work) { return chosen(*stream, work); });
        if (last != stream->queue.rend()) {
            goals.emplace_back(stream, last->ticket);
            await(*stream, last->ticket);
        }
    }
    state.work_arrived.notify_one();
    std::unique_lock lock(state.mutex, std::adopt_lock);
    for (const auto& [stream, ticket] : goals) {
        while (state.phase == Driver::Phase::running && !stream->has_passed(ticket)) {
            state.work_finished.wait(lock);
        }
    }
    lock.release();
    return state.phase == Driver::Phase::running ? state.fault : CUDA_ERROR_DEINITIALIZED;
}

CUresult finish_stream(const Stream& stream)
{
    return finish_work([&](const Stream& on, const Work&) { return &on == &stream; });
}

void wait_for_spinning_kernels()
{
    std::unique_lock lock(driver().mutex, std::adopt_lock);
    driver().work_finished.wait(lock, [] { return !any_queued(is_spin_kernel); });
    lock.release();
}

bool any_queued(const std::function<bool(const Work&)>& chosen)
{
    const auto& busy = driver().busy_streams;
    return driver().fault == CUDA_SUCCESS &&
           std::any_of(busy.begin(), busy.end(), [&](const auto& stream) {
               return std::any_of(stream->queue.begin(), stream->queue.end(), chosen);
           });
}

void shuffle(std::vector<Copy>& copies)
{
    for (std::size_t left = copies.size(); left > 1; --left) {
        std::swap(copies[left - 1], copies[random_below(left)]);
    }
}

}  // namespace zipc::fake_cuda

using namespace zipc::fake_cuda;

CUresult cuStreamCreate(CUstream* handle, unsigned flags)
{
    return call("cuStreamCreate", Needs::context, [&] {
        if (flags != CU_STREAM_DEFAULT && flags != CU_STREAM_NON_BLOCKING) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        const auto stream = std::make_shared<Stream>();
        stream->context = current_context();
        stream->kind =
            flags == CU_STREAM_DEFAULT ? Stream::Kind::blocking : Stream::Kind::non_blocking;
        *handle = driver().streams.add(stream);
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamDestroy(CUstream handle)
{
    return give_back("cuStreamDestroy", Needs::no_fault, [&] {
        driver().streams.remove(handle);
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamQuery(CUstream handle)
{
    return yield_unless_ready(call("cuStreamQuery", needs_of(handle), [&] {
        return stream_of(handle)->queue.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    }));
}

CUresult cuStreamSynchronize(CUstream handle)
{
    return call("cuStreamSynchronize", needs_of(handle),
                [&] { return finish_stream(*stream_of(handle)); });
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* argument,
                             unsigned flags)
{
    return call("cuStreamAddCallback", needs_of(handle), [&] {
        if (callback == nullptr || flags != 0) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        Work work;
        work.kind = Work::Kind::action;
        work.action = [=] {
            const CUresult status = driver().fault;
            driver().mutex.unlock();
            callback(handle, status, argument);
            driver().mutex.lock();
        };
        submit(stream_of(handle), std::move(work));
        return CUDA_SUCCESS;
    });
}

CUresult cuEventCreate(CUevent* handle, unsigned /*flags*/)
{
    return call("cuEventCreate", Needs::context, [&] {
        const auto event = std::make_shared<Event>();
        event->context = current_context();
        *handle = driver().events.add(event);
        return CUDA_SUCCESS;
    });
}

CUresult cuEventDestroy(CUevent handle)
{
    return give_back("cuEventDestroy", Needs::no_fault, [&] {
        driver().events.remove(handle);
        return CUDA_SUCCESS;
    });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle)
{
    return call("cuEventRecord", needs_of(stream_handle), [&] {
        Event& event = *driver().events.at(handle);
        const auto stream = stream_of(stream_handle);
        if (stream->context != event.context) {
            return CUDA_ERROR_INVALID_HANDLE;
        }
        event.stream = stream;
        event.ticket = stream->last();
        return CUDA_SUCCESS;
    });
}

CUresult cuEventQuery(CUevent handle)
{
    return yield_unless_ready(call("cuEventQuery", Needs::no_fault, [&] {
        const Event& event = *driver().events.at(handle);
        const bool done = event.stream == nullptr || event.stream->has_passed(event.ticket);
        return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    }));
}
