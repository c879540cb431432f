#include "cuda/export/export_server.h"

#include "cuda/driver/exit_guard.h"

namespace zipc::cuda {

// Each request names an allocation.
template <typename Request>
void ExportServer::serve(Outcome (ExportServer::*handler)(const Request&, const Shared&,
                                                          RpcServer::Call&))
{
    services_.push_back(exports_.process().server().serve<Request>(
        [this, handler](const Request& request, RpcServer::Call& call) -> Outcome {
            const ExitGuard may_call_driver;
            if (!may_call_driver) {
                return failure(UCS_ERR_CONNECTION_RESET, "it is exiting");
            }
            const RelaxedCapture relaxed;
            const Shared listed = exports_.find(request.allocation);
            return listed == nullptr ? freed_memory() : (this->*handler)(request, listed, call);
        }));
}

ExportServer::ExportServer(Exports& exports, Contexts& contexts, CudaIpc& cuda_ipc)
    : exports_(exports), contexts_(contexts), cuda_ipc_(cuda_ipc)
{
    serve(&ExportServer::share);
    serve(&ExportServer::validate);
    serve(&ExportServer::copy);
    serve(&ExportServer::send_probe_key);
}

Outcome ExportServer::share(const HandleRequest& request, const Shared& listed,
                            RpcServer::Call& call)
{
    exports_.process().add_subscriber(call.caller());
    if (listed->pool == PoolId::none) {
        return send_handles(request, listed, call);
    }
    // The importer is recorded first, so that a free either sees it or is seen.
    exports_.importers().add({listed, &listed->listing}, call.caller());
    Outcome sent = send_handles(request, listed, call);
    if (!sent) {
        exports_.importers().remove(request.allocation, call.caller());
    }
    return sent;
}

Outcome ExportServer::send_handles(const HandleRequest& request, const Shared& listed,
                                   RpcServer::Call& call)
{
    const Allocation& allocation = listed->allocation;
    if (!exports_.is_live(*listed, request.first_piece == 0 ? allocation.range() : Range{})) {
        return freed_memory();
    }
    HandleRequest::Reply reply{};
    std::vector<Descriptor> files;
    if (Outcome described = allocation.describe(request.first_piece, contexts_, reply, files);
        !described) {
        return described;
    }
    reply.slot = listed->listing.name().slot;
    reply.pool = listed->pool;
    reply.frees_are_hooked = exports_.hook().is_complete() ? 1 : 0;
    Attachments attachments;
    for (const Descriptor& file : files) {
        attachments.push_back(&file);
    }
    return call.answer(reply, attachments);
}

Outcome ExportServer::validate(const ValidationRequest& /*request*/, const Shared& listed,
                               RpcServer::Call& call)
{
    return exports_.is_live(*listed, listed->allocation.range())
               ? call.answer(ValidationRequest::Reply{})
               : freed_memory();
}

Outcome ExportServer::copy(const StagedCopyRequest& request, const Shared& listed,
                           RpcServer::Call& call)
{
    const WindowTable& table = exports_.process().table();
    const auto window = table.read({request.slot, request.window});
    if (!window || window->backing != request.allocation ||
        !(window->range.contains(request.range) ||
          table.shares({MemoryKind::cuda, request.range, request.allocation})) ||
        !exports_.is_live(*listed, request.range)) {
        return freed_memory();
    }
    const auto entered = contexts_.enter(listed->allocation.device());
    const Outcome copied = entered ? serve_staged_copy(request, call.request()) : entered.error();
    return copied ? call.answer(StagedCopyRequest::Reply{}) : copied;
}

Outcome ExportServer::send_probe_key(const ProbeKeyRequest& /*request*/, const Shared& listed,
                                     RpcServer::Call& call)
{
    const auto key = cuda_ipc_.probe_key(listed->allocation.device());
    return key ? call.answer(*key) : key.error();
}

}  // namespace zipc::cuda
