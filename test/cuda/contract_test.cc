// What the fake driver takes a GPU to do. A test that fails on a GPU shows where the fake is wrong.

#include "cuda/driver_calls.h"
#include "cuda/gpu_test.h"

#include <sys/resource.h>
#include <unistd.h>

namespace zipc::test {
namespace {

using namespace bare;

using DriverContract = GpuTest;

TEST_F(DriverContract, AResetKeepsTheHandleAndChangesTheId)
{
    run_alone([] {
        start();
        std::array<CUcontext, 2> handles{};
        std::array<unsigned long long, 2> ids{};
        must(cuCtxGetCurrent(&handles[0]));
        must(cuCtxGetId(nullptr, &ids[0]));
        const CUdeviceptr address = allocate(1);
        must(cuDevicePrimaryCtxReset(0));
        EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
        must(cuDevicePrimaryCtxRetain(&handles[1], 0));
        must(cuCtxGetId(nullptr, &ids[1]));
        EXPECT_EQ(handles[0], handles[1]);
        EXPECT_NE(ids[0], ids[1]);
        EXPECT_EQ(cuPointerGetAttribute(ids.data(), CU_POINTER_ATTRIBUTE_BUFFER_ID, address),
                  CUDA_ERROR_INVALID_VALUE);
    });
}

TEST_F(DriverContract, AnImportKeepsFreedPagesAndCountsUntilItsHolderDies)
{
    static constexpr std::size_t size = 32 * granule;
    run_pair(
        [](const Wire& wire) {
            start();
            const CUdeviceptr address = allocate(size);
            put_pattern(address, KiB, 1);
            wire.send_value(ipc_handle_of(address));
            wire.wait();
            EXPECT_TRUE(has_pattern(address + KiB, KiB, 2));
            const std::size_t before = free_gpu_memory();
            must(cuMemFree(address));
            EXPECT_EQ(allocate(size), address);
            put_pattern(address, KiB, 3);
            EXPECT_LE(free_gpu_memory(), before - size);
            wire.signal();
            spin_until([&] { return free_gpu_memory() >= before; });
        },
        [](const Wire& wire) {
            start();
            const CUdeviceptr opened = open_ipc_handle(wire.receive_value<CUipcMemHandle>());
            put_pattern(opened + KiB, KiB, 2);
            wire.meet();
            EXPECT_TRUE(has_pattern(opened, KiB, 1));
            crash();
        });
}

TEST_F(DriverContract, AHandleIsRefusedWhileTheFreedAllocationAtItsAddressIsOpen)
{
    run_pair(
        [](const Wire& wire) {
            start();
            const CUdeviceptr address = allocate(granule);
            wire.send_value(ipc_handle_of(address));
            wire.wait();
            wire.send_value(ipc_handle_of(allocate(granule)));
            must(cuMemFree(address));
            ASSERT_EQ(allocate(granule), address);
            wire.send_value(ipc_handle_of(address));
            wire.wait_for_exit();
        },
        [](const Wire& wire) {
            start();
            const CUdeviceptr old = open_ipc_handle(wire.receive_value<CUipcMemHandle>());
            wire.signal();
            const auto elsewhere = wire.receive_value<CUipcMemHandle>();
            const auto successor = wire.receive_value<CUipcMemHandle>();
            CUdeviceptr address = 0;
            EXPECT_EQ(open_ipc_handle(elsewhere, &address), CUDA_SUCCESS);
            EXPECT_EQ(open_ipc_handle(successor, &address), CUDA_ERROR_ALREADY_MAPPED);
            must(cuIpcCloseMemHandle(old));
            EXPECT_EQ(open_ipc_handle(successor, &address), CUDA_SUCCESS);
        });
}

TEST_F(DriverContract, OpensOfOneHandleAreCountedInOneContextAndRefusedInAnother)
{
    run_pair(
        [](const Wire& wire) {
            start();
            const CUdeviceptr address = allocate(granule);
            put_pattern(address, KiB, 1);
            wire.send_value(ipc_handle_of(address));
            wire.wait_for_exit();
        },
        [](const Wire& wire) {
            start();
            const auto handle = wire.receive_value<CUipcMemHandle>();
            CUdeviceptr address = open_ipc_handle(handle);
            EXPECT_EQ(open_ipc_handle(handle), address);
            must(cuIpcCloseMemHandle(address));
            EXPECT_TRUE(has_pattern(address, KiB, 1));
            create_context();
            EXPECT_EQ(open_ipc_handle(handle, &address), CUDA_ERROR_ALREADY_MAPPED);
        });
}

TEST_F(DriverContract, SmallAllocationsShareABlockThatOutlivesItsOwner)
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
            const CUdeviceptr first = open_ipc_handle(wire.receive_value<CUipcMemHandle>());
            const auto neighbour = wire.receive_value<CUipcMemHandle>();
            wire.signal();
            spin_until([&] {
                CUdeviceptr address = 0;
                return open_ipc_handle(neighbour, &address) == CUDA_ERROR_INVALID_VALUE;
            });
            EXPECT_TRUE(has_pattern(first + 512, 512, 1));
        });
}

