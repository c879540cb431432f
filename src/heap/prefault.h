#pragma once

#include "heap/segment.h"

#include <array>

namespace zipc::heap {

// Shared memory gets no huge pages from a fault, and its small pages take seven times as long to
// touch first. So the heap asks for huge pages when it hands a block out. The program may never
// touch them, so this bounds the memory that has been *prefaulted* and not yet been seen written.
// The bound grows with each block that is written, and halves with each that is freed unwritten.
class PrefaultBudget {
public:
    void set_limit(std::size_t bytes) noexcept
    {
        limit_ = bytes;
        allowance_ = std::min(bytes, first_allowance);
    }

    // A program that asks for huge pages, as NumPy does, is trusted further.
    enum class Reason : bool { allocation, advice };

    // The leading part of these huge pages that may be prefaulted. After advice it is all or none.
    Pages grant(Segment& segment, Pages wanted, Reason reason) noexcept;

    // Before the pages go back to the system.
    void settle(Segment& segment, Pages pages) noexcept;

    void forget_all() noexcept { count_ = 0; }

private:
    static constexpr std::size_t first_allowance = 64 * MiB;
    static constexpr std::size_t least_allowance = 4 * MiB;
    static constexpr std::size_t trust_in_advice = 16;

    struct Unconfirmed {
        Segment* segment;
        Pages pages;
    };

    template <typename IsSettled>
    void remove_if(const IsSettled& is_settled) noexcept
    {
        count_ = std::remove_if(unconfirmed_.begin(), unconfirmed_.begin() + count_, is_settled) -
                 unconfirmed_.begin();
    }
    bool confirm(const Unconfirmed& entry) noexcept;

    std::size_t limit_ = 0;
    std::size_t allowance_ = 0;
    std::array<Unconfirmed, 32> unconfirmed_{};
    std::size_t count_ = 0;
};

// Backs the bytes with huge pages, without the heap's lock. False if the kernel never will.
bool prefault(Bytes bytes) noexcept;

}  // namespace zipc::heap
