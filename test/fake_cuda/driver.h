#pragma once

// The fake driver's state within one process. One mutex guards all of it. Nothing here throws,
// because a sanitizer that is preloaded into a C program cannot follow an exception.

#include "fake_cuda/machine.h"

#pragma GCC visibility push(default)
#include "fake_cuda/control.h"
#include "fake_cuda/cuda13.h"
#pragma GCC visibility pop

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

namespace zipc::fake_cuda {

// Ends the process, for something that the contract leaves undefined.
[[noreturn, gnu::format(printf, 1, 2)]] void breach(const char* format, ...);

// Gives out the handle that was freed last, so that a stale one soon names another object.
template <typename Handle, typename Object>
class HandleTable {
public:
    // Tables differ in `first`, so that a handle of the wrong kind shows too.
    HandleTable(const char* kind, std::uintptr_t first) : kind_(kind), next_(first) {}

    Handle add(std::shared_ptr<Object> object)
    {
        if (freed_.empty()) {
            freed_.push_back(reinterpret_cast<Handle>(next_ += alignof(std::max_align_t)));
        }
        const Handle handle = freed_.back();
        freed_.pop_back();
        objects_.emplace(handle, std::move(object));
        return handle;
    }

    [[nodiscard]] const std::shared_ptr<Object>& at(Handle handle) const
    {
        const auto found = objects_.find(handle);
        if (found == objects_.end()) {
            breach("use of the dead %s %p", kind_, static_cast<void*>(handle));
        }
        return found->second;
    }

    void remove(Handle handle)
    {
        static_cast<void>(at(handle));
        objects_.erase(handle);
        freed_.push_back(handle);
    }

    template <typename Predicate>
    void remove_if(Predicate doomed)
    {
        for (auto next = objects_.begin(); next != objects_.end();) {
            const auto entry = next++;
            if (doomed(*entry->second)) {
                remove(entry->first);
            }
        }
    }

    [[nodiscard]] const auto& all() const { return objects_; }

private:
    const char* kind_;
    std::uintptr_t next_;
    std::vector<Handle> freed_;
    std::map<Handle, std::shared_ptr<Object>> objects_;
};

struct Extent {
    CUdeviceptr base = 0;
    std::size_t size = 0;

    [[nodiscard]] CUdeviceptr end() const { return base + size; }
    [[nodiscard]] bool contains(Extent inner) const
    {
        return inner.base - base < size && inner.size <= end() - inner.base;
    }
    [[nodiscard]] bool overlaps(Extent other) const
    {
        return base < other.end() && other.base < end();
    }
};

// Device addresses, which the CPU cannot touch. They are free again once the last owner has gone.
using Addresses = std::shared_ptr<const Extent>;

struct Stream;

struct Context {
    CUcontext handle = nullptr;
    CUdevice device = 0;
    bool primary = false;
    bool alive = false;
    bool synchronous_copies = false;
    unsigned retains = 0;
    unsigned long long id = 0;
    std::shared_ptr<Stream> default_stream;
};

// Which GPUs may use a mapping or a pool, one bit each.
struct Access {
    unsigned read = 0;
    unsigned write = 0;
};

struct Pool {
    CUmemoryPool handle = nullptr;
    std::shared_ptr<Memory> identity;
    Access access;
    bool exported = false;  // Its pointers can be exported only after that.
};

// A CUmemGenericAllocationHandle, as a pointer like the other handles.
using AllocationHandle = struct OpaqueAllocation*;

// Its handle stays taken while it is mapped.
struct Allocation {
    std::shared_ptr<Memory> memory;
    unsigned references = 1;
    unsigned mappings = 0;
};

struct Region {
    enum class Kind { plain, managed, opened, mapped, pooled, registered, registered_alias };

    struct Opening {
        std::size_t size = 0;
        unsigned count = 0;
    };

    Kind kind{};
    Extent extent;
    std::byte* bytes = nullptr;
    Context* context = nullptr;  // The region ends with it. Null if mapped or pooled.
    std::shared_ptr<Memory> memory;
    Addresses addresses;
    unsigned long long buffer_id = 0;
    bool synchronous_copies = false;
    bool being_freed = false;

