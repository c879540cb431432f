#include "cuda/caching_allocator.h"

#include <algorithm>

namespace zipc::test {

bool CachingAllocator::Segment::is_unused(std::size_t offset, std::size_t length) const
{
    return std::none_of(blocks.begin(), blocks.end(), [&](const auto& block) {
        return block.first < offset + length && offset < block.first + block.second;
    });
}

CachingAllocator::~CachingAllocator()
{
    for (Segment& segment : segments_) {
        segment.blocks.clear();
    }
    empty_cache();
    for (const Segment& segment : segments_) {
        cuMemAddressFree(segment.base, segment.size);
    }
}

// Takes the smallest gap that fits.
Bytes CachingAllocator::allocate(std::size_t size)
{
    const std::size_t length = round_up(size, 512);
    const bool is_small = length <= MiB;
    Segment* best = nullptr;
    std::size_t best_offset = 0;
    std::size_t best_gap = SIZE_MAX;
    for (Segment& segment : segments_) {
        std::size_t start = 0;
        const auto consider_gap_until = [&](std::size_t end) {
            if (segment.is_for_small_blocks == is_small && end - start >= length &&
                end - start < best_gap) {
                std::tie(best, best_offset, best_gap) = std::tuple(&segment, start, end - start);
            }
        };
        for (const auto& [offset, taken] : segment.blocks) {
            consider_gap_until(offset);
            start = offset + taken;
        }
        consider_gap_until(segment.size);
    }
    return place(best != nullptr ? *best : add_segment(length, is_small), best_offset, length)
        .slice(0, size);
}

CachingAllocator::Segment& CachingAllocator::add_segment(std::size_t for_length, bool is_small)
{
    const std::size_t usual = is_small ? 2 * MiB : 20 * MiB;
    CUdeviceptr base = 0;
    if (is_expandable_) {
        constexpr std::size_t pieces = 64;
        must(cuMemAddressReserve(&base, pieces * usual, 0, 0, 0));
        return segments_.emplace_back(
            Segment{base, pieces * usual, is_small, usual, std::vector(pieces, false), {}});
    }
    const std::size_t size = for_length < 10 * MiB ? usual : round_up(for_length, 2 * MiB);
    must(cuMemAlloc(&base, size));
    note_new_memory(base);
    return segments_.emplace_back(Segment{base, size, is_small, size, {true}, {}});
}

Bytes CachingAllocator::place(Segment& segment, std::size_t offset, std::size_t length)
{
    const std::size_t first = offset / segment.piece_size;
    const std::size_t last = (offset + length - 1) / segment.piece_size;
    for (std::size_t index = first; index <= last; ++index) {
        if (!segment.is_mapped[index]) {
            map_new_piece(segment.base + index * segment.piece_size, segment.piece_size);
            segment.is_mapped[index] = true;
            note_new_memory(segment.base + index * segment.piece_size);
        }
    }
    history.splits += offset != 0 ? 1 : 0;
    history.seams_crossed += last - first;
    segment.blocks.emplace(offset, length);
    return {reinterpret_cast<std::byte*>(segment.base + offset), length};
}

void CachingAllocator::note_new_memory(CUdeviceptr address)
{
    ++history.growths;
    history.addresses_reused +=
        std::find(released_.begin(), released_.end(), address) != released_.end() ? 1 : 0;
}

void CachingAllocator::free(Bytes block)
{
    for (Segment& segment : segments_) {
        if (on_device(block) - segment.base < segment.size) {
            segment.blocks.erase(on_device(block) - segment.base);
        }
    }
}

void CachingAllocator::empty_cache()
{
    for (Segment& segment : segments_) {
        for (std::size_t index = 0; index < segment.is_mapped.size(); ++index) {
            const std::size_t offset = index * segment.piece_size;
            if (segment.is_mapped[index] && segment.is_unused(offset, segment.piece_size)) {
                must(is_expandable_ ? cuMemUnmap(segment.base + offset, segment.piece_size)
                                    : cuMemFree(segment.base));
                segment.is_mapped[index] = false;
                released_.push_back(segment.base + offset);
                ++history.releases;
            }
        }
    }
    segments_.remove_if(
        [this](const Segment& segment) { return !is_expandable_ && !segment.is_mapped[0]; });
}

}  // namespace zipc::test
