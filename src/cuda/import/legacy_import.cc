#include "cuda/import/legacy_import.h"

#include "base/log.h"
#include "cuda/driver/pointer.h"
#include "cuda/driver/time_limits.h"

#include <algorithm>
#include <condition_variable>

namespace zipc::cuda {

struct LegacyImports::Registry {
    // One of a peer's allocations, opened on one of our devices.
    struct Entry {
        [[nodiscard]] bool is_in_the_way_of(const RemoteWindow& window, Range range,
                                            CUdevice on) const noexcept
        {
            return allocation.owner == window.key().owner && device == on &&
                   allocation.window != window.backing().window && blocks.overlaps(range);
        }

        GlobalWindowId allocation;
        CUdevice device;
        Range blocks;
        bool is_closing = false;
    };
    using Entries = std::list<Entry>;

    // Null if there is none.
    static const Entry* find(const Entries& entries, const RemoteWindow& window, Range range,
                             CUdevice device)
    {
        const auto found = std::find_if(entries.begin(), entries.end(), [&](const Entry& entry) {
            return entry.is_in_the_way_of(window, range, device);
        });
        return found == entries.end() ? nullptr : &*found;
    }

    std::mutex mutex;
    std::condition_variable closed;
    std::map<const Import*, Entry> open;
    // Those of `open` that outlasted our patience, each with the addresses that it keeps from us.
    std::map<const Import*, Range> blocking;
    Entries held_by_others;  // The latest that stayed mapped when zipc closed them.
};

class LegacyImports::LegacyImport : public Import {
public:
    LegacyImport(std::shared_ptr<Registry> registry, std::shared_ptr<Context> context) noexcept
        : registry_(std::move(registry)), context_(std::move(context))
    {
    }

    void on_queued() noexcept override
    {
        const std::lock_guard lock(registry_->mutex);
        if (const auto entry = registry_->open.find(this); entry != registry_->open.end()) {
            entry->second.is_closing = true;
        }
    }

    ~LegacyImport() override
    {
        bool stays_mapped = false;
        context_->give_back([&] {
            driver().ipc_close.unchecked(base);
            guarded([&] {
                const auto buffer = buffer_at(Address{base});
                stays_mapped = buffer && *buffer != BufferId::none;
            });
        });
        const std::lock_guard lock(registry_->mutex);
        registry_->blocking.erase(this);
        if (auto entry = registry_->open.extract(this); entry && stays_mapped) {
            constexpr std::size_t max_remembered = 256;
            guarded([&] { registry_->held_by_others.push_front(entry.mapped()); });
            if (registry_->held_by_others.size() > max_remembered) {
                registry_->held_by_others.pop_back();
            }
        }
        registry_->closed.notify_all();
    }

private:
    const std::shared_ptr<Registry> registry_;
    const std::shared_ptr<Context> context_;
};

namespace {

Error own_mapping_in_the_way(bool is_closing, bool closes_are_deferred)
{
    return failure(
        UCS_ERR_BUSY, "zipc's mapping of the allocation that lay there before %s",
        !is_closing ? "is still in use; destroy keys and device memory lists before "
                      "their memory is freed"
        : closes_are_deferred
            ? "is not closed yet; call zipc_cuda_close_deferred() after peers free memory"
            : "cannot be closed until this process's kernels end and earlier closes are done");
}

Error foreign_mapping_in_the_way(bool is_an_earlier_allocation)
{
    return failure(UCS_ERR_ALREADY_EXISTS, "%s",
                   is_an_earlier_allocation
                       ? "cuda_ipc or the application still has the allocation open that lay there "
                         "before; close your own handles before their memory is freed, or see "
                         "'zipc doctor' on leaving cuda_ipc out"
                       : "this process has opened that peer's memory by itself, in another context "
                         "than the GPU's primary one, or before the peer freed it; call "
                         "cuIpcOpenMemHandle in the primary context, and see 'zipc doctor'");
}

}  // namespace

LegacyImports::LegacyImports(Closer& closer, DropOutdated drop_outdated)
    : closer_(closer),
      drop_outdated_(std::move(drop_outdated)),
      registry_(std::make_shared<Registry>())
{
}

Outcome LegacyImports::check_not_blocked(const RemoteWindow& window, CUdevice device) const
{
    const std::lock_guard lock(registry_->mutex);
    for (const auto& [import, refused] : registry_->blocking) {
        const Registry::Entry& entry = registry_->open.at(import);
        if (refused.overlaps(window.key().range) &&
            entry.is_in_the_way_of(window, refused, device)) {
            return own_mapping_in_the_way(entry.is_closing, closer_.defers());
        }
    }
    return Done{};
}

Imported LegacyImports::import(const RemoteWindow& window, Range range,
                               const CUipcMemHandle& handle,
                               const std::shared_ptr<Context>& context)
{
    const CUdevice device = context->device();
    CUdeviceptr base = 0;
    const auto open = [&] {
        return driver().ipc_open.unchecked(&base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    };
    CUresult code = open();
    if (code == CUDA_ERROR_ALREADY_MAPPED) {
        if (const Outcome cleared = clear_the_way(window, granules_under(range), device);
            !cleared) {
            return cleared.error();
        }
        code = open();
    }
    if (code == CUDA_ERROR_ALREADY_MAPPED) {
        const std::lock_guard lock(registry_->mutex);
        return foreign_mapping_in_the_way(
            Registry::find(registry_->held_by_others, window, range, device) != nullptr);
    }
    if (code != CUDA_SUCCESS) {
        return driver_failure(driver().ipc_open.name, code);
    }
    ImportPointer<> import(new LegacyImport(registry_, context), {&closer_});
    import->base = base;
    const std::lock_guard lock(registry_->mutex);
    registry_->open[import.get()] = {window.backing(), device, granules_under(range)};
    return import;
}

// Gets zipc's own mappings at those addresses closed, if that takes no longer than a close should.
Outcome LegacyImports::clear_the_way(const RemoteWindow& window, Range range, CUdevice device)
{
    const auto in_the_way = [&] {
        std::map<const Import*, Registry::Entry> found;
        std::copy_if(
            registry_->open.begin(), registry_->open.end(), std::inserter(found, found.end()),
            [&](const auto& each) { return each.second.is_in_the_way_of(window, range, device); });
        return found;
    };
    std::unique_lock lock(registry_->mutex);
    const auto suspects = in_the_way();
    lock.unlock();

    // The owner may not have noticed yet that it freed them. It refuses the request if it has.
    bool has_freed_some = false;
    for (const auto& [import, entry] : suspects) {
        has_freed_some |= entry.is_closing ||
                          !window.owner()->rpc().call(ValidationRequest{entry.allocation.window},
                                                      wait_for_validation);
    }
    if (!has_freed_some) {
        return Done{};
    }
    drop_outdated_();

    const auto deadline = Clock::now() + wait_for_close;
    const bool may_close = !closer_.defers() && closer_.catch_up(wait_for_close);
    lock.lock();
    registry_->closed.wait_until(lock, may_close ? deadline : Clock::now(),
                                 [&] { return in_the_way().empty(); });
    const auto left = in_the_way();
    if (left.empty()) {
        return Done{};
    }
    for (const auto& [import, entry] : left) {
        Range& blocked = registry_->blocking.try_emplace(import, entry.blocks).first->second;
        const Address base = std::min(blocked.base, range.base);
        blocked = {base, std::max(blocked.end(), range.end()) - base};
    }
    return own_mapping_in_the_way(left.begin()->second.is_closing, closer_.defers());
}

}  // namespace zipc::cuda
