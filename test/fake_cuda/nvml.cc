// UCX's CUDA module cannot load without NVML. This one starts, and then knows nothing.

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
ANSWERS(nvmlDeviceGetGpuFabricInfo, not_supported)
ANSWERS(nvmlDeviceGetHandleByIndex_v2, not_supported)
ANSWERS(nvmlDeviceGetNvLinkRemotePciInfo_v2, not_supported)
ANSWERS(nvmlDeviceGetPciInfo_v3, not_supported)

extern "C" [[gnu::visibility("default")]] const char* nvmlErrorString()
{
    return "not supported by the NVML stub";
}
