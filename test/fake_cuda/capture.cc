// Graph capture in the global mode, as far as it restricts other calls. Nothing is recorded.

#include "fake_cuda/driver.h"

#include <algorithm>
#include <array>
#include <utility>

namespace zipc::fake_cuda {
namespace {

thread_local CUstreamCaptureMode thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

}  // namespace

CUresult check_capture(std::string_view call)
{
    static constexpr std::array unsafe{
        "cuEventQuery",  "cuIpcCloseMemHandle", "cuIpcOpenMemHandle",  "cuMemAlloc",
        "cuMemFree",     "cuMemHostRegister",   "cuMemHostUnregister", "cuModuleLoadData",
        "cuStreamQuery", "cuStreamSynchronize"};
    if (driver().capture == Driver::Capture::none ||
        thread_capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL ||
        std::find(unsafe.begin(), unsafe.end(), call) == unsafe.end()) {
        return CUDA_SUCCESS;
    }
    driver().capture = Driver::Capture::spoilt;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

}  // namespace zipc::fake_cuda

using namespace zipc::fake_cuda;

CUresult cuStreamBeginCapture(CUstream /*stream*/, CUstreamCaptureMode mode)
{
    return call("cuStreamBeginCapture", Needs::context, [&] {
        if (mode != CU_STREAM_CAPTURE_MODE_GLOBAL || driver().capture != Driver::Capture::none) {
            return CUDA_ERROR_NOT_SUPPORTED;
        }
        driver().capture = Driver::Capture::active;
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamEndCapture(CUstream /*stream*/, CUgraph* graph)
{
    return call("cuStreamEndCapture", Needs::context, [&] {
        *graph = nullptr;
        return std::exchange(driver().capture, Driver::Capture::none) == Driver::Capture::active
                   ? CUDA_SUCCESS
                   : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode)
{
    return call("cuThreadExchangeStreamCaptureMode", Needs::initialisation, [&] {
        std::swap(*mode, thread_capture_mode);
        return CUDA_SUCCESS;
    });
}
