// UCX's CUDA module cannot load without NVML. This one knows only how its GPUs are linked: each has
// FAKE_CUDA_NVLINKS live NVLinks, and 16 lanes of PCIe 4.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace {

enum class Status { success = 0, invalid_argument = 2, not_supported = 3 };

struct FieldValue {
    unsigned field;
    unsigned scope;
    std::int64_t timestamp;
    std::int64_t latency;
    int type;
    Status status;
    std::uint64_t value;
};

unsigned setting(const char* name, unsigned otherwise)
{
    const char* text = std::getenv(name);
    return text == nullptr ? otherwise : std::strtoul(text, nullptr, 10);
}

Status succeed_with(unsigned* slot, unsigned value)
{
    *slot = value;
    return Status::success;
}

}  // namespace

#define ANSWERS(name, status)                            \
    extern "C" [[gnu::visibility("default")]] int name() \
    {                                                    \
        return static_cast<int>(Status::status);         \
    }

ANSWERS(nvmlInit_v2, success)
ANSWERS(nvmlShutdown, success)
ANSWERS(nvmlDeviceGetCount_v2, not_supported)
ANSWERS(nvmlDeviceGetGpuFabricInfoV, not_supported)
ANSWERS(nvmlDeviceGetHandleByIndex, not_supported)
ANSWERS(nvmlDeviceGetNvLinkRemotePciInfo, not_supported)
ANSWERS(nvmlDeviceGetNvLinkRemotePciInfo_v2, not_supported)
ANSWERS(nvmlDeviceGetPciInfo_v3, not_supported)

#pragma GCC visibility push(default)
extern "C" {

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device)
{
    *device = nullptr;
    const bool exists = index < setting("FAKE_CUDA_DEVICES", 2);
    return static_cast<int>(exists ? Status::success : Status::invalid_argument);
}

int nvmlDeviceGetNvLinkState(void* /*device*/, unsigned link, unsigned* is_active)
{
    const bool exists = link < setting("FAKE_CUDA_NVLINKS", 18);
    return static_cast<int>(exists ? succeed_with(is_active, 1) : Status::not_supported);
}

// The call succeeds, and each field has a status of its own.
int nvmlDeviceGetFieldValues(void* /*device*/, int count, FieldValue* fields)
{
    std::for_each(fields, fields + count,
                  [](FieldValue& each) { each.status = Status::not_supported; });
    return static_cast<int>(Status::success);
}

int nvmlDeviceGetMaxPcieLinkGeneration(void* /*device*/, unsigned* generation)
{
    return static_cast<int>(succeed_with(generation, 4));
}

int nvmlDeviceGetMaxPcieLinkWidth(void* /*device*/, unsigned* lanes)
{
    return static_cast<int>(succeed_with(lanes, 16));
}
}
#pragma GCC visibility pop

// Older releases of UCX log an error if this fails. Zeros say that there is no fabric.
extern "C" [[gnu::visibility("default")]] int nvmlDeviceGetGpuFabricInfo(void* /*device*/,
                                                                         std::byte* info)
{
    constexpr std::size_t info_size = 28;
    std::fill_n(info, info_size, std::byte{});
    return static_cast<int>(Status::success);
}

extern "C" [[gnu::visibility("default")]] const char* nvmlErrorString()
{
    return "not supported by the NVML stub";
}
