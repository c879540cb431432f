#include "host/carrier.h"

#include "base/own_memory.h"
#include "copy/small_copy.h"

namespace zipc::host {

void Carrier::operator()(Part part) noexcept
{
    if (mapping_ != nullptr && through_mapping(part)) {
        return;
    }
    if (const int code = through_kernel(part); code != 0) {
        fault_ = code;
    }
}

bool Carrier::through_mapping(Part part) const noexcept
{
    const bool puts = direction_ == Direction::put;
    bool possible = true;
    pieces_.for_each_in(part, [&](const Piece& piece) {
        possible = possible && mapping_->prepare(piece.range_there()) &&
                   (here_ == Here::trusted ||
                    is_accessible(piece.here, puts ? Access::read_only : Access::read_write));
        if (possible) {
            std::byte* there = mapping_->local(piece.there);
            const CopyFunction copy = piece.here.size < cache_line ? copy_small : loop_;
            copy(puts ? there : piece.here.data, {puts ? piece.here.data : there, piece.here.size});
        }
    });
    return possible;
}

int Carrier::through_kernel(Part part) noexcept
{
    if (!other_.memory()) {
        return EFAULT;
    }
    if (!other_.is_alive()) {
        return ESRCH;  // Its pid may be given to another process.
    }
    ProcessMemory::Gather gather(*other_.memory(), direction_);
    pieces_.for_each_in(part, [&](const Piece& piece) { gather.add(piece); });
    const int code = gather.finish();
    kernel_calls_.fetch_add(gather.calls(), std::memory_order_relaxed);
    kernel_bytes_.fetch_add(part.length, std::memory_order_relaxed);
    return code;
}

}  // namespace zipc::host
