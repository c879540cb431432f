#include "host/shm/connection_layout.h"

#include "base/limits.h"

namespace zipc::host {

// With strict accounting, a file takes all of its memory when it is made.
std::size_t ring_window_within_limits() noexcept
{
    constexpr std::size_t modest_window = 256 * KiB;
    const bool is_tight = has_strict_accounting() || has_address_space_limit();
    std::size_t window = is_tight ? modest_window : ConnectionLayout::max_ring_window;
    const std::size_t largest_file = max_file_size();
    while (window > ConnectionLayout::min_ring_window &&
           ConnectionLayout::size_for(window) > largest_file) {
        window /= 2;
    }
    return window;
}

}  // namespace zipc::host