    std::map<CUdeviceptr, Opening> openings;  // Opened: one for each allocation of the block.
    Extent in_owner;                          // Opened: the block's addresses in its owner.
    AllocationHandle allocation = nullptr;    // Mapped.
    Access access;                            // Mapped.
    std::shared_ptr<Pool> pool;               // Pooled.
    CUdeviceptr alias = 0;                    // Registered: its device address, if it has one.
    bool portable = false;                    // Registered alias.
};

struct Copy {
    CUdeviceptr to = 0;
    CUdeviceptr from = 0;
    std::size_t size = 0;
};

// Counts up over all streams, in the order of submission.
enum class Ticket : std::uint64_t { none = 0 };

struct Module {
    Context* context = nullptr;
};

struct Work {
    // The last two are the application's kernels, which the fake knows by name.
    enum class Kind { copy, kernel, store, action, spin, trap };

    Kind kind{};
    Ticket ticket{};
    std::vector<Copy> copies;
    std::vector<std::byte> staged;   // The source, where the call has to take it at once.
    const Module* module = nullptr;  // Kernel.
    unsigned threads = 0;            // Kernel.
    CUdeviceptr word = 0;            // Spin: it ends once these 32 bits are not zero.
    std::function<void()> action;    // A callback or bookkeeping. It runs even after a fault.
};

struct Stream {
    enum class Kind { legacy_default, blocking, non_blocking };

    Context* context = nullptr;
    Kind kind{};
    std::deque<Work> queue;  // Work stays here while it runs.
    Ticket awaited{};

    [[nodiscard]] Ticket last() const { return queue.empty() ? Ticket::none : queue.back().ticket; }
    [[nodiscard]] bool has_passed(Ticket ticket) const
    {
        return queue.empty() || queue.front().ticket > ticket;
    }
};

struct Event {
    Context* context = nullptr;
    std::shared_ptr<Stream> stream;
    Ticket ticket{};
};

struct Settings {
    std::vector<Gpu> visible;
    MachineId machine{};
    std::size_t memory = 0;
    int version = 0;
    bool peer_access = false;
    bool imex = false;
    std::uint64_t seed = 0;
};

struct Driver {
    enum class Phase { fresh, running, forked, exited };
    enum class Capture { none, active, spoilt };

    std::mutex mutex;
    Phase phase = Phase::fresh;
    Settings settings;
    CUresult fault = CUDA_SUCCESS;
    Capture capture = Capture::none;

