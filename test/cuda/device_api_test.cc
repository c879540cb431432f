// UCP's device-side API: the lists that the host builds, and a kernel that uses them.

#include "cuda/device_put_image.h"
#include "cuda/gpu_test.h"

#if ZIPC_SINCE(22)

#include <ucp/api/device/ucp_device_types.h>
#include <ucp/api/device/ucp_host.h>

#include <thread>

namespace zipc::test {
namespace {

template <typename Value>
Value read_from_gpu(const void* address)
{
    Value value{};
    must(cuMemcpyDtoH(&value, raw(address_of(address)), sizeof(value)));
    return value;
}

template <typename List>
using ListHandle = std::unique_ptr<List, void (*)(void*)>;

ucp_device_mem_list_params_t list_of(const std::vector<ucp_device_mem_list_elem_t>& elements,
                                     ucp_worker_h worker)
{
    return {UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS | UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER |
                UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE |
                UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS,
            sizeof(elements[0]), elements.size(), worker, elements.data()};
}

// UCP builds no list until it has exchanged its wire-up messages, which a rendezvous makes it do.
struct DevicePeer : UcpGpuPeer {
    explicit DevicePeer(const Wire& wire) : UcpGpuPeer(wire, UCP_FEATURE_DEVICE)
    {
        Blob sent(MiB);
        Blob received(MiB);
        const ucp_request_param_t plain{};
        ucs_status_ptr_t sending = ucp_tag_send_nbx(ep, sent.data(), sent.size(), 0, &plain);
        session.receive(all_of(received));
        must(session.finish(sending));
        session.meet(wire);
    }
};

ListHandle<ucp_device_remote_mem_list_t> remote_list(const UcpGpuPeer& peer,
                                                     const UcpRemote& remote,
                                                     const std::vector<std::uint64_t>& addresses)
{
    std::vector<ucp_device_mem_list_elem_t> elements;
    elements.reserve(addresses.size());
    for (const std::uint64_t address : addresses) {
        elements.push_back({UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP |
                                UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY |
                                UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR,
                            nullptr, nullptr, 0, address, remote.key(), peer.ep});
    }
    const ucp_device_mem_list_params_t params = list_of(elements, peer.session.worker);
    ucp_device_remote_mem_list_h list = nullptr;
    ucs_status_t status = UCS_OK;
    spin_until([&] {
        ucp_worker_progress(peer.session.worker);
        status = ucp_device_remote_mem_list_create(&params, &list);
        return status != UCS_ERR_NOT_CONNECTED;
    });
    must(status);
    return {list, ucp_device_mem_list_release};
}

ListHandle<ucp_device_local_mem_list_t> local_list(const UcpGpuPeer& peer, const UcpWindow& window)
{
    const std::vector<ucp_device_mem_list_elem_t> elements{
        {UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH | UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR,
         window.handle(), window.bytes().data, 0, 0, nullptr, nullptr}};
    const ucp_device_mem_list_params_t params = list_of(elements, peer.session.worker);
    ucp_device_local_mem_list_h list = nullptr;
    must(ucp_device_local_mem_list_create(&params, &list));
    return {list, ucp_device_mem_list_release};
}

// Works out what ucp_device_get_ptr would give a kernel, by UCX's own types.
Bytes as_a_kernel_sees(const ucp_device_remote_mem_list_t* list, std::size_t index,
                       std::size_t size)
{
    EXPECT_EQ(read_from_gpu<ucp_device_remote_mem_list_t>(list).num_lanes, 1);
    constexpr std::size_t stride =
        sizeof(uct_device_remote_mem_elem_t) + sizeof(uct_device_remote_tl_elem_t);
    const std::byte* element = reinterpret_cast<const std::byte*>(list + 1) + index * stride;
    const auto address = read_from_gpu<uct_device_remote_mem_elem_t>(element).addr;
    const auto lane =
        read_from_gpu<uct_device_remote_tl_elem_t>(element + sizeof(uct_device_remote_mem_elem_t));
    EXPECT_EQ(read_from_gpu<uct_device_ep_t>(lane.ep).uct_tl_id, UCT_DEVICE_TL_CUDA_IPC);
    return {reinterpret_cast<std::byte*>(address + lane.uct.cuda_ipc_md_mem_element.mapped_offset),
            size};
}

class DeviceApi : public GpuTest {
protected:
    static constexpr std::size_t size = 3 * MiB;
    static constexpr std::size_t offset = 2 * MiB - 100;
    static constexpr std::size_t length = 4 * KiB;

    // Its window begins inside a block, holds zeros, and is to get `length` bytes at `offset`.
    static Role receiving(GpuMemory kind, std::uint64_t expected_count)
    {
        return [=](const Wire& wire) {
            const DevicePeer peer(wire);
            const GpuBuffer block(size + MiB, kind);
            const UcpWindow window(peer.session, block.slice(MiB, size));
            Blob expected(size);
            upload(window.bytes(), expected);
            window.offer().send(wire);
            peer.session.wait(wire);
            fill(all_of(expected).slice(offset, length), 1);
            std::memcpy(expected.data(), &expected_count, sizeof(expected_count));
            EXPECT_TRUE(download(window.bytes()) == expected);
            peer.session.meet(wire);
        };
    }

