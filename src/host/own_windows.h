#pragma once

#include "window/table.h"

#include <shared_mutex>

namespace zipc::host {

// Lets this process touch its own windows on a peer's behalf, and never after they have ended.
class OwnWindows {
public:
    // While one lives, ending any window waits.
    class Hold {
    public:
        explicit Hold(OwnWindows& windows) : table_(windows.table_), lock_(windows.gate_) {}

        // Nothing, unless the window is listed and covers the range. The bytes may be unmapped.
        [[nodiscard]] std::optional<Bytes> bytes_in(WindowName window, Range range) const noexcept
        {
            const auto facts = table_.read(window);
            if (!facts || !facts->range.contains(range)) {
                return std::nullopt;
            }
            return Bytes{reinterpret_cast<std::byte*>(raw(range.base)), range.length};
        }

    private:
        const WindowTable& table_;
        const std::shared_lock<std::shared_mutex> lock_;
    };

    explicit OwnWindows(const WindowTable& table) noexcept : table_(table) {}

    // Call it after taking a window off the table.
    void wait_for_holds() { const std::lock_guard nobody_inside(gate_); }

private:
    const WindowTable& table_;
    std::shared_mutex gate_;
};

}  // namespace zipc::host
