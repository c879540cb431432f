#pragma once

#include "support/gpu.h"

#include <list>
#include <map>

namespace zipc::test {

// A model of what PyTorch's caching allocator asks of the driver. Blocks of up to 1 MiB and larger
// ones have separate segments, which are split, and kept until empty_cache(). An expandable segment
// is one reservation that grows and shrinks by the piece.
class CachingAllocator {
public:
    // How often each thing has happened, so that a test can show that it met them all.
    struct History {
        std::size_t splits = 0;
        std::size_t growths = 0;
        std::size_t releases = 0;
        std::size_t addresses_reused = 0;  // By new physical memory.
        std::size_t seams_crossed = 0;
    };

    explicit CachingAllocator(bool is_expandable) : is_expandable_(is_expandable) {}
    CachingAllocator(const CachingAllocator&) = delete;
    CachingAllocator& operator=(const CachingAllocator&) = delete;
    ~CachingAllocator();

    Bytes allocate(std::size_t size);
    void free(Bytes block);
    void empty_cache();

    History history;

private:
    struct Segment {
        [[nodiscard]] bool is_unused(std::size_t offset, std::size_t length) const;

        CUdeviceptr base;
        std::size_t size;
        bool is_for_small_blocks;
        std::size_t piece_size;  // For a plain segment, its size.
        std::vector<bool> is_mapped;
        std::map<std::size_t, std::size_t> blocks;  // Offsets and lengths.
    };

    Segment& add_segment(std::size_t for_length, bool is_small);
    Bytes place(Segment& segment, std::size_t offset, std::size_t length);
    void note_new_memory(CUdeviceptr address);

    const bool is_expandable_;
    std::list<Segment> segments_;
    std::vector<CUdeviceptr> released_;
};

}  // namespace zipc::test
