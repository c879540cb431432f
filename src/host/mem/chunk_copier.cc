#include "host/mem/chunk_copier.h"

#include "base/own_memory.h"
#include "copy/small_copy.h"

namespace zipc::host {

void ChunkCopier::operator()(Part part) noexcept
{
    if (mapping_ != nullptr && through_mapping(part)) {
        return;
    }
    if (const int code = through_kernel(part); code != 0) {
        fault_ = code;
    }
}

// Scattered pieces each start with a page walk, which this overlaps with the copy before.
bool ChunkCopier::through_mapping(Part part) const noexcept
{
    std::optional<Piece> waiting;
    bool possible = true;
    pieces_.for_each_in(part, [&](const Piece& piece) {
        if (waiting) {
            fetch_ends(piece.here.data, piece.here.size);
            fetch_ends(mapping_->local(piece.there), piece.here.size);
            possible = possible && through_mapping(*waiting);
        }
        waiting = piece;
    });
    return possible && (!waiting || through_mapping(*waiting));
}

bool ChunkCopier::through_mapping(const Piece& piece) const noexcept
{
    const bool puts = direction_ == Direction::put;
    const Bytes checked = piece.here.slice(0, check_ == LocalCheck::whole ? piece.here.size : 1);
    if (!mapping_->prepare(piece.range_there()) ||
        (check_ != LocalCheck::none &&
         !is_accessible(checked, puts ? Access::read_only : Access::read_write))) {
        return false;
    }
    std::byte* there = mapping_->local(piece.there);
    const CopyFunction copy = piece.here.size < cache_line ? copy_small : loop_;
    copy(puts ? there : piece.here.data, {puts ? piece.here.data : there, piece.here.size});
    return true;
}

int ChunkCopier::through_kernel(Part part) noexcept
{
    const ProcessMemory* memory = other_.memory();
    if (memory == nullptr) {
        return other_.shut_out_by() != 0 ? other_.shut_out_by() : EAGAIN;
    }
    ProcessMemory::Gather gather(*memory, direction_);
    pieces_.for_each_in(part, [&](const Piece& piece) { gather.add(piece); });
    const int code = gather.finish();
    other_.note_fault(code);
    kernel_calls_.fetch_add(gather.calls(), std::memory_order_relaxed);
    kernel_bytes_.fetch_add(part.length, std::memory_order_relaxed);
    return code;
}

}  // namespace zipc::host
