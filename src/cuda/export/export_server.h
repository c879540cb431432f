#pragma once

#include "cuda/export/exports.h"
#include "cuda/ipc/staging.h"

namespace zipc::cuda {

// Answers peers' requests about this process's GPU memory, on the service thread.
class ExportServer {
public:
    ExportServer(Exports& exports, Contexts& contexts, CudaIpc& cuda_ipc);

private:
    using Shared = std::shared_ptr<const Exports::Listed>;

    template <typename Request>
    void serve(Outcome (ExportServer::*handler)(const Request&, const Shared&, RpcServer::Call&));

    Outcome send_handles(const HandleRequest& request, const Shared& listed, RpcServer::Call& call);
    Outcome share(const HandleRequest& request, const Shared& listed, RpcServer::Call& call);
    Outcome validate(const ValidationRequest& request, const Shared& listed, RpcServer::Call& call);
    Outcome copy(const StagedCopyRequest& request, const Shared& listed, RpcServer::Call& call);
    Outcome send_probe_key(const ProbeKeyRequest& request, const Shared& listed,
                           RpcServer::Call& call);

    Exports& exports_;
    Contexts& contexts_;
    CudaIpc& cuda_ipc_;
    std::vector<Subscription> services_;
};

}  // namespace zipc::cuda
