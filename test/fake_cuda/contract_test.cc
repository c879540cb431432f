// Shows that the fake driver catches the main breaches, and really shares each kind of memory.

#include "cuda/gather.h"
#include "fake_cuda/control.h"
#include "support/fixture.h"

#include <dlfcn.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <stdexcept>

namespace zipc::test {
namespace {

constexpr std::size_t granule = 2 * MiB;
constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr auto by_fabric = CU_MEM_HANDLE_TYPE_FABRIC;
constexpr CUmemLocation first_gpu{CU_MEM_LOCATION_TYPE_DEVICE, 0};
constexpr CUmemAccessDesc full_access{first_gpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
const pid_t test_program = ::getpid();

// By name, so that this program also loads on a real driver.
#define CONTROL(name) reinterpret_cast<decltype(&(name))>(::dlsym(RTLD_DEFAULT, #name))

void must(CUresult result, int line = __builtin_LINE())
{
    if (result != CUDA_SUCCESS) {
        throw std::runtime_error("CUDA error " + std::to_string(result) + " at line " +
                                 std::to_string(line));
    }
}

// Gives the test's processes a machine of their own, and this one a context and a stream.
CUstream start()
{
    set_variable("FAKE_CUDA_MACHINE", "contract-" + std::to_string(test_program));
    CUcontext context = nullptr;
    CUstream stream = nullptr;
    must(cuInit(0));
    must(cuDevicePrimaryCtxRetain(&context, 0));
    must(cuCtxSetCurrent(context));
    must(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUdeviceptr allocate(std::size_t size)
{
    CUdeviceptr address = 0;
    must(cuMemAlloc(&address, size));
    return address;
}

void put_pattern(CUdeviceptr address, std::size_t size, std::uint64_t seed)
{
    must(cuMemcpyHtoD(address, pattern(size, seed).data(), size));
    must(cuStreamSynchronize(nullptr));
}

bool has_pattern(CUdeviceptr address, std::size_t size, std::uint64_t seed)
{
    Blob bytes(size);
    must(cuMemcpyDtoH(bytes.data(), address, size));
    return holds(all_of(bytes), seed);
}

std::size_t bytes_in_use()
{
    std::size_t available = 0;
    std::size_t total = 0;
    must(cuMemGetInfo(&available, &total));
    return total - available;
}

CUipcMemHandle ipc_handle_of(CUdeviceptr address)
{
    CUipcMemHandle handle{};
    must(cuIpcGetMemHandle(&handle, address));
    return handle;
}

CUdeviceptr open_handle(const CUipcMemHandle& handle)
{
    CUdeviceptr address = 0;
    must(cuIpcOpenMemHandle(&address, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return address;
}

CUmemGenericAllocationHandle create_piece(CUmemAllocationHandleType type)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = type;
    properties.location = first_gpu;
    CUmemGenericAllocationHandle handle = 0;
    must(cuMemCreate(&handle, granule, &properties, 0));
    return handle;
}

// Maps the pieces side by side, and releases their handles.
CUdeviceptr map_pieces(std::size_t count, const std::function<CUmemGenericAllocationHandle()>& next)
{
    CUdeviceptr base = 0;
    must(cuMemAddressReserve(&base, count * granule, 0, 0, 0));
    for (std::size_t index = 0; index < count; ++index) {
        const auto handle = next();
        must(cuMemMap(base + index * granule, granule, 0, handle, 0));
        must(cuMemRelease(handle));
    }
    must(cuMemSetAccess(base, count * granule, &full_access, 1));
    return base;
}

CUresult gather(CUstream stream, cuda::GatherList::Piece piece)
{
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    must(cuModuleLoadData(&module, ""));
    must(cuModuleGetFunction(&function, module, cuda::gather_kernel_name));
    cuda::GatherList list{{piece}};
    void* parameter = &list;
    must(cuLaunchKernel(function, 1, 1, 1, cuda::GatherList::threads_per_block, 1, 1, 0, stream,
                        &parameter, nullptr));
    return cuStreamSynchronize(stream);
}

void unmap_under_a_copy()
{
    CUstream stream = start();
    const CUdeviceptr mapped = map_pieces(1, [] { return create_piece(by_fabric); });
    CONTROL(fake_cuda_hold)(true);
    must(cuMemcpyDtoDAsync(mapped, allocate(64), 64, stream));
    cuMemUnmap(mapped, granule);
}

void submit_overlapping_batch()
{
    CUstream stream = start();
    const CUdeviceptr base = allocate(KiB);
    std::array<CUdeviceptr, 2> to{base, base + 63};
    std::array<CUdeviceptr, 2> from{base + 512, base + 512};
    std::array<std::size_t, 2> sizes{64, 64};
    CUmemcpyAttributes attributes{};
    attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    std::size_t first = 0;
    must(cuMemcpyBatchAsync(to.data(), from.data(), sizes.data(), 2, &attributes, &first, 1,
                            stream));
    cuStreamSynchronize(stream);
}

void use_stream_after_reset()
{
    CUstream stream = start();
    must(cuDevicePrimaryCtxReset(0));
    cuStreamQuery(stream);
}

void call_from_a_callback()
{
    CUstream stream = start();
    must(cuStreamAddCallback(
        stream, [](CUstream own, CUresult, void*) { cuStreamQuery(own); }, nullptr, 0));
    cuStreamSynchronize(stream);
}

void touch_device_memory()
{
    start();
    *reinterpret_cast<volatile char*>(allocate(1)) = 1;
}

class FakeCuda : public ProcessTest {
protected:
    void SetUp() override
    {
        if (std::getenv("FAKE_CUDA") == nullptr) {
            GTEST_SKIP() << "these tests are about the fake driver";
        }
    }
};

TEST_F(FakeCuda, TheCpuCannotTouchDeviceMemory)
{
    EXPECT_DEATH(touch_device_memory(), "");
}

TEST_F(FakeCuda, BreachesAbortAndAreNamed)
{
    EXPECT_DEATH(unmap_under_a_copy(), "unmapped under queued work");
    EXPECT_DEATH(submit_overlapping_batch(), "overlap");
    EXPECT_DEATH(use_stream_after_reset(), "dead stream");
    EXPECT_DEATH(call_from_a_callback(), "cuStreamQuery was called from a stream callback");
}

TEST_F(FakeCuda, ClosingAHandleUnderACopyAborts)
{
    run_pair(
        [](const Wire& wire) {
            start();
            wire.send_value(ipc_handle_of(allocate(64)));
            wire.wait_for_exit();
        },
        [](const Wire& wire) {
            const auto close_early = [handle = wire.receive_value<CUipcMemHandle>()] {
                CUstream stream = start();
                const CUdeviceptr opened = open_handle(handle);
                CONTROL(fake_cuda_hold)(true);
                must(cuMemcpyDtoDAsync(opened, allocate(64), 64, stream));
                cuIpcCloseMemHandle(opened);
            };
            EXPECT_DEATH(close_early(), "closed under queued work");
        });
}

TEST_F(FakeCuda, HeldWorkRunsOnlyWhenAwaited)
{
    run_alone([] {
        CUstream stream = start();
        const CUdeviceptr from = allocate(KiB);
        const CUdeviceptr to = allocate(KiB);
        CONTROL(fake_cuda_hold)(true);
        must(cuMemcpyDtoDAsync(to, from, KiB, stream));
        put_pattern(from, KiB, 1);
        EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
        EXPECT_FALSE(has_pattern(to, KiB, 1));
        must(cuStreamSynchronize(stream));
        EXPECT_TRUE(has_pattern(to, KiB, 1));
    });
}

TEST_F(FakeCuda, AKernelFaultsOnAnotherContextsMemoryAndTheFaultSticks)
{
    run_alone([] {
        CUstream stream = start();
        const CUdeviceptr own = allocate(4 * KiB);
        CUcontext other = nullptr;
        must(cuCtxCreate(&other, nullptr, 0, 0));
        const CUdeviceptr foreign = allocate(KiB);
        must(cuCtxPopCurrent(nullptr));
        put_pattern(own, KiB, 1);
        must(gather(stream, {own + 2 * KiB + 3, own, KiB}));
        EXPECT_TRUE(has_pattern(own + 2 * KiB + 3, KiB, 1));
        EXPECT_EQ(gather(stream, {foreign, own, KiB}), CUDA_ERROR_ILLEGAL_ADDRESS);
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

TEST_F(FakeCuda, AResetKeepsTheHandleAndChangesTheId)
{
    run_alone([] {
        start();
        std::array<CUcontext, 2> handles{};
        std::array<unsigned long long, 2> ids{};
        must(cuCtxGetCurrent(&handles[0]));
        must(cuCtxGetId(nullptr, &ids[0]));
        allocate(1);
        must(cuDevicePrimaryCtxReset(0));
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        must(cuDevicePrimaryCtxRetain(&handles[1], 0));
        must(cuCtxGetId(nullptr, &ids[1]));
        EXPECT_EQ(handles[0], handles[1]);
        EXPECT_NE(ids[0], ids[1]);
        EXPECT_EQ(bytes_in_use(), 0U);
    });
}

TEST_F(FakeCuda, AnInjectedFailureStopsACallUnlessItGivesBack)
{
    run_alone([] {
        start();
        const std::uint64_t before = CONTROL(fake_cuda_live_objects)();
        CONTROL(fake_cuda_fail)("cuMemAlloc", 2, CUDA_ERROR_UNKNOWN);
        CUdeviceptr address = allocate(1);
        EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_UNKNOWN);
        CONTROL(fake_cuda_fail)(nullptr, 1, CUDA_ERROR_UNKNOWN);
        EXPECT_EQ(cuMemFree(address), CUDA_ERROR_UNKNOWN);
        EXPECT_EQ(CONTROL(fake_cuda_live_objects)(), before);
        EXPECT_EQ(CONTROL(fake_cuda_calls)("cuMemAlloc"), 2U);
    });
}

TEST_F(FakeCuda, AnImportKeepsFreedPagesAndCountsUntilItsHolderDies)
{
    run_pair(
        [](const Wire& wire) {
            start();
            const CUdeviceptr address = allocate(granule);
            put_pattern(address, KiB, 1);
            wire.send_value(ipc_handle_of(address));
            wire.wait();
            EXPECT_TRUE(has_pattern(address + KiB, KiB, 2));
            must(cuMemFree(address));
            EXPECT_EQ(allocate(granule), address);
            put_pattern(address, KiB, 3);
            EXPECT_EQ(bytes_in_use(), 2 * granule);
            wire.signal();
            spin_until([] { return bytes_in_use() == granule; });
        },
        [](const Wire& wire) {
            start();
            const CUdeviceptr opened = open_handle(wire.receive_value<CUipcMemHandle>());
            put_pattern(opened + KiB, KiB, 2);
            wire.meet();
            EXPECT_TRUE(has_pattern(opened, KiB, 1));
            crash();
        });
}

TEST_F(FakeCuda, SmallAllocationsShareABlockThatOutlivesItsOwner)
{
    run_pair(
        [](const Wire& wire) {
            start();
            wire.send_value(ipc_handle_of(allocate(512)));
            const CUdeviceptr neighbour = allocate(512);
            put_pattern(neighbour, 512, 1);
            wire.send_value(ipc_handle_of(neighbour));
            wire.wait();
            crash();
        },
        [](const Wire& wire) {
            start();
            const CUdeviceptr first = open_handle(wire.receive_value<CUipcMemHandle>());
            const auto neighbour = wire.receive_value<CUipcMemHandle>();
            wire.signal();
            spin_until([&] {
                CUdeviceptr address = 0;
                return cuIpcOpenMemHandle(&address, neighbour,
                                          CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) ==
                       CUDA_ERROR_INVALID_VALUE;
            });
            EXPECT_TRUE(has_pattern(first + 512, 512, 1));
        });
}

TEST_F(FakeCuda, ThousandsOfPiecesAreSharedWithFewDescriptors)
{
    static constexpr std::size_t pieces = 3000;
    static constexpr std::size_t across_the_last_two = (pieces - 1) * granule - KiB / 2;
    static constexpr rlimit few_descriptors{256, 256};
    run_pair(
        [](const Wire& wire) {
            ::setrlimit(RLIMIT_NOFILE, &few_descriptors);
            start();
            std::vector<CUmemFabricHandle> exported;
            const CUdeviceptr base = map_pieces(pieces, [&] {
                const auto handle = create_piece(by_fabric);
                must(cuMemExportToShareableHandle(&exported.emplace_back(), handle, by_fabric, 0));
                return handle;
            });
            put_pattern(base + across_the_last_two, KiB, 1);
            for (const CUmemFabricHandle& handle : exported) {
                wire.send_value(handle);
            }
            wire.wait_for_exit();
        },
        [](const Wire& wire) {
            ::setrlimit(RLIMIT_NOFILE, &few_descriptors);
            start();
            const CUdeviceptr base = map_pieces(pieces, [&] {
                auto exported = wire.receive_value<CUmemFabricHandle>();
                CUmemGenericAllocationHandle handle = 0;
                must(cuMemImportFromShareableHandle(&handle, &exported, by_fabric));
                return handle;
            });
            EXPECT_TRUE(has_pattern(base + across_the_last_two, KiB, 1));
            EXPECT_EQ(CONTROL(fake_cuda_live_imports)(), pieces);
        });
}

TEST_F(FakeCuda, AnExportedDescriptorAloneKeepsItsMemory)
{
    run_alone([] {
        start();
        int descriptor = -1;
        const CUdeviceptr original = map_pieces(1, [&] {
            const auto handle = create_piece(by_descriptor);
            must(cuMemExportToShareableHandle(&descriptor, handle, by_descriptor, 0));
            return handle;
        });
        put_pattern(original, KiB, 1);
        must(cuMemUnmap(original, granule));
        const CUdeviceptr imported = map_pieces(1, [&] {
            CUmemGenericAllocationHandle handle = 0;
            must(cuMemImportFromShareableHandle(&handle, reinterpret_cast<void*>(descriptor),
                                                by_descriptor));
            return handle;
        });
        EXPECT_TRUE(has_pattern(imported, KiB, 1));
        must(cuMemUnmap(imported, granule));
        EXPECT_EQ(bytes_in_use(), granule);
        ::close(descriptor);
        EXPECT_EQ(bytes_in_use(), 0U);
    });
}

TEST_F(FakeCuda, PoolMemoryIsShared)
{
    struct Exported {
        CUmemFabricHandle pool;
        CUmemPoolPtrExportData pointer;
    };
    run_pair(
        [](const Wire& wire) {
            start();
            CUmemPoolProps properties{};
            properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.handleTypes = by_fabric;
            properties.location = first_gpu;
            CUmemoryPool pool = nullptr;
            CUdeviceptr address = 0;
            Exported exported{};
            must(cuMemPoolCreate(&pool, &properties));
            must(cuMemAllocFromPoolAsync(&address, KiB, pool, nullptr));
            put_pattern(address, KiB, 1);
            must(cuMemPoolExportToShareableHandle(&exported.pool, pool, by_fabric, 0));
            must(cuMemPoolExportPointer(&exported.pointer, address));
            wire.send_value(exported);
            wire.wait();
            must(cuMemFreeAsync(address, nullptr));
            must(cuCtxSynchronize());
            EXPECT_EQ(bytes_in_use(), 0U);
        },
        [](const Wire& wire) {
            start();
            auto exported = wire.receive_value<Exported>();
            CUmemoryPool pool = nullptr;
            CUdeviceptr address = 0;
            must(cuMemPoolImportFromShareableHandle(&pool, &exported.pool, by_fabric, 0));
            must(cuMemPoolSetAccess(pool, &full_access, 1));
            must(cuMemPoolImportPointer(&address, pool, &exported.pointer));
            EXPECT_TRUE(has_pattern(address, KiB, 1));
            must(cuMemFree(address));
            wire.signal();
        });
}

}  // namespace
}  // namespace zipc::test
