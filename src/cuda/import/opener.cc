#include "cuda/import/opener.h"

#include "cuda/driver/time_limits.h"
#include "cuda/import/virtual_import.h"
#include "cuda/ipc/pool_importers.h"

namespace zipc::cuda {

Result<PeerMapping> Opener::open(const RemoteWindow& window,
                                 const std::shared_ptr<Context>& context)
{
    const CUdevice device = context->device();
    Outcome may_try = refusals_.check(window, device);
    may_try = may_try ? legacy_.check_not_blocked(window, device) : may_try;
    if (!may_try) {
        return may_try.error();
    }
    auto mapping = fetch_and_open(window, context);
    if (mapping) {
        refusals_.note_success(window, device);
    } else {
        refusals_.note_failure(window, device, mapping.error());
    }
    return mapping;
}

Result<PeerMapping> Opener::fetch_and_open(const RemoteWindow& window,
                                           const std::shared_ptr<Context>& context)
{
    const auto scope = context->enter();
    auto handles = scope ? fetch(window, 0) : scope.error();
    if (!handles) {
        return handles.error();
    }
    const MappedAllocation allocation(window, handles->reply.range, handles->reply.slot);
    const bool needs_validation = handles->reply.frees_are_hooked == 0;
    Subscription release_notice;
    if (handles->reply.kind == AllocationKind::pool) {
        release_notice = Subscription([owner = window.owner(), id = window.backing().window] {
            owner->rpc().post(ImportReleased{id});
        });
    }
    closer_.catch_up(usual_close);  // Letting closes finish first keeps memory use flat.
    const RelaxedCapture relaxed;
    auto import = open_by_kind(window, *handles, context);
    if (!import) {
        return import.error();
    }
    (*import)->release_notice = std::move(release_notice);
    if (needs_validation) {
        (*import)->next_validation = Clock::now() + review_period;
    }
    return PeerMapping(allocation, context, std::move(*import));
}

Result<Handles> Opener::fetch(const RemoteWindow& window, std::size_t first_piece) const
{
    auto handles = window.owner()->rpc().call(HandleRequest{window.backing().window, first_piece},
                                              process_->timeout());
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
    if (window.key().owner == process_->id()) {
        ImportPointer<> own(new Import, {&closer_});
        own->base = device_pointer(handles.reply.range.base);
        return own;
    }
    switch (handles.reply.kind) {
    case AllocationKind::legacy:
        return legacy_.import(window, handles.reply.range,
                              handles.reply.pointer.as<CUipcMemHandle>(), context);
    case AllocationKind::virtual_memory:
        return import_virtual(
            handles, [&](std::size_t first) { return fetch(window, first); }, context->device(),
            closer_);
    case AllocationKind::pool:
        return pools_.import(window.key().owner, handles, context);
    }
    return malformed_handles();
}

}  // namespace zipc::cuda
