#pragma once

#include "base/bytes.h"

#include <uct/api/uct.h>

#include <cstdint>
#include <cstring>

namespace zipc::host {

// One atomic operation. Whichever process applies it uses the processor's own, so it is atomic with
// respect to every other path and to the owner's code.
struct Atomic {
    std::uint64_t value;
    std::uint64_t expected;   // For compare-and-swap.
    std::uint32_t operation;  // A uct_atomic_op_t, which may have come from a peer.
    std::uint32_t width;

    [[nodiscard]] bool is_valid_at(std::uint64_t address) const noexcept
    {
        return likely(operation < UCT_ATOMIC_OP_LAST) && likely(width == 8 || width == 4) &&
               likely((address & (width - 1)) == 0);
    }

    // Stores the old value, of the same width, unless `result` is null.
    void apply(std::byte* target, std::byte* result) const noexcept
    {
        if (width == 8) {
            apply_to(reinterpret_cast<std::uint64_t*>(target), result);
        } else {
            apply_to(reinterpret_cast<std::uint32_t*>(target), result);
        }
    }

private:
    template <typename Word>
    void apply_to(Word* target, std::byte* result) const noexcept
    {
        constexpr int order = __ATOMIC_SEQ_CST;
        const auto operand = static_cast<Word>(value);
        auto old = static_cast<Word>(expected);
        switch (operation) {
        case UCT_ATOMIC_OP_ADD:
            old = __atomic_fetch_add(target, operand, order);
            break;
        case UCT_ATOMIC_OP_AND:
            old = __atomic_fetch_and(target, operand, order);
            break;
        case UCT_ATOMIC_OP_OR:
            old = __atomic_fetch_or(target, operand, order);
            break;
        case UCT_ATOMIC_OP_XOR:
            old = __atomic_fetch_xor(target, operand, order);
            break;
        case UCT_ATOMIC_OP_SWAP:
            old = __atomic_exchange_n(target, operand, order);
            break;
        default:
            __atomic_compare_exchange_n(target, &old, operand, false, order, order);
        }
        if (result != nullptr) {
            std::memcpy(result, &old, sizeof(old));
        }
    }
};

}  // namespace zipc::host
