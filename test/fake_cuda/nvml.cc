// UCX's CUDA module cannot load without NVML. This one starts, and then knows nothing.

#include <algorithm>
#include <cstddef>

namespace {

enum class Status { success = 0, not_supported = 3 };

}  // namespace

#define ANSWERS(name, status)                            \
    extern "C" [[gnu::visibility("default")]] int name() \
    {                                                    \
        return static_cast<int>(Status::status);         \
    }

ANSWERS(nvmlInit_v2, success)
ANSWERS(nvmlShutdown, success)
ANSWERS(nvmlDeviceGetCount_v2, not_supported)
ANSWERS(nvmlDeviceGetFieldValues, not_supported)
ANSWERS(nvmlDeviceGetGpuFabricInfoV, not_supported)
ANSWERS(nvmlDeviceGetHandleByIndex, not_supported)
ANSWERS(nvmlDeviceGetNvLinkRemotePciInfo, not_supported)
ANSWERS(nvmlDeviceGetHandleByIndex_v2, success)
ANSWERS(nvmlDeviceGetNvLinkRemotePciInfo_v2, not_supported)
ANSWERS(nvmlDeviceGetPciInfo_v3, not_supported)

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