TEST_F(DriverContract, AnExportedDescriptorAloneKeepsItsMemory)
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
        const std::size_t before = free_gpu_memory();
        ::close(descriptor);
        spin_until([&] { return free_gpu_memory() >= before + granule; });
    });
}

// A piece or a pool travels as a descriptor or as a fabric handle.
class SharedBy : public GpuTest, public testing::WithParamInterface<CUmemAllocationHandleType> {
protected:
    void SetUp() override
    {
        if (!is_possible([] {
                start();
                create_piece(GetParam());
            })) {
            GTEST_SKIP() << "the driver cannot make this kind of handle";
        }
    }

    template <typename Export>
    static void send(const Wire& wire, const Export& export_to)
    {
        std::array<int, 16> handle{};
        must(export_to(handle.data()));
        if (GetParam() == by_fabric) {
            wire.send_value(handle);
        } else {
            wire.send_file(handle[0]);
            ::close(handle[0]);
        }
    }

    template <typename Import>
    static void receive(const Wire& wire, const Import& import)
    {
        if (GetParam() == by_fabric) {
            auto handle = wire.receive_value<std::array<int, 16>>();
            must(import(handle.data()));
        } else {
            const int file = wire.receive_file();
            must(import(reinterpret_cast<void*>(file)));
            ::close(file);
        }
    }
};
INSTANTIATE_TEST_SUITE_P(DriverContract, SharedBy, testing::Values(by_descriptor, by_fabric),
                         [](const auto& info) {
                             return info.index == 0 ? "descriptor" : "fabric";
                         });

TEST_P(SharedBy, ThousandsOfPiecesNeedFewDescriptors)
{
    static constexpr std::size_t pieces = 3000;
    static constexpr std::size_t across_the_last_two = (pieces - 1) * granule - KiB / 2;
    static constexpr rlimit few_descriptors{256, 256};
    run_pair(
        [](const Wire& wire) {
            ::setrlimit(RLIMIT_NOFILE, &few_descriptors);
            start();
            const CUdeviceptr base = map_pieces(pieces, [&] {
                const auto handle = create_piece(GetParam());
                send(wire, [&](void* to) {
                    return cuMemExportToShareableHandle(to, handle, GetParam(), 0);
                });
                wire.wait();
                return handle;
            });
            put_pattern(base + across_the_last_two, KiB, 1);
            wire.signal();
            wire.wait_for_exit();
        },
        [](const Wire& wire) {
            ::setrlimit(RLIMIT_NOFILE, &few_descriptors);
            start();
            const CUdeviceptr base = map_pieces(pieces, [&] {
                CUmemGenericAllocationHandle handle = 0;
                receive(wire, [&](void* from) {
                    return cuMemImportFromShareableHandle(&handle, from, GetParam());
                });
                wire.signal();
                return handle;
            });
            wire.wait();
            EXPECT_TRUE(has_pattern(base + across_the_last_two, KiB, 1));
            EXPECT_TRUE(!on_fake_driver() || FAKE(live_imports)() == pieces);
        });
}

TEST_P(SharedBy, PoolMemoryIsShared)
{
    run_pair(
        [](const Wire& wire) {
            start();
            CUmemPoolProps properties{};
            properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.handleTypes = GetParam();
            properties.location = first_gpu;
            CUmemoryPool pool = nullptr;
            CUdeviceptr address = 0;
            CUmemPoolPtrExportData pointer{};
            const std::size_t before = free_gpu_memory();
            must(cuMemPoolCreate(&pool, &properties));
            must(cuMemAllocFromPoolAsync(&address, KiB, pool, nullptr));
            put_pattern(address, KiB, 1);
            send(wire, [&](void* to) {
                return cuMemPoolExportToShareableHandle(to, pool, GetParam(), 0);
            });
            must(cuMemPoolExportPointer(&pointer, address));
            wire.send_value(pointer);
            wire.wait();
            must(cuMemFreeAsync(address, nullptr));
            must(cuCtxSynchronize());
            EXPECT_TRUE(!on_fake_driver() ||
                        free_gpu_memory() == before);  // A GPU's pool keeps it.
        },
        [](const Wire& wire) {
            start();
            CUmemoryPool pool = nullptr;
            CUdeviceptr address = 0;
            receive(wire, [&](void* from) {
                return cuMemPoolImportFromShareableHandle(&pool, from, GetParam(), 0);
            });
            auto pointer = wire.receive_value<CUmemPoolPtrExportData>();
            must(cuMemPoolSetAccess(pool, &full_access, 1));
            must(cuMemPoolImportPointer(&address, pool, &pointer));
            EXPECT_TRUE(has_pattern(address, KiB, 1));
            must(cuMemFree(address));
            wire.signal();
        });
}

}  // namespace
}  // namespace zipc::test
