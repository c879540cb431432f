#include "cuda/import/pool_import.h"

#include "base/log.h"
#include "cuda/driver/time_limits.h"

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
                    if (const auto fresh = Context::retain(context_->device())) {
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

struct PoolImport : Import {
    std::shared_ptr<ImportedPool::Pointer> pointer;
};

template <typename Map>
void forget_expired(Map& map)
{
    for (auto entry = map.begin(); entry != map.end();) {
        entry = entry->second.expired() ? map.erase(entry) : std::next(entry);
    }
}

}  // namespace

Imported ImportedPools::import(ProcessId owner, Handles& handles,
                               const std::shared_ptr<Context>& context)
{
    const std::lock_guard lock(mutex_);
    if (closer_ == nullptr) {
        auto started = Closer::start("zipc-pools", Closer::Timing::background);
        if (!started) {
            return Error{UCS_ERR_EXCEEDS_LIMIT, started.error().text};
        }
        closer_ = std::move(*started);
    }
    // A pointer must not be imported again while it is being freed.
    if (!closer_->catch_up(wait_for_close)) {
        return failure(UCS_ERR_BUSY, "freeing an earlier import of pool memory waits for the GPU");
    }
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
    ImportPointer<PoolImport> import(new PoolImport, {closer_.get()});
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
    return {std::move(import)};
}

}  // namespace zipc::cuda
