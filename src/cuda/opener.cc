#include "cuda/opener.h"

#include "base/log.h"
#include "cuda/loans.h"

namespace zipc::cuda {

// A peer's pool. It is imported once, and so is each pointer into it, however many of this
// process's devices use that.
class ImportedPool {
public:
    class Pointer {
    public:
        Pointer(std::shared_ptr<ImportedPool> pool, std::shared_ptr<Context> context) noexcept
            : pool_(std::move(pool)), context_(std::move(context))
        {
        }
        Pointer(const Pointer&) = delete;
        Pointer& operator=(const Pointer&) = delete;

        // Pool memory outlives a reset, but freeing it takes some context.
        ~Pointer()
        {
            const auto release = [this] { driver().free.unchecked(std::exchange(base, 0)); };
            if (base != 0) {
                context_->give_back(release);
            }
            if (base != 0) {
                guarded([&] {
                    if (const auto fresh = Context::retain(context_->device(), false)) {
                        (*fresh)->give_back(release);
                    }
                });
            }
        }

        CUdeviceptr base = 0;

    private:
        std::shared_ptr<ImportedPool> pool_;
        std::shared_ptr<Context> context_;
    };

    ImportedPool() = default;
    ImportedPool(const ImportedPool&) = delete;
    ImportedPool& operator=(const ImportedPool&) = delete;
    ~ImportedPool()
    {
        if (handle != nullptr) {
            driver().pool_destroy.unchecked(handle);
        }
    }

    CUmemoryPool handle = nullptr;
    std::map<decltype(OpaqueHandle::bytes), std::weak_ptr<Pointer>> pointers;
};

namespace {

class LegacyImport : public Import {
public:
    explicit LegacyImport(std::shared_ptr<Context> context) noexcept : context_(std::move(context))
    {
    }
    ~LegacyImport() override
    {
        if (base != 0) {
            context_->give_back([this] { driver().ipc_close.unchecked(base); });
        }
    }

private:
    std::shared_ptr<Context> context_;
};

// Pieces side by side in one reservation. They belong to no context, and outlive a reset.
class VirtualImport : public Import {
public:
    ~VirtualImport() override
    {
        CUdeviceptr piece = base;
        for (const std::size_t length : mapped) {
            driver().vmm_unmap.unchecked(piece, length);
            piece += length;
        }
        if (reserved != 0) {
            driver().vmm_unreserve.unchecked(base, reserved);
        }
    }

