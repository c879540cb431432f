#pragma once

#include "base/bytes.h"
#include "base/mapping.h"

#include <algorithm>
#include <atomic>
#include <vector>

namespace zipc::host {

// Knows which pages of a mapping of shared memory have been entered in this process's page tables.
class PageTables {
public:
    // Whether a page of the file may turn out to be missing. None of zipc's own files can. The
    // shared heap has holes where blocks were freed, which touching would fill again.
    enum class Holes { impossible, possible, freed };

    PageTables(Bytes mapping, Holes holes)
        : mapping_(mapping), holes_(holes), filled_(divide_up(mapping.size, Mapping::fault_size))
    {
    }

    // Enters the pages in bulk, once. Taking a fault per page instead would make the first pass
    // slower than the kernel path. False if touching them might raise SIGBUS, as a hole in a file
    // on a full tmpfs does. Any thread may call it.
    [[nodiscard]] bool fill(Bytes bytes) noexcept
    {
        const auto offset = static_cast<std::size_t>(bytes.data - mapping_.data);
        const Pages pages{offset / page, divide_up(offset + bytes.size, page)};
        for (std::size_t chunk = pages.first_chunk(); chunk < pages.end_chunk(); ++chunk) {
            const Mask filled = filled_[chunk].load(std::memory_order_relaxed);
            if (unlikely(filled != whole_chunk) && (pages.within(chunk) & ~filled) != 0) {
                return populate({std::max(pages.first, chunk * pages_per_chunk), pages.end});
            }
        }
        return true;
    }

private:
    using Mask = std::uint16_t;  // The pages of a chunk, which is what one fault maps.
    static constexpr Mask whole_chunk = UINT16_MAX;
    static constexpr std::size_t pages_per_chunk = 16;
    static constexpr std::size_t page = Mapping::fault_size / pages_per_chunk;

    struct Pages {
        [[nodiscard]] std::size_t first_chunk() const noexcept { return first / pages_per_chunk; }
        [[nodiscard]] std::size_t end_chunk() const noexcept
        {
            return divide_up(end, pages_per_chunk);
        }
        [[nodiscard]] Mask within(std::size_t chunk) const noexcept
        {
            const std::size_t start = chunk * pages_per_chunk;
            const auto below = [start](std::size_t limit) {
                return (1U << (std::clamp(limit, start, start + pages_per_chunk) - start)) - 1;
            };
            return static_cast<Mask>(below(end) & ~below(first));
        }

        std::size_t first;
        std::size_t end;
    };

    bool populate(Pages pages) noexcept;

    Bytes mapping_;
    Holes holes_;
    std::vector<std::atomic<Mask>> filled_;
};

}  // namespace zipc::host
