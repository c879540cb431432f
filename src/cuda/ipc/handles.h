#pragma once

#include "cuda/driver/driver.h"
#include "peer/message.h"
#include "window/key.h"

#include <array>
#include <cstring>

namespace zipc::cuda {

enum class AllocationKind : std::uint8_t { legacy, virtual_memory, pool };

// Allocation::memory_class() keeps the kind in the lowest two bits.
constexpr AllocationKind kind_of(MemoryClass memory_class) noexcept
{
    return static_cast<AllocationKind>(raw(memory_class) & 3U);
}

// Counts up within an owner, whose pool handles come back.
enum class PoolId : std::uint64_t { none = 0 };

// Any of the driver's 64-byte handles.
struct OpaqueHandle {
    template <typename Handle>
    static OpaqueHandle of(const Handle& handle) noexcept
    {
        static_assert(sizeof(Handle) == sizeof(OpaqueHandle));
        OpaqueHandle opaque{};
        std::memcpy(opaque.bytes.data(), &handle, sizeof(handle));
        return opaque;
    }

    template <typename Handle>
    [[nodiscard]] Handle as() const noexcept
    {
        static_assert(sizeof(Handle) == sizeof(OpaqueHandle));
        Handle handle;
        std::memcpy(&handle, bytes.data(), sizeof(handle));
        return handle;
    }

    std::array<std::byte, 64> bytes;
};

// Asks an owner how to map an allocation. Virtual memory can have more pieces than a key or a
// descriptor table could hold, so they come a few at a time.
struct HandleRequest {
    static constexpr Opcode opcode = Opcode::gpu_memory;

    struct Reply {
        static constexpr std::size_t max_pieces = Message::max_files;

        // A piece of virtual memory, or a pool. It is shared by the file of the same index if there
        // are files, and else by its fabric handle.
        struct Piece {
            std::uint64_t length;
            OpaqueHandle fabric;
        };

        Range range;
        SlotIndex slot;
        AllocationKind kind;
        std::uint8_t piece_count;
        std::uint8_t file_count;
        std::uint8_t frees_are_hooked;  // If 0, the peer sends ValidationRequests.
        PoolId pool;
        OpaqueHandle pointer;  // A legacy handle, or the exported pointer into the pool.
        std::array<Piece, max_pieces> pieces;
    };

    WindowId allocation;
    std::uint64_t first_piece;
};
static_assert(sizeof(HandleRequest::Reply) <= Message::max_body &&
              std::has_unique_object_representations_v<HandleRequest::Reply>);

// Has an owner ask its driver whether an allocation still exists. If not, the owner revokes it and
// the request fails.
struct ValidationRequest {
    static constexpr Opcode opcode = Opcode::gpu_validation;
    struct Reply {
        static constexpr std::size_t file_count = 0;
    };

    WindowId allocation;
};

}  // namespace zipc::cuda
