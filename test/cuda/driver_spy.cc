#include "cuda/driver_spy.h"

#include "cuda/driver/toolkit.h"

#include <dlfcn.h>

#include <atomic>
#include <string_view>
#include <thread>

namespace zipc::test::spy {
namespace {

std::atomic<std::uint64_t> opens_tried{0};
std::atomic<std::uint64_t> closes_made{0};
std::atomic<std::int64_t> imports{0};
std::atomic<bool> copies_are_held{false};

// The driver's function behind each wrapper.
template <auto Wrapper>
std::atomic<decltype(Wrapper)> real{nullptr};

CUresult count_import(CUresult result)
{
    imports += result == CUDA_SUCCESS ? 1 : 0;
    return result;
}

CUresult count_release(CUresult result)
{
    --imports;
    return result;
}

CUresult open_handle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags)
{
    ++opens_tried;
    return count_import(real<open_handle>.load()(address, handle, flags));
}

CUresult close_handle(CUdeviceptr address)
{
    const CUresult result = real<close_handle>.load()(address);
    ++closes_made;
    return count_release(result);
}

CUresult reserve(CUdeviceptr* address, std::size_t size, std::size_t alignment, CUdeviceptr hint,
                 unsigned long long flags)
{
    return count_import(real<reserve>.load()(address, size, alignment, hint, flags));
}

CUresult unreserve(CUdeviceptr address, std::size_t size)
{
    return count_release(real<unreserve>.load()(address, size));
}

CUresult import_pointer(CUdeviceptr* address, CUmemoryPool pool, CUmemPoolPtrExportData* data)
{
    return count_import(real<import_pointer>.load()(address, pool, data));
}

CUresult free_pointer(CUdeviceptr address)
{
    return count_release(real<free_pointer>.load()(address));
}

void wait_while_held(CUstream /*stream*/, CUresult /*status*/, void* /*argument*/)
{
    while (copies_are_held) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream)
{
    if (copies_are_held) {
        cuStreamAddCallback(stream, wait_while_held, nullptr, 0);
    }
    return real<copy>.load()(to, from, size, stream);
}

template <auto Wrapper>
void wrap(std::string_view wrapped, std::string_view asked, void** function)
{
    if (asked == wrapped && *function != nullptr) {
        real<Wrapper> = reinterpret_cast<decltype(Wrapper)>(*function);
        *function = reinterpret_cast<void*>(Wrapper);
    }
}

}  // namespace

std::uint64_t open_attempts()
{
    return opens_tried;
}

std::uint64_t closes()
{
    return closes_made;
}

std::int64_t live_imports()
{
    return imports;
}

void hold_copies(bool held)
{
    copies_are_held = held;
}

}  // namespace zipc::test::spy

extern "C" [[gnu::visibility("default")]] CUresult cuGetProcAddress_v2(
    const char* symbol, void** pfn, int cudaVersion, cuuint64_t flags,
    CUdriverProcAddressQueryResult* symbolStatus)
{
    using namespace zipc::test::spy;
    static const auto find =
        reinterpret_cast<PFN_cuGetProcAddress_v12000>(::dlsym(RTLD_NEXT, "cuGetProcAddress_v2"));
    const CUresult result = find(symbol, pfn, cudaVersion, flags, symbolStatus);
    if (result == CUDA_SUCCESS) {
        wrap<open_handle>("cuIpcOpenMemHandle", symbol, pfn);
        wrap<close_handle>("cuIpcCloseMemHandle", symbol, pfn);
        wrap<reserve>("cuMemAddressReserve", symbol, pfn);
        wrap<unreserve>("cuMemAddressFree", symbol, pfn);
        wrap<import_pointer>("cuMemPoolImportPointer", symbol, pfn);
        wrap<free_pointer>("cuMemFree", symbol, pfn);
        wrap<copy>("cuMemcpyAsync", symbol, pfn);
    }
    return result;
}
