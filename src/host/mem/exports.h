#pragma once

#include "base/shared_heap.h"
#include "host/common/config.h"
#include "host/mem/own_windows.h"
#include "host/mem/user_mappings.h"
#include "window/key.h"
#include "window/local_process.h"

#include <list>
#include <map>

namespace zipc::host {

// Asks an owner for the file behind one of its allocations, where /proc does not show it.
struct MemoryRequest {
    static constexpr Opcode opcode = Opcode::host_memory;
    struct Reply {
        static constexpr std::size_t file_count = 1;
        Range range;
        std::uint64_t slot;
    };
    WindowId allocation;
    Address inside;
};

class Exports;

// A window of this process: memory that zipc allocated, a segment of the shared heap, or any memory
// that was registered. The first two are both *allocations*.
class Window {
public:
    Window(Exports& exports, Range range) noexcept : exports_(exports), range_(range) {}
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window();

    // Most registrations never leave the process, so a window is listed only now.
    [[nodiscard]] Key key(std::optional<Range> wanted);

    // Empty unless zipc allocated it.
    [[nodiscard]] Bytes allocated() const noexcept
    {
        return {memory_.mapping.data(), memory_.mapping.size()};
    }

private:
    friend Exports;

    Exports& exports_;
    const Range range_;
    SharedMemory memory_;  // With no file, if the allocation had to be private.
    std::string label_;    // Of that file, and no other.
    FilePosition start_;
    HeapSegment heap_segment_;

    // Guarded by the exports' mutex.
    std::optional<WindowTable::Listing> listing_;
    std::list<Window*> registrations_;  // Registrations that lie inside this allocation.
    Window* allocation_ = nullptr;
    std::list<Window*>::iterator position_;
};

// The owner's side of host memory: it allocates, lists windows, and hands files to peers.
class Exports {
public:
    Exports(LocalProcess& process, OwnWindows& own_windows, const MemoryMap& map,
            UserMappings& user_mappings, HugePages huge_pages);

    // Memory that peers can map; or private memory, if that would strain the process's limits.
    // With `fixed`, it replaces whatever is mapped at that address.
    Result<std::unique_ptr<Window>> allocate(std::size_t length, std::optional<Address> fixed);

    // The allocation that holds the range; with no id if there is none.
    [[nodiscard]] WindowName allocation_name(Range range);

private:
    friend Window;

    Result<std::unique_ptr<Window>> allocate_shared(std::size_t length,
                                                    std::optional<Address> fixed);
    Result<SharedMemory> make_memory(const std::string& label, std::size_t length,
                                     std::optional<Address> fixed) const;
    Key key_of(Window& window, std::optional<Range> wanted);
    [[nodiscard]] bool is_in_place(const Window& allocation, Range part) const;
    void withdraw(Window& window) noexcept;
    Window* allocation_holding(Range range);
    Window* heap_segment_holding(Range range);
    Outcome share(const MemoryRequest& request, RpcServer::Call& call);

    LocalProcess& process_;
    OwnWindows& own_windows_;
    const MemoryMap& map_;
    UserMappings& user_mappings_;
    const HugePages huge_pages_;
    std::mutex mutex_;
    std::map<Address, Window*, std::greater<>> shared_allocations_;
    std::map<HeapSegmentId, Window> heap_segments_;  // Each is listed when it is first needed.
    Subscription service_;
};

}  // namespace zipc::host