    // Contexts are never deleted: a thread may have a destroyed one on its stack.
    std::vector<std::shared_ptr<Context>> every_context;
    HandleTable<CUcontext, Context> contexts{"context", 0x1000'0000};
    HandleTable<CUstream, Stream> streams{"stream", 0x2000'0000};
    HandleTable<CUevent, Event> events{"event", 0x3000'0000};
    HandleTable<CUmodule, Module> modules{"module", 0x4000'0000};
    HandleTable<CUmemoryPool, Pool> pools{"pool", 0x5000'0000};
    HandleTable<AllocationHandle, Allocation> allocations{"allocation handle", 0x6000'0000};
    std::map<CUdevice, std::shared_ptr<Pool>> default_pools;

    Extent device_space;
    std::map<CUdeviceptr, std::size_t> addresses_taken;
    std::map<CUdeviceptr, Addresses> reservations;
    std::map<CUdeviceptr, Region> regions;

    std::vector<std::shared_ptr<Stream>> busy_streams;
    bool held = false;
    std::condition_variable work_arrived;
    std::condition_variable work_finished;

    [[nodiscard]] bool has_device(CUdevice device) const
    {
        return static_cast<std::size_t>(device) < settings.visible.size();
    }
    [[nodiscard]] Gpu gpu_of(CUdevice device) const { return settings.visible[device]; }
    // `otherwise` if the GPU is hidden from this process.
    [[nodiscard]] CUdevice device_of(Gpu gpu, CUdevice otherwise) const;
};

Driver& driver();

constexpr unsigned bit_of(Gpu gpu)
{
    return 1U << static_cast<unsigned>(gpu);
}

inline CUdeviceptr to_address(const void* pointer)
{
    return reinterpret_cast<std::uintptr_t>(pointer);
}

// calls.cc

// Each of these includes the ones before it.
enum class Needs { nothing, initialisation, no_fault, context };

// Takes the mutex, counts the call and decides whether it may go ahead.
struct Call {
    Call(const char* name, Needs needs);

    std::lock_guard<std::mutex> lock;
    CUresult refusal = CUDA_SUCCESS;
    CUresult failure = CUDA_SUCCESS;  // Injected or sticky.
};

template <typename Body>
CUresult call(const char* name, Needs needs, Body body)
{
    const Call entered(name, needs);
    if (entered.failure != CUDA_SUCCESS) {
        return entered.failure;
    }
    return entered.refusal != CUDA_SUCCESS ? entered.refusal : body();
}

// A call that does its work even when it reports a failure.
template <typename Body>
CUresult give_back(const char* name, Needs needs, Body body)
{
    const Call entered(name, needs);
    const CUresult result = entered.refusal != CUDA_SUCCESS ? entered.refusal : body();
    return entered.failure != CUDA_SUCCESS ? entered.failure : result;
}

// capture.cc

// Refuses a call that a graph capture forbids this thread, and spoils the capture.
[[nodiscard]] CUresult check_capture(std::string_view call);

// contexts.cc

// Before cuInit it follows the environment.
[[nodiscard]] int driver_version();
// Null if the thread has none. Never null, and alive, in a call that needs a context.
[[nodiscard]] Context* current_context();
CUresult create_context_3020(CUcontext* handle, unsigned flags, CUdevice device);
CUresult create_context_11040(CUcontext* handle, CUexecAffinityParam* affinities, int count,
                              unsigned flags, CUdevice device);

// memory.cc

[[nodiscard]] bool reserve_device_space();
// The lowest that are free, with a gap on both sides; null if there are none.
[[nodiscard]] Addresses take_addresses(std::size_t size, std::size_t alignment = granule);
// A region over the whole of `memory`, at new addresses; null if either has run out.
[[nodiscard]] Region* add_region(Region::Kind kind, std::shared_ptr<Memory> memory,
                                 Context* context);
Region& add_region(Region::Kind kind, Extent extent, std::byte* bytes, Context* context);
[[nodiscard]] Region* region_at(CUdeviceptr address);
[[nodiscard]] bool is_vacant(Extent extent);
// Both abort if queued work uses the memory; `action` says what happened to it.
void check_unused(Extent extent, const char* action);
void remove_region(const Region& region, const char* action);

// sharing.cc

[[nodiscard]] const Extent* reservation_at(CUdeviceptr address);

// streams.cc

[[nodiscard]] bool start_worker();
[[nodiscard]] bool on_worker_thread();
void raise_fault(CUresult error);
// The default stream needs a current context.
[[nodiscard]] std::shared_ptr<Stream> stream_of(CUstream handle);
void submit(const std::shared_ptr<Stream>& stream, Work work);
// Waits for all the queued work that is `chosen`. Other calls may run meanwhile.
CUresult finish_work(const std::function<bool(const Stream&, const Work&)>& chosen);
CUresult finish_stream(const Stream& stream);
// What makes a call synchronise with the device: it waits for as long as any kernel of this process
// spins, even past the start of exit. It waits for no other work, so that closing or unmapping
// memory under a queued copy still shows.
void wait_for_spinning_kernels();
[[nodiscard]] bool any_queued(const std::function<bool(const Work&)>& chosen);
void shuffle(std::vector<Copy>& copies);

// copies.cc

[[nodiscard]] bool is_spinning(const Work& work);
[[nodiscard]] bool touches(const Work& work, Extent extent);
// Moves the bytes of a copy, a kernel or a store, unless some address is illegal.
[[nodiscard]] bool move_bytes(const Work& work, const Context& context);
CUresult copy_batch_12080(CUdeviceptr* to, CUdeviceptr* from, std::size_t* sizes, std::size_t count,
                          CUmemcpyAttributes* attributes, std::size_t* starts,
                          std::size_t attribute_count, std::size_t* failed, CUstream stream);

}  // namespace zipc::fake_cuda

// UCX hooks some calls by moving their first instructions elsewhere, and gives up on all of them if
// it meets one that it cannot decode. This defines `name` as instructions that it knows, followed
// by a jump to the function that the macro begins.
#if defined(__x86_64__)
#define FAKE_CUDA_JUMP ".rept 3; mov $0, %eax; .endr; jmp "
#else
#define FAKE_CUDA_JUMP ".rept 8; nop; .endr; b "
#endif
#define FAKE_CUDA_HOOKABLE(name)                                                               \
    asm(".pushsection .text; .balign 16; .globl " #name "; .type " #name ", %function; " #name \
        ": " FAKE_CUDA_JUMP "fake_" #name "; .size " #name ", . - " #name "; .popsection");    \
    extern "C" [[gnu::used, gnu::visibility("hidden")]] CUresult fake_##name
