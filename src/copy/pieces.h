#pragma once

#include "base/ids.h"
#include "copy/parts.h"

namespace zipc {

enum class Direction : std::uint8_t { put, get };

constexpr Direction opposite(Direction direction) noexcept
{
    return direction == Direction::put ? Direction::get : Direction::put;
}

// Bytes of this process, and their counterpart in another.
struct Piece {
    Bytes here;
    Address there;
    std::size_t offset = 0;  // The sum of the lengths before it in its list.

    [[nodiscard]] Range range_there() const noexcept { return {there, here.size}; }
};

// A list of at least one piece, seen as one run of bytes that can be cut into parts anywhere.
class Pieces {
public:
    Pieces(const Piece* first, std::size_t count) noexcept : all_{first, count} {}

    [[nodiscard]] Span<const Piece> all() const noexcept { return all_; }
    [[nodiscard]] std::size_t length() const noexcept
    {
        const Piece& last = all_.data[all_.size - 1];
        return last.offset + last.here.size;
    }

    // Calls visit(piece) with what each piece has of the part.
    template <typename Visit>
    void for_each_in(Part part, const Visit& visit) const
    {
        const Piece* piece = std::partition_point(all_.begin(), all_.end(), [&](const Piece& next) {
            return next.offset + next.here.size <= part.offset;
        });
        const std::size_t end = part.offset + part.length;
        for (std::size_t at = part.offset; at < end; ++piece) {
            const std::size_t skipped = at - piece->offset;
            const std::size_t length = std::min(piece->here.size - skipped, end - at);
            visit(Piece{piece->here.slice(skipped, length), piece->there + skipped});
            at += length;
        }
    }

private:
    Span<const Piece> all_;
};

}  // namespace zipc
