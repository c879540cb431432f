// The driver's life, its devices and their contexts.

#include "base/ids.h"
#include "fake_cuda/driver.h"

#include <pthread.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

namespace zipc::fake_cuda {
namespace {

constexpr std::uint64_t max_gpus = 32;  // The bits of an Access mask.

// It has no destructor, so that it outlasts those of the thread's other variables.
struct ContextStack {
    std::array<Context*, 64> entries;
    std::size_t depth;
};
thread_local ContextStack stack;

std::uint64_t number_setting(const char* name, std::uint64_t otherwise)
{
    const char* text = std::getenv(name);
    if (text == nullptr) {
        return otherwise;
    }
    char* end = nullptr;
    const std::uint64_t value = std::strtoull(text, &end, 10);
    if (end == text || *end != '\0') {
        std::fprintf(stderr, "fake CUDA: %s must be a number, not '%s'\n", name, text);
        std::abort();
    }
    return value;
}

// The list ends at the first entry that names no new GPU.
std::vector<Gpu> visible_gpus()
{
    const std::uint64_t count = std::min(number_setting("FAKE_CUDA_DEVICES", 2), max_gpus);
    std::vector<Gpu> visible;
    const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
    if (list == nullptr) {
        for (unsigned index = 0; index < count; ++index) {
            visible.push_back(Gpu{index});
        }
        return visible;
    }
    for (unsigned seen = 0;;) {
        char* end = nullptr;
        const std::uint64_t index = std::strtoull(list, &end, 10);
        if (end == list || index >= count || (seen & bit_of(static_cast<Gpu>(index))) != 0) {
            return visible;
        }
        visible.push_back(static_cast<Gpu>(index));
        seen |= bit_of(visible.back());
        list = *end == ',' ? end + 1 : end;
    }
}

Settings read_settings()
{
    const char* name = std::getenv("FAKE_CUDA_MACHINE");
    std::uint64_t hash = 1;
    for (const char letter : std::string_view(name == nullptr ? "" : name)) {
        hash = mix(hash, static_cast<unsigned char>(letter));
    }
    Settings settings;
    settings.visible = visible_gpus();
    settings.machine = MachineId{hash};
    settings.memory = number_setting("FAKE_CUDA_MEMORY", 16 * KiB * MiB);
    settings.version = driver_version();
    settings.peer_access = number_setting("FAKE_CUDA_PEER_ACCESS", 1) != 0;
    settings.imex = number_setting("FAKE_CUDA_IMEX", 1) != 0;
    settings.seed = number_setting("FAKE_CUDA_SEED", 1);
    return settings;
}

void after_fork_in_child()
{
    driver().phase = Driver::Phase::forked;
    leave_machine_after_fork();
    driver().mutex.unlock();
}

void at_exit()
{
    const std::lock_guard lock(driver().mutex);
    if (driver().phase == Driver::Phase::running) {
        driver().phase = Driver::Phase::exited;
        driver().work_finished.notify_all();
    }
}

Context& add_context(CUdevice device)
{
    const auto context = std::make_shared<Context>();
    driver().every_context.push_back(context);
    context->handle = driver().contexts.add(context);
    context->device = device;
    return *context;
}

CUresult initialise()
{
    Driver& state = driver();
    state.settings = read_settings();
    if (state.settings.visible.empty()) {
        return CUDA_ERROR_NO_DEVICE;
    }
    if (!reserve_device_space() || !join_machine(state.settings.machine) || !start_worker()) {
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    for (CUdevice device = 0; state.has_device(device); ++device) {
        add_context(device).primary = true;
    }
    ::pthread_atfork([] { driver().mutex.lock(); }, [] { driver().mutex.unlock(); },
                     after_fork_in_child);
    std::atexit(at_exit);
    state.phase = Driver::Phase::running;
    return CUDA_SUCCESS;
}

Context& primary_of(CUdevice device)
{
    return *driver().every_context[device];
}

void activate(Context& context)
{
    static unsigned long long last_id = 0;
    context.alive = true;
    context.id = ++last_id;
    context.synchronous_copies = false;
    context.default_stream = std::make_shared<Stream>();
    context.default_stream->context = &context;
}

CUresult finish_context(const Context& context)
{
    return finish_work([&](const Stream& on, const Work&) { return on.context == &context; });
}

// Mapped and pooled memory belongs to no context, and stays.
void deactivate(Context& context)
{
    Driver& state = driver();
    finish_context(context);
    context.alive = false;
    const auto owned = [&](const auto& object) { return object.context == &context; };
    state.streams.remove_if(owned);
    state.events.remove_if(owned);
    state.modules.remove_if(owned);
    for (auto next = state.regions.begin(); next != state.regions.end();) {
        next = owned(next->second) ? state.regions.erase(next) : std::next(next);
    }
}

void push(Context& context)
{
    if (stack.depth == stack.entries.size()) {
        breach("%zu contexts were pushed and never popped", stack.depth);
    }
    stack.entries[stack.depth++] = &context;
}

template <typename Body>
CUresult on_device(const char* name, CUdevice device, Body body)
{
    return call(name, Needs::initialisation,
                [&] { return driver().has_device(device) ? body() : CUDA_ERROR_INVALID_DEVICE; });
}

// A null handle means the current context.
template <typename Body>
CUresult on_context(const char* name, CUcontext handle, Body body)
{
    return call(name, handle == nullptr ? Needs::context : Needs::no_fault, [&] {
        Context& context = handle == nullptr ? *current_context() : *driver().contexts.at(handle);
        return context.alive ? body(context) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    });
}

}  // namespace

CUdevice Driver::device_of(Gpu gpu, CUdevice otherwise) const
{
    for (CUdevice device = 0; has_device(device); ++device) {
        if (gpu_of(device) == gpu) {
            return device;
        }
    }
    return otherwise;
}

int driver_version()
{
    return driver().phase == Driver::Phase::fresh
               ? static_cast<int>(number_setting("FAKE_CUDA_VERSION", 13000))
               : driver().settings.version;
}

Context* current_context()
{
    return stack.depth == 0 ? nullptr : stack.entries[stack.depth - 1];
}

CUresult create_context_3020(CUcontext* handle, unsigned flags, CUdevice device)
{
    return cuCtxCreate(handle, nullptr, flags, device);
}

CUresult create_context_11040(CUcontext* handle, CUexecAffinityParam* /*affinities*/, int /*count*/,
                              unsigned flags, CUdevice device)
{
    return cuCtxCreate(handle, nullptr, flags, device);
}

}  // namespace zipc::fake_cuda

using namespace zipc::fake_cuda;

CUresult cuInit(unsigned flags)
{
    return call("cuInit", Needs::nothing, [&] {
        switch (driver().phase) {
        case Driver::Phase::forked:
            return CUDA_ERROR_NOT_INITIALIZED;
        case Driver::Phase::exited:
            return CUDA_ERROR_DEINITIALIZED;
        case Driver::Phase::running:
            return flags == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
        default:
            return flags == 0 ? initialise() : CUDA_ERROR_INVALID_VALUE;
        }
    });
}

CUresult cuDriverGetVersion(int* version)
{
    return call("cuDriverGetVersion", Needs::nothing, [&] {
        *version = driver_version();
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceGetCount(int* count)
{
    return call("cuDeviceGetCount", Needs::initialisation, [&] {
        *count = static_cast<int>(driver().settings.visible.size());
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal)
{
    return on_device("cuDeviceGet", ordinal, [&] {
        *device = ordinal;
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device)
{
    return on_device("cuDeviceGetName", device, [&] {
        std::snprintf(name, size, "Fake GPU");
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device)
{
    return on_device("cuDeviceGetUuid", device, [&] {
        const std::array words{zipc::raw(driver().settings.machine),
                               zipc::raw(driver().gpu_of(device))};
        static_assert(sizeof(words) == sizeof(*uuid));
        std::memcpy(uuid, words.data(), sizeof(words));
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device)
{
    return on_device("cuDeviceTotalMem", device, [&] {
        *bytes = driver().settings.memory;
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device)
{
    return on_device("cuDeviceGetAttribute", device, [&] {
        switch (static_cast<int>(attribute)) {  // An older toolkit's enumeration lacks some.
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
            *value = 9;
            break;
        case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
            *value = 0xc0 + static_cast<int>(driver().gpu_of(device));
            break;
        case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
        case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
        case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
            *value = 1;
            break;
        default:
            *value = 0;
        }
        return CUDA_SUCCESS;
    });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer)
{
    return on_device("cuDeviceCanAccessPeer", device, [&] {
        if (!driver().has_device(peer)) {
            return CUDA_ERROR_INVALID_DEVICE;
        }
        *can = static_cast<int>(device != peer && driver().settings.peer_access);
        return CUDA_SUCCESS;
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device)
{
    return on_device("cuDevicePrimaryCtxRetain", device, [&] {
        Context& context = primary_of(device);
        if (!context.alive) {
            activate(context);
        }
        ++context.retains;
        *handle = context.handle;
        return CUDA_SUCCESS;
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    return give_back("cuDevicePrimaryCtxRelease", Needs::initialisation, [&] {
        if (!driver().has_device(device)) {
            return CUDA_ERROR_INVALID_DEVICE;
        }
        Context& context = primary_of(device);
        if (context.retains == 1) {
            finish_context(context);  // First, since another thread may retain it meanwhile.
        }
        if (context.retains == 0) {
            return CUDA_ERROR_INVALID_CONTEXT;
        }
        if (--context.retains == 0) {
            deactivate(context);
        }
        return CUDA_SUCCESS;
    });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    return on_device("cuDevicePrimaryCtxReset", device, [&] {
        deactivate(primary_of(device));
        return CUDA_SUCCESS;
    });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active)
{
    return on_device("cuDevicePrimaryCtxGetState", device, [&] {
        *flags = 0;
        *active = static_cast<int>(primary_of(device).alive);
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxCreate(CUcontext* handle, CUctxCreateParams* /*parameters*/, unsigned flags,
                     CUdevice device)
{
    return on_device("cuCtxCreate", device, [&] {
        Context& context = add_context(device);
        activate(context);
        context.synchronous_copies = (flags & CU_CTX_SYNC_MEMOPS) != 0;
        push(context);
        *handle = context.handle;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxDestroy(CUcontext handle)
{
    return give_back("cuCtxDestroy", Needs::initialisation, [&] {
        Context& context = *driver().contexts.at(handle);
        if (context.primary) {
            return CUDA_ERROR_INVALID_CONTEXT;
        }
        deactivate(context);
        driver().contexts.remove(handle);
        if (current_context() == &context) {
            --stack.depth;
        }
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxGetCurrent(CUcontext* handle)
{
    return call("cuCtxGetCurrent", Needs::initialisation, [&] {
        *handle = current_context() == nullptr ? nullptr : current_context()->handle;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxSetCurrent(CUcontext handle)
{
    return call("cuCtxSetCurrent", Needs::initialisation, [&] {
        if (stack.depth > 0) {
            --stack.depth;
        }
        if (handle != nullptr) {
            push(*driver().contexts.at(handle));
        }
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxPushCurrent(CUcontext handle)
{
    return call("cuCtxPushCurrent", Needs::initialisation, [&] {
        if (handle == nullptr) {
            return CUDA_ERROR_INVALID_VALUE;
        }
        push(*driver().contexts.at(handle));
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxPopCurrent(CUcontext* handle)
{
    return give_back("cuCtxPopCurrent", Needs::initialisation, [&] {
        if (stack.depth == 0) {
            return CUDA_ERROR_INVALID_CONTEXT;
        }
        if (handle != nullptr) {
            *handle = current_context()->handle;
        }
        --stack.depth;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle)
{
    return on_context("cuCtxGetDevice", handle, [&](const Context& context) {
        *device = context.device;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxGetDevice(CUdevice* device)
{
    return cuCtxGetDevice_v2(device, nullptr);
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long* id)
{
    return on_context("cuCtxGetId", handle, [&](const Context& context) {
        *id = context.id;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxGetFlags(unsigned* flags)
{
    return on_context("cuCtxGetFlags", nullptr, [&](const Context& context) {
        *flags = context.synchronous_copies ? unsigned{CU_CTX_SYNC_MEMOPS} : 0U;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxSetFlags(unsigned flags)
{
    return on_context("cuCtxSetFlags", nullptr, [&](Context& context) {
        context.synchronous_copies = (flags & CU_CTX_SYNC_MEMOPS) != 0;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxSynchronize_v2(CUcontext handle)
{
    return on_context("cuCtxSynchronize", handle, finish_context);
}

CUresult cuCtxSynchronize()
{
    return cuCtxSynchronize_v2(nullptr);
}
