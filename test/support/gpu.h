#pragma once

#include "support/uct_session.h"

#include <cuda.h>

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
    virtual_with_no_handle
};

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

    // Puts new physical memory under one piece, as an expandable segment may.
    void replace_piece(std::size_t index) const;

    // For memory that has gone with its context.
    void abandon() { base_ = 0; }

private:
    [[nodiscard]] bool is_virtual() const;
    void map_piece(std::size_t index) const;

    const GpuMemory kind_;
    const std::size_t size_;
    CUdevice device_ = 0;
    CUdeviceptr base_ = 0;
    CUmemoryPool pool_ = nullptr;
};

CUdeviceptr on_device(Bytes bytes);
void upload(Bytes to, const Blob& from);
Blob download(Bytes from);
void gpu_fill(Bytes bytes, std::uint64_t seed);
bool gpu_holds(Bytes bytes, std::uint64_t seed);

// Counts the completions of the operations that it is given to.
struct Completions : uct_completion_t {
    Completions();

    // Expects one more completion if the status says that the operation is under way.
    ucs_status_t track(ucs_status_t posted);
    [[nodiscard]] bool are_all_in() const { return count == 1; }
};

// Posts zero-copy operations between a registered local buffer and a peer's window.
class GpuTransfers {
public:
    GpuTransfers(const UctSession& session, Bytes local)
        : session_(session), window_(session, local)
    {
    }

    // Each waits while there are no resources, and gives UCS_INPROGRESS once it is posted.
    ucs_status_t put(const UctRemote& remote, Bytes local, std::size_t offset = 0);
    ucs_status_t get(const UctRemote& remote, Bytes local, std::size_t offset = 0);

    // Waits for all completions, and gives the first error among them.
    ucs_status_t finish();

    [[nodiscard]] uct_mem_h handle() const { return window_.handle(); }

    Completions completions;

private:
    ucs_status_t post(uct_ep_put_zcopy_func_t operation, const UctRemote& remote, Bytes local,
                      std::size_t offset);

    const UctSession& session_;
    UctWindow window_;
};

}  // namespace zipc::test