    std::size_t reserved = 0;
    std::vector<std::size_t> mapped;
};

struct PoolImport : Import {
    std::shared_ptr<ImportedPool::Pointer> pointer;
};

// Calls import(handle, type) with a piece's handle, as the driver takes it.
template <typename ImportCall>
Outcome with_handle(Answer<HandleRequest::Reply>& handles, std::size_t index,
                    const ImportCall& import)
{
    if (handles.files.empty()) {
        return import(handles.reply.pieces[index].fabric.bytes.data(), CU_MEM_HANDLE_TYPE_FABRIC);
    }
    // A descriptor is passed as the value of the pointer.
    return import(reinterpret_cast<std::byte*>(std::intptr_t{handles.files[index].get()}),
                  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

CUmemAccessDesc access_for(CUdevice device) noexcept
{
    CUmemAccessDesc access{};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = device;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return access;
}

Error malformed_handles()
{
    return failure(UCS_ERR_INVALID_PARAM, "a peer sent malformed GPU memory handles");
}

template <typename Map>
void forget_expired(Map& map)
{
    for (auto entry = map.begin(); entry != map.end();) {
        entry = entry->second.expired() ? map.erase(entry) : std::next(entry);
    }
}

}  // namespace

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

Result<Opener::Handles> Opener::fetch(const RemoteWindow& window, std::size_t first_piece) const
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

Opener::Opened Opener::open_by_kind(const RemoteWindow& window, Handles& handles,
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
        return open_legacy(handles.reply.pointer.as<CUipcMemHandle>(), context);
    case AllocationKind::virtual_memory:
        return open_virtual(window, handles, context->device());
    case AllocationKind::pool:
        return open_from_pool(window.key().owner, handles, context);
    }
    return malformed_handles();
}

// The driver may refuse a handle while an old mapping of the same address is open. Copies may still
// be using that one; once they have drained, the reaper closes it.
Opener::Opened Opener::open_legacy(const CUipcMemHandle& handle,
                                   const std::shared_ptr<Context>& context) const
{
    auto import = std::make_unique<LegacyImport>(context);
    const auto deadline = std::chrono::steady_clock::now() + node_.timeout() / 10;
    for (;;) {
        CUdeviceptr base = 0;
        const CUresult code =
            driver().ipc_open.unchecked(&base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        if (code == CUDA_SUCCESS) {
            import->base = base;
            return {std::move(import)};
        }
        Error error = driver_failure(driver().ipc_open.name, code);
        if (code != CUDA_ERROR_ALREADY_MAPPED) {
            return error;
        }
        if (std::chrono::steady_clock::now() >= deadline) {
            error.text += "; release older keys and pointers to that peer's freed memory";
            return error;
        }
        reaper_.poke();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

Opener::Opened Opener::open_virtual(const RemoteWindow& window, Handles& handles,
                                    CUdevice device) const
{
    const std::size_t size = handles.reply.range.length;
    auto import = std::make_unique<VirtualImport>();
    if (const Outcome reserved = driver().vmm_reserve(&import->base, size, 0, 0, 0); !reserved) {
        return reserved.error();
    }
    import->reserved = size;
    for (std::size_t offset = 0, index = 0; offset < size; ++index) {
        if (index == handles.reply.piece_count) {
            handles.files.clear();
            auto more = fetch(window, import->mapped.size());
            if (!more || more->reply.kind != AllocationKind::virtual_memory) {
                return more ? malformed_handles() : more.error();
            }
            handles = std::move(*more);
            index = 0;
        }
        const std::size_t length = handles.reply.pieces[index].length;
        if (length == 0 || length > size - offset) {
            return malformed_handles();
        }
        CUmemGenericAllocationHandle piece{};
        Outcome outcome = with_handle(handles, index, [&](std::byte* handle, auto type) {
            return driver().vmm_import(&piece, handle, type);
        });
        if (outcome) {
            outcome = driver().vmm_map(import->base + offset, length, 0, piece, 0);
            driver().vmm_release.unchecked(piece);  // The mapping keeps the memory alive.
        }
        if (!outcome) {
            return outcome.error();
        }
        import->mapped.push_back(length);
        offset += length;
    }
    const CUmemAccessDesc access = access_for(device);
    const Outcome granted = driver().vmm_set_access(import->base, size, &access, 1);
    return granted ? Opened(std::move(import)) : Opened(granted.error());
}

Opener::Opened Opener::open_from_pool(ProcessId owner, Handles& handles,
                                      const std::shared_ptr<Context>& context)
{
    const std::lock_guard lock(pools_mutex_);
    forget_expired(pools_);
    std::weak_ptr<ImportedPool>& known_pool = pools_[{owner, handles.reply.pool}];
    std::shared_ptr<ImportedPool> pool = known_pool.lock();
    if (pool == nullptr) {
        pool = std::make_shared<ImportedPool>();
        CUmemoryPool imported = nullptr;
        const Outcome outcome = with_handle(handles, 0, [&](std::byte* handle, auto type) {
            return driver().pool_import(&imported, handle, type, 0);
        });
        if (!outcome) {
            return outcome.error();
        }
        pool->handle = imported;
        known_pool = pool;
    }
    const CUmemAccessDesc access = access_for(context->device());
    if (const Outcome granted = driver().pool_set_access(pool->handle, &access, 1); !granted) {
        return granted.error();
    }

    forget_expired(pool->pointers);
    auto& known_pointer = pool->pointers[handles.reply.pointer.bytes];
    auto import = std::make_unique<PoolImport>();
    import->pointer = known_pointer.lock();
    if (import->pointer == nullptr) {
        import->pointer = std::make_shared<ImportedPool::Pointer>(pool, context);
        auto data = handles.reply.pointer.as<CUmemPoolPtrExportData>();
        CUdeviceptr base = 0;
        if (const Outcome outcome = driver().pool_import_pointer(&base, pool->handle, &data);
            !outcome) {
            return outcome.error();
        }
        import->pointer->base = base;
        known_pointer = import->pointer;
    }
    import->base = import->pointer->base;
    return Opened(std::move(import));
}

}  // namespace zipc::cuda
