// Asks the CUDA driver, with no UCX and no zipc, about behaviour that its manual leaves open. Each
// answer is printed beside what the fake driver assumes.
// Usage: gpu-probe [QUESTION|--driver]     With no argument, it lists the questions.

#include "support/kernels.h"

#include <unistd.h>

#include <algorithm>
#include <future>
#include <iostream>
#include <sstream>

namespace {

using namespace zipc;
using namespace zipc::test;

constexpr std::size_t size = GpuBuffer::piece_size;
constexpr auto by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr CUmemAccessDesc full_access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                      CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

enum class Request { allocate, free_and_allocate, share_piece, share_pool };

struct Allocated {
    CUdeviceptr address;
    CUipcMemHandle handle;
};

CUdeviceptr allocate()
{
    CUdeviceptr address = 0;
    must(cuMemAlloc(&address, size));
    return address;
}

void share_piece(const Wire& wire)
{
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = by_descriptor;
    properties.location = full_access.location;
    CUmemGenericAllocationHandle piece{};
    int file = -1;
    must(cuMemCreate(&piece, size, &properties, 0));
    must(cuMemExportToShareableHandle(&file, piece, by_descriptor, 0));
    wire.send_file(file);
}

void share_pool(const Wire& wire)
{
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes = by_descriptor;
    properties.location = full_access.location;
    CUmemoryPool pool = nullptr;
    CUdeviceptr address = 0;
    CUmemPoolPtrExportData pointer{};
    int file = -1;
    must(cuMemPoolCreate(&pool, &properties));
    must(cuMemAllocFromPoolAsync(&address, size, pool, nullptr));
    must(cuStreamSynchronize(nullptr));
    must(cuMemPoolExportToShareableHandle(&file, pool, by_descriptor, 0));
    must(cuMemPoolExportPointer(&pointer, address));
    wire.send_file(file);
    wire.send_value(pointer);
}

// The other process. It ends at an empty packet.
void serve_requests(const Wire& wire)
{
    const Gpu gpu;
    CUdeviceptr last = 0;
    for (Blob packet = wire.receive(); !packet.empty(); packet = wire.receive()) {
        const auto request = static_cast<Request>(packet[0]);
        if (request == Request::share_piece) {
            share_piece(wire);
        } else if (request == Request::share_pool) {
            share_pool(wire);
        } else {
            if (request == Request::free_and_allocate) {
                must(cuMemFree(last));
            }
            last = allocate();
            wire.send_value(Allocated{last, ipc_handle_of(last)});
        }
    }
}

// The asking process's view of the other one.
class Owner {
public:
    explicit Owner(const Wire& wire) : wire_(wire) {}

    [[nodiscard]] Allocated allocation(Request request = Request::allocate) const
    {
        ask(request);
        return wire_.receive_value<Allocated>();
    }

    // Mapped here, but with no access yet.
    [[nodiscard]] CUdeviceptr piece() const
    {
        ask(Request::share_piece);
        CUmemGenericAllocationHandle piece{};
        CUdeviceptr address = 0;
        must(cuMemImportFromShareableHandle(&piece, reinterpret_cast<void*>(wire_.receive_file()),
                                            by_descriptor));
        must(cuMemAddressReserve(&address, size, 0, 0, 0));
        must(cuMemMap(address, size, 0, piece, 0));
        must(cuMemRelease(piece));
        return address;
    }

    [[nodiscard]] CUdeviceptr pool_pointer() const
    {
        ask(Request::share_pool);
        CUmemoryPool pool = nullptr;
        CUdeviceptr address = 0;
        must(cuMemPoolImportFromShareableHandle(
            &pool, reinterpret_cast<void*>(wire_.receive_file()), by_descriptor, 0));
        auto pointer = wire_.receive_value<CUmemPoolPtrExportData>();
        must(cuMemPoolSetAccess(pool, &full_access, 1));
        must(cuMemPoolImportPointer(&address, pool, &pointer));
        return address;
    }

private:
    void ask(Request request) const { wire_.send({static_cast<std::byte>(request)}); }

