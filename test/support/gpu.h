#pragma once

#include "base/bytes.h"
#include "cuda/driver/toolkit.h"
#include "support/ranks.h"

#include <cstdint>

// GPUs and their memory, through the driver alone.

namespace zipc::test {

// Throws unless the call succeeded.
void must(CUresult code, const char* file = __builtin_FILE(), int line = __builtin_LINE());

// Whether libcuda.so.1 is the fake. It does not initialise the driver.
bool on_fake_driver();

// Makes a device's primary context current on this thread, as the CUDA runtime would.
class Gpu {
public:
    explicit Gpu(CUdevice device = 0);
    Gpu(const Gpu&) = delete;
    Gpu& operator=(const Gpu&) = delete;
    ~Gpu();

    // As cudaDeviceReset, followed by the next use of the runtime.
    void reset();

    const CUdevice device;
    CUcontext context = nullptr;
};

enum class GpuMemory {
    legacy,
    virtual_by_file,
    virtual_by_fabric,
    pool_by_file,
    pool_by_fabric,
    managed,
    default_pool,
    virtual_with_no_handle,
    virtual_on_host
};

std::string name_of(GpuMemory kind);

// Maps one new piece of virtual memory of that kind, for the current device.
void map_new_piece(CUdeviceptr address, std::size_t size,
                   GpuMemory kind = GpuMemory::virtual_by_file);

// Memory on the current device. Virtual memory is made of 2 MiB pieces.
class GpuBuffer {
public:
    static constexpr std::size_t piece_size = 2 * MiB;

    explicit GpuBuffer(std::size_t size, GpuMemory kind = GpuMemory::legacy);
    GpuBuffer(const GpuBuffer&) = delete;
    GpuBuffer& operator=(const GpuBuffer&) = delete;
    ~GpuBuffer();

    // The CPU cannot touch these.
    [[nodiscard]] Bytes bytes() const { return {reinterpret_cast<std::byte*>(base_), size_}; }
    [[nodiscard]] Bytes slice(std::size_t offset, std::size_t size) const
    {
        return bytes().slice(offset, size);
    }

    // As an expandable segment may: takes a piece away, or puts new physical memory under it.
    void unmap_piece(std::size_t index) const;
    void replace_piece(std::size_t index) const;

    // For memory that has gone with its context.
    void abandon() { base_ = 0; }

private:
    [[nodiscard]] bool is_virtual() const;

    const GpuMemory kind_;
    const std::size_t size_;
    CUdeviceptr base_ = 0;
    CUmemoryPool pool_ = nullptr;
};

std::size_t free_gpu_memory();

CUcontext create_context(CUdevice device = 0);
CUipcMemHandle ipc_handle_of(CUdeviceptr address);
CUresult open_ipc_handle(const CUipcMemHandle& handle, CUdeviceptr* address);
CUdeviceptr open_ipc_handle(const CUipcMemHandle& handle);

CUdeviceptr on_device(Bytes bytes);
void upload(Bytes to, const Blob& from);
Blob download(Bytes from);
void gpu_fill(Bytes bytes, std::uint64_t seed);
bool gpu_holds(Bytes bytes, std::uint64_t seed);

}  // namespace zipc::test
