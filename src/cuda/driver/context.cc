#include "cuda/driver/context.h"

#include "base/fallbacks.h"
#include "base/log.h"
#include "cuda/driver/gather.h"
#include "cuda/driver/gather_image.h"
#include "cuda/driver/time_limits.h"

namespace zipc::cuda {
namespace {

// That of this thread's innermost scope, if it is one of ours.
thread_local const Context* innermost_context = nullptr;

CUresult current_id(ContextId& id) noexcept
{
    unsigned long long value = 0;
    const CUresult code = driver().context_id.unchecked(nullptr, &value);
    id = ContextId{value};
    return code;
}

Error reset_failure(CUdevice device)
{
    return failure(UCS_ERR_IO_ERROR,
                   "GPU %d was reset during a transfer; flush before resetting a device", device);
}

}  // namespace

Result<Scope> Scope::push(CUcontext context)
{
    if (const Outcome pushed = driver().context_push(context); !pushed) {
        return pushed.error();
    }
    return Scope(nullptr, true);
}

Scope::Scope(const Context* entered, bool pushed) noexcept
    : outer_(std::exchange(innermost_context, entered)), pushed_(pushed)
{
}

Scope::~Scope()
{
    if (!outer_) {
        return;
    }
    innermost_context = *outer_;
    if (pushed_) {
        CUcontext popped = nullptr;
        driver().context_pop.unchecked(&popped);
    }
}

Result<std::shared_ptr<Context>> Context::retain(CUdevice device)
{
    const RelaxedCapture relaxed;
    CUcontext handle = nullptr;
    if (const Outcome retained = driver().primary_retain(&handle, device); !retained) {
        return retained.error();
    }
    std::shared_ptr<Context> context(new Context(device, handle));
    const auto scope = Scope::push(handle);
    if (!scope) {
        return scope.error();
    }
    if (const CUresult code = current_id(context->id_); code != CUDA_SUCCESS) {
        return driver_failure(driver().context_id.name, code);
    }
    return context;
}

void Context::load_gather_kernel()
{
    const auto scope = enter();
    CUmodule module = nullptr;
    CUfunction kernel = nullptr;
    Outcome loaded = scope ? driver().module_load(&module, gather_image().data) : scope.error();
    if (loaded) {
        module_ = module;
        loaded = driver().module_function(&kernel, module, gather_kernel_name);
    }
    if (loaded) {
        kernel_ = kernel;
    } else {
        note_fallback("copying without the gather kernel: " + loaded.error().text);
    }
}

Context::~Context()
{
    if (module_ != nullptr) {
        give_back([this] { driver().module_unload.unchecked(module_); });
    }
    driver().primary_release.unchecked(device_);
}

Result<Scope> Context::enter()
{
    ContextId current{};
    if (was_reset_) {
        return reset_failure(device_);
    }
    if (innermost_context == this || (current_id(current) == CUDA_SUCCESS && current == id_)) {
        return Scope(this, false);
    }
    CUresult code = driver().context_push.unchecked(handle_);
    const bool pushed = code == CUDA_SUCCESS;
    Scope scope(this, pushed);
    if (pushed) {
        code = current_id(current);
    }
    if (code == CUDA_ERROR_CONTEXT_IS_DESTROYED || code == CUDA_ERROR_INVALID_CONTEXT ||
        (code == CUDA_SUCCESS && current != id_)) {
        was_reset_ = true;
        return reset_failure(device_);
    }
    if (!pushed) {
        return driver_failure(driver().context_push.name, code);
    }
    return scope;  // Any other error is a sticky one, which the caller's own call will meet.
}

std::optional<Scope> Context::enter_to_give_back() noexcept
{
    std::optional<Scope> entered;
    // There is no later chance, so a failure is tried again.
    for (int attempt = 0; attempt < 2 && !entered; ++attempt) {
        guarded([&] {
            if (auto scope = enter()) {
                entered.emplace(std::move(*scope));
            }
        });
    }
    return entered;
}

void Context::report_fault(const Error& error) noexcept
{
    if (!fault_reported_.exchange(true)) {
        report(error);
    }
}

// Unloading a module may synchronise the device, and so may the last release of a context.
Contexts::~Contexts()
{
    if (!by_device_.empty()) {
        guarded([this] { closer_.post([released = std::move(by_device_)] {}); });
    }
}

Result<Contexts::Entered> Contexts::enter(CUdevice device)
{
    for (bool first_try = true;; first_try = false) {
        auto context = latest(device);
        if (!context) {
            return context.error();
        }
        auto scope = (*context)->enter();
        if (scope) {
            return Entered{std::move(*context), std::move(*scope)};
        }
        if (!first_try || !(*context)->was_reset()) {
            return scope.error();
        }
    }
}

Result<std::shared_ptr<Context>> Contexts::latest(CUdevice device)
{
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Context>& known = by_device_[device];
    if (known == nullptr || known->was_reset()) {
        auto fresh = Context::retain(device);
        if (!fresh) {
            return fresh;
        }
        known = std::move(*fresh);
        if (with_kernel_) {
            closer_.post([context = known] { context->load_gather_kernel(); });
            closer_.catch_up(wait_for_close);
        }
    }
    return known;
}

std::optional<CUdevice> Contexts::device_known_to_ucx_as(ucs_sys_device_t name)
{
    const std::lock_guard lock(mutex_);
    const auto [entry, is_new] = by_ucx_name_.try_emplace(name);
    ucs_sys_bus_id_t bus{};
    if (is_new && name != UCS_SYS_DEVICE_ID_UNKNOWN &&
        ucs_topo_get_device_bus_id(name, &bus) == UCS_OK) {
        int count = 0;
        driver().device_count.unchecked(&count);
        for (CUdevice device = 0; device < count; ++device) {
            const auto has = [device](CUdevice_attribute attribute, int wanted) {
                int value = -1;
                driver().device_attribute.unchecked(&value, attribute, device);
                return value == wanted;
            };
            if (has(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, bus.domain) &&
                has(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, bus.bus) &&
                has(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, bus.slot)) {
                entry->second = device;
            }
        }
    }
    return entry->second;
}

std::optional<CUdevice> device_in_use() noexcept
{
    CUdevice device = 0;
    if (driver().context_device.unchecked(&device) == CUDA_SUCCESS) {
        return device;
    }
    int count = 0;
    driver().device_count.unchecked(&count);
    for (device = 0; device < count; ++device) {
        unsigned flags = 0;
        int active = 0;
        if (driver().primary_state.unchecked(device, &flags, &active) == CUDA_SUCCESS &&
            active != 0) {
            return device;
        }
    }
    return std::nullopt;
}

}  // namespace zipc::cuda
