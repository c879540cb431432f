#include "cuda/opener.h"

#include "cuda/legacy_import.h"
#include "cuda/loans.h"
#include "cuda/virtual_import.h"

namespace zipc::cuda {

Result<PeerMapping> Opener::open(const RemoteWindow& window,
                                 const std::shared_ptr<Context>& context)
{
    auto handles = fetch(window, 0);
    if (!handles) {
        return handles.error();
    }
    const MappedAllocation allocation(window, handles->reply.range, handles->reply.slot);
    Subscription loan;
    if (handles->reply.kind == AllocationKind::pool) {
        loan = Subscription([owner = window.owner(), id = window.backing().window] {
            owner->link().post(LoanReturn{id});
        });
    }
    // Letting closes finish first keeps memory use flat, but one may be blocked behind a kernel.
    // Only a pool's pointer must not be imported again while it is being freed.
    constexpr std::chrono::milliseconds usual_close{5};
    reaper_.wait_for_burials(handles->reply.kind == AllocationKind::pool ? node_.timeout()
                                                                         : usual_close);
    const RelaxedCapture relaxed;
    auto import = open_by_kind(window, *handles, context);
    if (!import) {
        return Error{import.error().status, "cannot map GPU memory of pid " +
                                                std::to_string(window.owner()->link().pid()) +
                                                ": " + import.error().text};
    }
    (*import)->loan = std::move(loan);
    return PeerMapping(allocation, context, {import->release(), {&reaper_}});
}

Result<Handles> Opener::fetch(const RemoteWindow& window, std::size_t first_piece) const
{
    auto handles = window.owner()->link().call(HandleRequest{window.backing().window, first_piece},
                                               node_.timeout());
    if (handles) {
        const HandleRequest::Reply& reply = handles->reply;
        if (reply.piece_count > reply.pieces.size() ||
            (reply.piece_count == 0) != (reply.kind == AllocationKind::legacy) ||
            (reply.file_count != 0 && reply.file_count != reply.piece_count)) {
            return malformed_handles();
        }
    }
    return handles;
}

Imported Opener::open_by_kind(const RemoteWindow& window, Handles& handles,
                              const std::shared_ptr<Context>& context)
{
    // The driver refuses a process its own handles, and they are not needed.
    if (window.key().owner == node_.id()) {
        auto own = std::make_unique<Import>();
        own->base = device_pointer(handles.reply.range.base);
        return own;
    }
    switch (handles.reply.kind) {
    case AllocationKind::legacy:
        return import_legacy(handles.reply.pointer.as<CUipcMemHandle>(), context, reaper_,
                             node_.timeout() / 10);
    case AllocationKind::virtual_memory:
        return import_virtual(
            handles, [&](std::size_t first) { return fetch(window, first); }, context->device());
    case AllocationKind::pool:
        return pools_.import(window.key().owner, handles, context);
    }
    return malformed_handles();
}

}  // namespace zipc::cuda
