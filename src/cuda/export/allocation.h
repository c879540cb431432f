#pragma once

#include "cuda/driver/context.h"
#include "cuda/driver/pointer.h"
#include "cuda/ipc/handles.h"

#include <vector>

namespace zipc::cuda {

// GPU memory of this process that a peer maps as one: a legacy or pool allocation, or the run of
// virtual memory pieces under a window.
class Allocation {
public:
    struct Piece {
        Range range;
        BufferId buffer;
    };

    // What lies under the window. If peers cannot map it, the status is UCS_ERR_UNSUPPORTED, and
    // the text names the kind of memory and the remedy.
    static Result<Allocation> under(Range window, Contexts& contexts);

    [[nodiscard]] Range range() const noexcept
    {
        return {pieces_.front().range.base,
                pieces_.back().range.end() - pieces_.front().range.base};
    }
    [[nodiscard]] const std::vector<Piece>& pieces() const noexcept { return pieces_; }
    [[nodiscard]] AllocationKind kind() const noexcept { return kind_; }
    [[nodiscard]] bool is_virtual() const noexcept
    {
        return kind_ == AllocationKind::virtual_memory;
    }
    [[nodiscard]] CUmemoryPool pool() const noexcept { return pool_; }
    [[nodiscard]] CUdevice device() const noexcept { return device_; }
    [[nodiscard]] MemoryClass memory_class() const noexcept;

    // The context with which a legacy allocation ends. To compare only: it may have been destroyed.
    [[nodiscard]] CUcontext context() const noexcept { return context_; }

    // Whether it holds the window, and has no piece outside it.
    [[nodiscard]] bool is_exactly_under(Range window) const noexcept;

    // Asks the driver whether the same memory still lies under that part. One call for each piece.
    [[nodiscard]] Result<bool> is_in_place(Range part) const;

    // Exports the handles from the given piece on. Fills in the reply's own part, and the files.
    Outcome describe(std::size_t first_piece, Contexts& contexts, HandleRequest::Reply& reply,
                     std::vector<Descriptor>& files) const;

private:
    Allocation() = default;
    Outcome classify(const PointerFacts& facts);
    Outcome find_pieces(Range window, const PointerFacts& facts);

    Outcome export_pool_pointer();
    Outcome share_pool(HandleRequest::Reply& reply, std::vector<Descriptor>& files) const;

    template <typename Export>
    Outcome share(const Export& export_to, std::size_t length, HandleRequest::Reply& reply,
                  std::vector<Descriptor>& files) const;

    AllocationKind kind_ = AllocationKind::legacy;
    CUdevice device_ = 0;
    bool is_on_host_ = false;
    CUcontext context_ = nullptr;
    std::vector<Piece> pieces_;
    CUmemAllocationHandleType handle_type_ = CU_MEM_HANDLE_TYPE_NONE;
    CUmemoryPool pool_ = nullptr;
    OpaqueHandle pointer_{};
};

}  // namespace zipc::cuda
