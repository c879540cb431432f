#include "cuda/driver/bandwidth.h"

#include <dlfcn.h>

#include <cmath>

namespace zipc::cuda {
namespace {

constexpr double one_nvlink = 25e9;
constexpr unsigned max_nvlinks = 18;
constexpr double one_pcie_3_lane =
    0.8e9;                             // Less the protocol's overhead. Each generation doubles it.
constexpr double unknown_link = 25e9;  // 16 lanes of PCIe 4.

// NVML, which comes with the driver. It sees all GPUs, whatever CUDA_VISIBLE_DEVICES says.
class Nvml {
public:
    using Device = struct OpaqueDevice*;

    // Never closed, since other users of NVML may have started threads in it.
    Nvml()
        : library_(::dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL)),
          started_(call("nvmlInit_v2"))
    {
    }
    Nvml(const Nvml&) = delete;
    Nvml& operator=(const Nvml&) = delete;
    ~Nvml()
    {
        if (started_) {
            call("nvmlShutdown");
        }
    }

    // False if the function is missing or fails.
    template <typename... Arguments>
    bool call(const char* name, Arguments... arguments) const
    {
        auto* function = library_ == nullptr ? nullptr : ::dlsym(library_, name);
        return function != nullptr &&
               reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
    }

private:
    void* const library_;
    const bool started_;
};

double ask_nvml()
{
    const Nvml nvml;
    Nvml::Device first = nullptr;
    Nvml::Device second = nullptr;
    if (!nvml.call("nvmlDeviceGetHandleByIndex_v2", 0U, &first)) {
        return unknown_link;
    }
    if (!nvml.call("nvmlDeviceGetHandleByIndex_v2", 1U, &second)) {
        return max_nvlinks * one_nvlink;  // Peers share the one GPU, which is at least this fast.
    }
    unsigned live_links = 0;
    for (unsigned link = 0; link < max_nvlinks; ++link) {
        unsigned is_active = 0;
        nvml.call("nvmlDeviceGetNvLinkState", first, link, &is_active);
        live_links += is_active != 0 ? 1 : 0;
    }
    if (live_links != 0) {
        return live_links * one_nvlink;
    }
    unsigned generation = 0;
    unsigned lanes = 0;
    const bool knows_pcie = nvml.call("nvmlDeviceGetMaxPcieLinkGeneration", first, &generation) &&
                            nvml.call("nvmlDeviceGetMaxPcieLinkWidth", first, &lanes) && lanes != 0;
    return knows_pcie ? std::ldexp(lanes * one_pcie_3_lane, static_cast<int>(generation) - 3)
                      : unknown_link;
}

}  // namespace

double estimate_bandwidth_between_gpus()
{
    static const double bandwidth = ask_nvml();
    return bandwidth;
}

}  // namespace zipc::cuda
