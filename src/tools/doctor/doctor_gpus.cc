// The doctor's look at GPUs. No finding here is a failure: zipc serves host memory without them.

#include "tools/doctor/doctor.h"
#include "tools/trial/gpu.h"
#include "tools/trial/trial.h"

#include <iostream>

namespace zipc::tool {
namespace {

const std::string unusable_mark = "; unusable: ";

// Only the job can show whether it has such mappings, and zipc's warning then points here.
void advise_on_other_mappings(Diagnosis& diagnosis)
{
    const std::string transports = current_value("UCX_TLS");
    const auto lists = [&](const std::string& name) {
        return (',' + transports.substr(transports.find('^') + 1) + ',').find(',' + name + ',') !=
               std::string::npos;
    };
    const bool is_named = lists("cuda_ipc") || lists("cuda") || lists("all");
    const bool has_cuda_ipc = transports.empty() || is_named != (transports[0] == '^');
    std::string remedy =
        "if a job warns of that, have it open its own CUDA IPC handles in the primary context, and "
        "close them before their memory is freed";
    if (has_cuda_ipc) {
        remedy +=
            ". If it opens none, set UCX_TLS=^cuda_ipc, which also gives up NVLink between hosts";
    }
    diagnosis.add(
        "gpu-mappings", Verdict::note,
        std::string("a mapping that the application") + (has_cuda_ipc ? " or cuda_ipc" : "") +
            " holds can keep zipc_cuda from a peer's memory, which then goes through the host",
        remedy);
}

void try_transfer(const FoundUcx& ucx, Diagnosis& diagnosis)
{
    if (ucx.release < Release{16}) {
        diagnosis.add("gpu-transfer", Verdict::note,
                      "not tried: before 1.16, UCP sends GPU memory only in messages",
                      "for puts and gets in GPU memory, use UCX 1.16 or later");
        return;
    }
    std::vector<Variable> variables = loading_environment(Installation());
    variables.push_back({"UCX_TLS", "zipc,zipc_cuda,cuda_copy,self"});
    const TrialResult result =
        run_trial({ucx.libucp, Memory::gpu, {Operation::get, Operation::put}, {MiB}}, variables);
    if (result.passed() && result.counters["cuda_get_bytes"] != 0) {
        diagnosis.add("gpu-transfer", Verdict::ok,
                      "zipc_cuda carries cudaMalloc memory between two processes on GPU 0; every "
                      "byte is right");
        advise_on_other_mappings(diagnosis);
        return;
    }
    const std::string complaint = result.transcript.complaint();
    diagnosis.add_complaint("gpu-transfer", Verdict::warning, "zipc_cuda is not used: ",
                            complaint.empty() ? "UCX chose another route" : complaint,
                            "use a UCX with CUDA modules, and build zipc for it with --with-cuda");
}

}  // namespace

void inspect_gpus()
{
    if (::dlopen(cuda_driver, RTLD_LAZY) == nullptr) {
        return;
    }
    for (int device = 0, count = Gpu::count(); device < count; ++device) {
        const Gpu gpu(device);
        std::string usable;
        std::string unusable;
        for (const auto& [name, is_usable] : gpu.handle_kinds()) {
            std::string& list = is_usable ? usable : unusable;
            list += (list.empty() ? "" : ", ") + std::string(name);
        }
        std::cout << finding_tag << "GPU " << device << ", " << gpu.name() << ", shares "
                  << (usable.empty() ? "nothing" : usable)
                  << (unusable.empty() ? "" : unusable_mark + unusable) << std::endl;
    }
}

void check_gpus(const std::optional<FoundUcx>& working_ucx, Diagnosis& diagnosis)
{
    const Transcript inspection = run_self({"inspect-gpus"});
    const std::vector<std::string> gpus = inspection.tagged(finding_tag);
    for (const std::string& gpu : gpus) {
        if (gpu.find(unusable_mark) == std::string::npos) {
            diagnosis.add("gpu", Verdict::ok, gpu);
        } else {
            diagnosis.add(
                "gpu", Verdict::note, gpu,
                "allocate one of the usable kinds; fabric handles need access to an IMEX channel");
        }
    }
    if (!inspection.failure.empty()) {
        diagnosis.add_complaint("gpu", Verdict::warning, "", inspection.complaint(),
                                "check the driver with nvidia-smi");
    } else if (gpus.empty()) {
        diagnosis.add("gpu", Verdict::note,
                      "there is no CUDA driver or no GPU, so zipc_cuda stays out");
    } else if (working_ucx) {
        try_transfer(*working_ucx, diagnosis);
    }
}

}  // namespace zipc::tool
