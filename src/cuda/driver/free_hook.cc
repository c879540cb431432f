#include "cuda/driver/free_hook.h"

#include "base/library.h"
#include "base/log.h"
#include "uct/abi.h"

namespace zipc::cuda {
namespace {

// No memory lies here, so unmapping it does nothing but run the hook.
constexpr Address unmapped_page{4 * KiB};

thread_local bool is_unmapping_own_memory = false;

// UCX keeps the way into the driver's own function in a variable of its CUDA hooks' module.
PFN_cuMemUnmap_v10020 find_unhooked_unmap()
{
    for (const std::filesystem::path& file : loaded_libraries("libucm_cuda")) {
        const LoadedLibrary hooks(file.c_str());
        const auto* original = hooks.find<PFN_cuMemUnmap_v10020>("ucm_orig_cuMemUnmap");
        if (original != nullptr && hooks.find<void()>("ucm_event_enter") == abi::ucm_event_enter) {
            return *original;
        }
    }
    return nullptr;
}

}  // namespace

FreeHook::FreeHook(Handler handler)
    : handler_(std::move(handler)),
      is_installed_(ucm_set_event_handler(UCM_EVENT_MEM_TYPE_FREE, 0, on_event, this) == UCS_OK)
{
}

FreeHook::~FreeHook()
{
    if (is_installed_) {
        ucm_unset_event_handler(UCM_EVENT_MEM_TYPE_FREE, on_event, this);
    }
}

// UCX accepts a handler even where it has hooked nothing, so only a trial tells.
bool FreeHook::is_complete()
{
    std::call_once(tested_, [] { driver().vmm_unmap.unchecked(device_pointer(unmapped_page), 1); });
    return is_complete_;
}

void FreeHook::on_event(ucm_event_type_t /*type*/, ucm_event_t* event, void* self) noexcept
{
    auto& hook = *static_cast<FreeHook*>(self);
    const Range freed{address_of(event->mem_type.address), event->mem_type.size};
    if (freed.base == unmapped_page) {
        hook.is_complete_ = true;
    } else if (!is_unmapping_own_memory && !hook.stamp_.inherited()) {
        ++hook.frees_;
        hook.handler_(freed);
    }
}

void FreeHook::unmap_unhooked(Range range) noexcept
{
    guarded([range] {
        static const auto unhooked = find_unhooked_unmap();
        if (unhooked == nullptr) {
            driver().vmm_unmap.unchecked(device_pointer(range.base), range.length);
            return;
        }
        // UCX heard of the mapping, so its caches must hear of the end.
        ucm_event_t event{};
        event.mem_type.address = reinterpret_cast<std::byte*>(raw(range.base));
        event.mem_type.size = range.length;
        event.mem_type.mem_type = UCS_MEMORY_TYPE_CUDA;
        is_unmapping_own_memory = true;
        abi::ucm_event_enter();
        abi::ucm_event_dispatch(UCM_EVENT_MEM_TYPE_FREE, &event);
        abi::ucm_event_leave();
        is_unmapping_own_memory = false;
        unhooked(device_pointer(range.base), range.length);
    });
}

}  // namespace zipc::cuda
