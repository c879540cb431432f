#pragma once

#include "base/bytes.h"

#include <uct/api/uct.h>

namespace zipc::uct {

// The local side of a zero-copy operation.
class IoVector {
public:
    IoVector(const uct_iov_t* entries, std::size_t count) noexcept : entries_{entries, count} {}

    [[nodiscard]] bool is_one_piece() const noexcept
    {
        return entries_.size == 1 && entries_.data->count == 1;
    }

    [[nodiscard]] Bytes first_piece() const noexcept
    {
        return {static_cast<std::byte*>(entries_.data->buffer), entries_.data->length};
    }

    // SIZE_MAX if the sum overflows, which no window or message can hold.
    [[nodiscard]] std::size_t length() const noexcept
    {
        std::size_t total = 0;
        for (const uct_iov_t& entry : entries_) {
            std::size_t length = 0;
            if (__builtin_mul_overflow(entry.length, entry.count, &length) ||
                __builtin_add_overflow(total, length, &total)) {
                return SIZE_MAX;
            }
        }
        return total;
    }

    // Calls visit(piece, offset, handle) for each piece that is not empty, until one call fails. A
    // stride of zero means no gaps, as in UCX's own transports.
    template <typename Visit>
    [[nodiscard]] ucs_status_t for_each_piece(const Visit& visit) const
    {
        std::size_t offset = 0;
        for (const uct_iov_t& entry : entries_) {
            const std::size_t stride = entry.stride == 0 ? entry.length : entry.stride;
            for (unsigned index = 0; index < entry.count && entry.length != 0; ++index) {
                const Bytes piece{static_cast<std::byte*>(entry.buffer) + index * stride,
                                  entry.length};
                if (const ucs_status_t status = visit(piece, offset, entry.memh);
                    status != UCS_OK) {
                    return status;
                }
                offset += piece.size;
            }
        }
        return UCS_OK;
    }

private:
    Span<const uct_iov_t> entries_;
};

// The callbacks through which a buffered operation gets or gives its bytes.

struct Packer {
    std::size_t operator()(std::byte* to) const { return callback(to, argument); }

    uct_pack_callback_t callback;
    void* argument;
};

struct Unpacker {
    void operator()(ConstBytes from) const { callback(argument, from.data, from.size); }

    uct_unpack_callback_t callback;
    void* argument;
};

}  // namespace zipc::uct