    static void store_through_a_list(const Wire& wire)
    {
        const DevicePeer peer(wire);
        const Offer offer = Offer::receive(wire);
        const UcpRemote remote(peer.session, peer.ep, offer);
        const auto list = remote_list(peer, remote, {offer.address, offer.address + offset});
        EXPECT_EQ(as_a_kernel_sees(list.get(), 1, 0).data - as_a_kernel_sees(list.get(), 0, 0).data,
                  offset);
        gpu_fill(as_a_kernel_sees(list.get(), 1, length), 1);
        const GpuBuffer buffer(length);
        const UcpWindow local(peer.session, buffer.bytes());
        EXPECT_EQ(ucp_device_get_mem_list_length(local_list(peer, local).get()), 1);
        wire.signal();
        peer.session.meet(wire);
    }
};

TEST_F(DeviceApi, IsOfferedOnlyWhereCudaIpcsIsNot)
{
    run_alone([] {
        const auto is_offered = [] {
            return (UctSession("zipc_cuda").attributes.cap.flags & UCT_IFACE_FLAG_DEVICE_EP) != 0;
        };
        EXPECT_TRUE(is_offered());
        EXPECT_EQ(UctSession().attributes.cap.flags & UCT_IFACE_FLAG_DEVICE_EP, 0);
        {
            const UctSession stock("cuda_ipc");
            EXPECT_FALSE(is_offered());
        }
        EXPECT_TRUE(is_offered());
    });
}

TEST_F(DeviceApi, ListLeadsAKernelToThePeersBytes)
{
    for (const GpuMemory kind : {GpuMemory::legacy, GpuMemory::virtual_by_file}) {
        run_pair(receiving(kind, 0), [](const Wire& wire) {
            set_variable("UCX_ZIPC_CUDA_CACHE", "n");  // So only the list keeps the mapping.
            store_through_a_list(wire);
            EXPECT_EQ(spy::live_imports(), 0);
        });
        EXPECT_EQ(take_counters().at("cache_misses"), 1);
    }
}

TEST_F(DeviceApi, BesideCudaIpcItsListsStillWork)
{
    ::unsetenv("UCX_TLS");
    run_pair(receiving(GpuMemory::legacy, 0), store_through_a_list);
}

TEST_F(DeviceApi, WhereUcxReleasesElementsAListOutlivesItsKeyAndThenLetsGo)
{
    if (::dlsym(RTLD_DEFAULT, "uct_md_mem_elem_release") == nullptr) {
        GTEST_SKIP() << "needs a UCX with uct_md_mem_elem_release";
    }
    run_pair(receiving(GpuMemory::legacy, 0), [](const Wire& wire) {
        set_variable("UCX_ZIPC_CUDA_CACHE", "n");
        const DevicePeer peer(wire);
        const Offer offer = Offer::receive(wire);
        auto list = remote_list(peer, {peer.session, peer.ep, offer}, {offer.address + offset});
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        gpu_fill(as_a_kernel_sees(list.get(), 0, length), 1);
        list.reset();
        spin_until([] { return spy::closes() == 1; });
        wire.signal();
        peer.session.meet(wire);
    });
}

TEST_F(DeviceApi, KernelPutsAndCounts)
{
    if (on_fake_driver() || device_put_image().size == 0) {
        GTEST_SKIP() << "needs a GPU, and a build with nvcc";
    }
    run_pair(receiving(GpuMemory::legacy, 1), [](const Wire& wire) {
        const DevicePeer peer(wire);
        const Offer offer = Offer::receive(wire);
        const UcpRemote remote(peer.session, peer.ep, offer);
        const GpuBuffer buffer(length);
        gpu_fill(buffer.bytes(), 1);
        const UcpWindow local(peer.session, buffer.bytes());
        const auto from = local_list(peer, local);
        const auto to = remote_list(peer, remote, {offer.address});
        const GpuBuffer status(sizeof(int));

        CUmodule module = nullptr;
        CUfunction kernel = nullptr;
        must(cuModuleLoadData(&module, device_put_image().data));
        must(cuModuleGetFunction(&kernel, module, "put_and_count"));
        std::array<std::uint64_t, 5> values{raw(address_of(from.get())), raw(address_of(to.get())),
                                            offset, length, on_device(status.bytes())};
        std::array<void*, 5> arguments{&values[0], &values[1], &values[2], &values[3], &values[4]};
        must(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr));
        must(cuCtxSynchronize());
        EXPECT_EQ(read_from_gpu<int>(status.bytes().data), UCS_OK);
        wire.signal();
        peer.session.meet(wire);
    });
}

}  // namespace
}  // namespace zipc::test

#endif
