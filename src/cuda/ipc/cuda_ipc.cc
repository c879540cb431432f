#include "cuda/ipc/cuda_ipc.h"

#include "base/fork.h"
#include "cuda/ipc/handles.h"
#include "uct/components.h"

namespace zipc::cuda {
namespace {

constexpr const char* component_name = "cuda_ipc";

// They outlast zipc's own objects: a peer's cuda_ipc keeps its mapping for as long as it lives.
struct ProbeAllocations {
    struct Entry {
        ContextId context;
        ProbeKey key;
    };

    std::mutex mutex;
    std::map<CUdevice, Entry> by_device;
};

std::optional<ProbeKey> pack_with_cuda_ipc(Bytes range)
{
    uct_component_h component = uct::find_component(component_name);
    uct_md_config_t* config = nullptr;
    if (component == nullptr ||
        uct_md_config_read(component, nullptr, nullptr, &config) != UCS_OK) {
        return std::nullopt;
    }
    uct_md_h md = nullptr;
    const ucs_status_t opened = uct_md_open(component, component_name, config, &md);
    uct_config_release(config);
    if (opened != UCS_OK) {
        return std::nullopt;
    }
    ProbeKey key{};
    uct_md_attr_t attributes{};
    uct_mem_h memh = nullptr;
    bool packed = false;
    if (uct_md_query(md, &attributes) == UCS_OK && attributes.rkey_packed_size <= key.key.size() &&
        uct_md_mem_reg(md, range.data, range.size, UCT_MD_MEM_ACCESS_RMA, &memh) == UCS_OK) {
        packed = uct::pack_key_with(md, memh, range, {key.key.data(), key.key.size()}) == UCS_OK;
        uct_md_mem_dereg(md, memh);
    }
    if (!abi::cuda_ipc_keeps_its_last_domain) {
        uct_md_close(md);
    }
    return packed ? std::optional(key) : std::nullopt;
}

}  // namespace

// It remembers, because UCX lists only the first of several open domains, until that one closes.
bool CudaIpc::is_in_use()
{
    if (!was_seen_ && uct::has_open_domain(component_name)) {
        was_seen_ = true;
    }
    return was_seen_;
}

// A whole granule, so that it shares its addresses with none of the application's allocations. If
// anything fails, cuda_ipc probes as it would without zipc.
void CudaIpc::make_probe_allocation(const Context& context)
{
    auto& [mutex, by_device] = per_process<ProbeAllocations>();
    std::unique_lock lock(mutex);
    const auto known = by_device.find(context.device());
    if (known != by_device.end() && known->second.context == context.id()) {
        return;
    }
    const RelaxedCapture relaxed;
    CUdeviceptr base = 0;
    if (driver().allocate.unchecked(&base, granule) == CUDA_SUCCESS) {
        const auto key = pack_with_cuda_ipc({reinterpret_cast<std::byte*>(base), granule});
        by_device[context.device()] = {context.id(), key.value_or(ProbeKey{})};
    }
    lock.unlock();  // A peer may be waiting for it, while we wait for that peer under `mutex_`.
    if (abi::cuda_ipc_keeps_its_last_domain) {
        const std::lock_guard redirecting(mutex_);
        redirected_.clear();  // The new domain has probed no GPU yet.
    }
}

Result<ProbeKey> CudaIpc::probe_key(CUdevice device)
{
    auto& [mutex, by_device] = per_process<ProbeAllocations>();
    const std::lock_guard lock(mutex);
    const auto known = by_device.find(device);
    if (known == by_device.end() || known->second.key.key == ProbeKey{}.key) {
        return quiet_failure(UCS_ERR_NO_ELEM);
    }
    return known->second.key;
}

void CudaIpc::redirect_probe(const RemoteWindow& window, CUdevice local_device,
                             RpcClient::Timeout timeout)
{
    const Key& key = window.key();
    if (kind_of(key.memory_class) != AllocationKind::legacy || !was_seen_) {
        return;
    }
    // Held throughout, so that no other thread's key reaches cuda_ipc first.
    const std::lock_guard lock(mutex_);
    constexpr std::size_t max_remembered = 4096;  // Owners come and go. Asking twice does no harm.
    if (redirected_.size() == max_remembered) {
        redirected_.clear();
    }
    if (!redirected_.emplace(key.owner, key.memory_class, local_device).second) {
        return;
    }
    const auto answer =
        window.owner()->rpc().call(ProbeKeyRequest{window.backing().window}, timeout);
    uct_component_h component = uct::find_component(component_name);
    const RelaxedCapture relaxed;
    uct_rkey_bundle_t unpacked{};
    if (answer && uct_rkey_unpack(component, answer->reply.key.data(), &unpacked) == UCS_OK) {
        uct_rkey_release(component, &unpacked);
    }
}

}  // namespace zipc::cuda