    const Wire& wire_;
};

constexpr const char* returns = "returns while a kernel runs";
constexpr const char* waits = "waits for a running kernel; another thread's copy goes on";
constexpr const char* blocks_all = "waits for a running kernel, and so does another thread's copy";

// Makes the call on a side thread, as zipc does.
std::string while_a_kernel_spins(const std::function<void()>& call)
{
    CUcontext context = nullptr;
    must(cuCtxGetCurrent(&context));
    const auto start = [context](const std::function<void()>& work) {
        return std::async(std::launch::async, [context, work] {
            must(cuCtxSetCurrent(context));
            work();
        });
    };
    const auto ends_soon = [](const std::future<void>& work) {
        return work.wait_for(std::chrono::seconds(1)) == std::future_status::ready;
    };
    const OwnStream stream;
    const auto copy = [&stream, buffer = allocate()] {
        must(cuMemcpyAsync(buffer, buffer + size / 2, size / 2, stream.handle));
        must(cuStreamSynchronize(stream.handle));
    };
    copy();  // The first one may load a kernel of the driver's.

    SpinningKernel kernel;
    kernel.start();
    std::future<void> calling = start(call);
    const bool has_returned = ends_soon(calling);
    std::future<void> copying = start(copy);
    const bool has_copied = ends_soon(copying);
    const bool has_spun = !has_copied || kernel.is_running();
    kernel.release();
    calling.get();
    copying.get();
    if (!has_spun) {
        throw std::runtime_error("the kernel ended before it was released");
    }
    if (has_returned) {
        return has_copied ? returns : "returns while a kernel runs, but then a copy waits for it";
    }
    return has_copied ? waits : blocks_all;
}

std::string name_of(CUresult code)
{
    const char* name = nullptr;
    return cuGetErrorName(code, &name) == CUDA_SUCCESS ? name : std::to_string(code);
}

std::string try_to_open(const CUipcMemHandle& handle)
{
    CUdeviceptr address = 0;
    return name_of(open_ipc_handle(handle, &address));
}

std::string open_after_free(const Owner& owner)
{
    const Allocated first = owner.allocation();
    open_ipc_handle(first.handle);
    const Allocated second = owner.allocation(Request::free_and_allocate);
    return (first.address == second.address ? "same address, " : "another address, ") +
           try_to_open(second.handle);
}

std::string open_in_second_context(const Owner& owner)
{
    const CUipcMemHandle handle = owner.allocation().handle;
    open_ipc_handle(handle);
    create_context();
    return try_to_open(handle);
}

template <typename Value>
Value attribute_of(CUdeviceptr address, CUpointer_attribute attribute)
{
    Value value{};
    std::array<void*, 1> values{&value};
    must(cuPointerGetAttributes(1, &attribute, values.data(), address));
    return value;
}

std::string describe_host_numa(const Owner& /*owner*/)
{
    const GpuBuffer buffer(size, GpuMemory::virtual_on_host);
    const CUdeviceptr address = on_device(buffer.bytes());
    const auto type = attribute_of<CUmemorytype>(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    CUmemGenericAllocationHandle piece{};
    CUmemAllocationProp properties{};
    int file = -1;
    must(cuMemRetainAllocationHandle(&piece, buffer.bytes().data));
    must(cuMemGetAllocationPropertiesFromHandle(&properties, piece));
    std::ostringstream text;
    text << "memory type " << type << ", device "
         << attribute_of<int>(address, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) << ", location type "
         << properties.location.type << ", export "
         << name_of(cuMemExportToShareableHandle(&file, piece, by_descriptor, 0));
    return text.str();
}

alignas(4 * KiB) std::array<std::byte, 4 * KiB> host_page;

void register_host_page()
{
    must(cuMemHostRegister(host_page.data(), host_page.size(),
                           CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
}

struct Question {
    std::string name;
    std::string assumed;
    std::string (*ask)(const Owner&);
};

std::vector<Question> questions()
{
    return {
        {"open-after-free-and-allocate", "same address, CUDA_ERROR_ALREADY_MAPPED",
         open_after_free},
        {"open-in-own-context-after-primary", "CUDA_ERROR_ALREADY_MAPPED", open_in_second_context},
        {"host-numa-memory", "memory type 1, device 0, location type 3, export CUDA_SUCCESS",
         describe_host_numa},

        // What a first transfer calls.
        {"cuIpcOpenMemHandle", returns,
         [](const Owner& owner) {
             return while_a_kernel_spins([it = owner.allocation()] { open_ipc_handle(it.handle); });
         }},
        {"cuMemSetAccess", returns,
         [](const Owner& owner) {
             return while_a_kernel_spins(
                 [it = owner.piece()] { must(cuMemSetAccess(it, size, &full_access, 1)); });
         }},
        {"cuMemPoolImportPointer", returns,
         [](const Owner& owner) {
             return while_a_kernel_spins([&] { static_cast<void>(owner.pool_pointer()); });
         }},
        {"cuMemHostRegister", returns,
         [](const Owner&) { return while_a_kernel_spins(register_host_page); }},
        {"cuStreamCreate", returns,
         [](const Owner&) { return while_a_kernel_spins([] { const OwnStream stream; }); }},
        {"cuMemAlloc-and-cuIpcGetMemHandle", returns,
         [](const Owner&) { return while_a_kernel_spins([] { ipc_handle_of(allocate()); }); }},
        {"cuModuleLoadData", waits,
         [](const Owner&) { return while_a_kernel_spins([] { const OwnKernel kernel("fail"); }); }},

        // What a peer's free or death, and the end of UCX, call.
        {"cuIpcCloseMemHandle", waits,
         [](const Owner& owner) {
             return while_a_kernel_spins([it = open_ipc_handle(owner.allocation().handle)] {
                 must(cuIpcCloseMemHandle(it));
             });
         }},
        {"cuMemUnmap", waits,
         [](const Owner& owner) {
             const CUdeviceptr address = owner.piece();
             must(cuMemSetAccess(address, size, &full_access, 1));
             return while_a_kernel_spins([&] { must(cuMemUnmap(address, size)); });
         }},
        {"cuMemFree-of-imported-pool-memory", returns,
         [](const Owner& owner) {
             return while_a_kernel_spins([it = owner.pool_pointer()] { must(cuMemFree(it)); });
         }},
        {"cuMemHostUnregister", waits,
         [](const Owner&) {
             register_host_page();
             return while_a_kernel_spins([] { must(cuMemHostUnregister(host_page.data())); });
         }},
    };
}

// A GPU's answer is right whatever it is. The fake's must be the one that is listed here.
void answer(const Question& question, const Wire& wire)
{
    const Gpu gpu;
    const std::string found = question.ask(Owner(wire));
    wire.signal();
    std::cout << question.name << ": " << found;
    if (found == question.assumed) {
        std::cout << " (as the fake assumes)" << std::endl;
        return;
    }
    std::cout << " (DIFFERS; the fake assumes: " << question.assumed << ')' << std::endl;
    if (on_fake_driver()) {
        throw std::runtime_error("the probe and the fake driver are out of step");
    }
}

void describe_driver()
{
    const Gpu gpu;
    std::array<char, 256> name{};
    int devices = 0;
    int version = 0;
    must(cuDeviceGetName(name.data(), name.size(), gpu.device));
    must(cuDeviceGetCount(&devices));
    must(cuDriverGetVersion(&version));
    std::cout << devices << " x " << name.data() << ", CUDA " << version / 1000 << '.'
              << version % 1000 / 10 << (on_fake_driver() ? ", THE FAKE DRIVER\n" : "\n");
}

}  // namespace

int main(int count, char** words)
try {
    if (count > 1 && words[1] == std::string_view("--driver")) {
        describe_driver();
        return 0;
    }
    for (const Question& question : questions()) {
        if (count == 1) {
            std::cout << question.name << '\n';
        } else if (question.name == words[1]) {
            Job job;
            job.spokes = 1;
            job.spoke = [](const Wire& wire, std::size_t) { serve_requests(wire); };
            job.hub = [&](const std::vector<Wire>& wires) { answer(question, wires[0]); };
            return job.run().empty() ? 0 : 1;
        }
    }
    if (count > 1) {
        throw std::runtime_error("no such question; run it with no arguments for the list");
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << "gpu-probe: " << error.what() << '\n';
    return 2;
}
