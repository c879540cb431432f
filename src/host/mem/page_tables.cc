#include "host/mem/page_tables.h"

#include "base/own_memory.h"

namespace zipc::host {

bool PageTables::populate(Pages pages) noexcept
{
    // Each page takes time, so a scattered block pays only for its own. A chunk that is wanted a
    // second time is likely to be wanted whole.
    const auto is_wanted_whole = [this](std::size_t chunk) {
        return holes_ != Holes::freed && filled_[chunk].load(std::memory_order_relaxed) != 0;
    };
    if (is_wanted_whole(pages.first_chunk())) {
        pages.first = pages.first_chunk() * pages_per_chunk;
    }
    if (is_wanted_whole(pages.end_chunk() - 1)) {
        pages.end = pages.end_chunk() * pages_per_chunk;
    }
    // For reading, because on shared memory that maps pages writable too, and many to a fault.
    // Before Linux 5.14 ordinary faults do the work, once each page that might be missing has been
    // tried.
    const std::size_t offset = pages.first * page;
    const Bytes bytes = mapping_.slice(offset, std::min(pages.end * page, mapping_.size) - offset);
    if (const int code = populate_pages(bytes, Access::read_only);
        code != 0 && (code != EINVAL ||
                      (holes_ == Holes::possible && !is_accessible(bytes, Access::read_only)))) {
        return false;
    }
    for (std::size_t chunk = pages.first_chunk(); chunk < pages.end_chunk(); ++chunk) {
        filled_[chunk].fetch_or(pages.within(chunk), std::memory_order_relaxed);
    }
    return true;
}

}  // namespace zipc::host
