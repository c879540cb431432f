#pragma once

#include "cuda/driver/gather_image.h"
#include "cuda/driver_spy.h"
#include "fake_cuda/control.h"
#include "support/fixture.h"
#include "support/gpu_transfers.h"
#include "support/logs.h"
#include "support/ucp_session.h"
#include "uct/abi.h"

#include <dlfcn.h>

// The fake's controls, which a real driver lacks: FAKE(hold)(true).
#define FAKE(name) \
    reinterpret_cast<decltype(&fake_cuda_##name)>(::dlsym(RTLD_DEFAULT, "fake_cuda_" #name))

namespace zipc::test {

// Earlier UCPs touch such memory with the CPU, whatever the transport. Their messages do work.
inline constexpr bool ucp_has_gpu_rma = ZIPC_SINCE(16);
inline constexpr const char* no_gpu_rma = "before 1.16, UCP has no puts or gets in GPU memory";

// Takes the log lines so far, each of which must name this cause.
inline void allow_warning(const char* cause)
{
    for (const std::string& line : take_logs()) {
        EXPECT_NE(line.find(cause), std::string::npos) << line;
    }
}

// Earlier releases of cuda_ipc claim that a copy starts in no time.
inline constexpr bool outscores_cuda_ipc = ZIPC_SINCE(15);
inline constexpr const char* loses_to_cuda_ipc = "before 1.15, UCP prefers cuda_ipc to zipc_cuda";

// Older releases' own cuda_copy does not know virtual memory.
inline constexpr bool ucp_knows_virtual_memory = ZIPC_SINCE(18);
inline constexpr const char* no_virtual_memory = "before 1.18, UCP does not know virtual memory";

// A build without nvcc has no gather kernel, and warns if it is asked for.
inline bool has_gather_kernel()
{
    return cuda::gather_image().size != 0;
}

inline void use_gather_kernel_if_built()
{
    set_variable("UCX_ZIPC_CUDA_KERNEL", has_gather_kernel() ? "y" : "n");
}

inline constexpr const char* without_cuda_ipc = "zipc,zipc_cuda,cuda_copy,self";
inline constexpr std::array shareable_kinds{GpuMemory::legacy, GpuMemory::virtual_by_file,
                                            GpuMemory::pool_by_file};

// A process with a GPU and a zipc_cuda interface, connected to the process at the other end.
struct GpuPeer {
    explicit GpuPeer(const Wire& wire, CUdevice device = 0, const char* transport = "zipc_cuda")
        : gpu(device), session(transport), ep(session.pair_up(wire))
    {
    }

    [[nodiscard]] UctRemote receive_window(const Wire& wire) const
    {
        return {session, ep, Offer::receive(wire)};
    }

    Gpu gpu;
    UctSession session;
    uct_ep_h ep;
};

// The same through UCP, with whatever transports UCX_TLS selects.
struct UcpGpuPeer {
    explicit UcpGpuPeer(const Wire& wire, std::uint64_t more_features = 0)
        : session(UCS_THREAD_MODE_SINGLE, more_features), ep(session.pair_up(wire))
    {
    }

    Gpu gpu;
    UcpSession session;
    ucp_ep_h ep;
};

// A filled buffer, registered and offered.
struct Exposed {
    Exposed(const GpuPeer& peer, const Wire& wire, std::size_t size, std::uint64_t seed,
            GpuMemory kind = GpuMemory::legacy)
        : buffer(size, kind), window(peer.session, buffer.bytes())
    {
        gpu_fill(buffer.bytes(), seed);
        window.offer().send(wire);
    }

    GpuBuffer buffer;
    UctWindow window;
};

// Gets the start of a window into fresh memory, and compares.
inline bool remote_holds(const UctSession& session, const UctRemote& remote, std::size_t size,
                         std::uint64_t seed)
{
    const GpuBuffer local(size);
    GpuTransfers transfers(session, local.bytes());
    return transfers.get(remote, local.bytes()) == UCS_INPROGRESS && transfers.finish() == UCS_OK &&
           gpu_holds(local.bytes(), seed);
}

// Returns once zipc has made the closes that it has queued. It finds the function as the manual has
// applications do.
inline void close_deferred()
{
    auto* module = ::dlopen("libuct_zipc.so.0", RTLD_LAZY | RTLD_NOLOAD);
    auto* function = module == nullptr ? nullptr : ::dlsym(module, "zipc_cuda_close_deferred");
    ASSERT_NE(function, nullptr);
    reinterpret_cast<void (*)()>(function)();
}

// Where the cache has mapped a window, for as long as it does. The key that is used here pins
// nothing afterwards.
class CachedMapping {
public:
    CachedMapping(const GpuPeer& peer, const Offer& offer)
    {
        must(UctRemote(peer.session, peer.ep, offer).pointer(0, &start_));
    }

    [[nodiscard]] bool is_open() const
    {
        unsigned long long id = 0;
        return cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, on_device({start_, 1})) ==
               CUDA_SUCCESS;
    }

private:
    std::byte* start_ = nullptr;
};

// These run on a real driver too.
class GpuTest : public ProcessTest {
protected:
    // On the fake, each test has devices of its own.
    GpuTest()
    {
        set_variable("FAKE_CUDA_MACHINE", scratch().filename());
        set_variable("UCX_TLS", without_cuda_ipc);
    }

    // The sums over the processes that have ended since the last call. UCP chooses which side of a
    // rendezvous copies.
    [[nodiscard]] CounterValues take_counters() const
    {
        CounterValues sums;
        for (const auto& report : std::filesystem::directory_iterator(scratch())) {
            for (const auto& [name, value] : read_counters(report)) {
                sums[name] += value;
            }
            std::filesystem::remove(report);
        }
        sums["gpu_to_gpu_bytes"] = sums["cuda_put_bytes"] + sums["cuda_get_bytes"];
        return sums;
    }

    // Tries something in another process, since this one must never initialise the driver.
    static bool is_possible(const std::function<void()>& attempt)
    {
        Job job;
        job.hub = [&](const std::vector<Wire>&) { attempt(); };
        return job.run().empty();
    }

    // An owner that exposes one window until the initiator signals.
    static Role exposing(std::size_t size, std::uint64_t seed, GpuMemory kind = GpuMemory::legacy)
    {
        return [=](const Wire& wire) {
            const GpuPeer peer(wire);
            const Exposed exposed(peer, wire, size, seed, kind);
            wire.wait();
        };
    }

    // The same with two windows, whose seeds are 1 and 2.
    static Role exposing_two(std::size_t size)
    {
        return [=](const Wire& wire) {
            const GpuPeer peer(wire);
            const Exposed first(peer, wire, size, 1);
            const Exposed second(peer, wire, size, 2);
            wire.wait();
        };
    }

    // An owner that has freed its window once the initiator has met it, and stays until a signal.
    static Role exposing_then_freeing(std::size_t size)
    {
        return [=](const Wire& wire) {
            const GpuPeer peer(wire);
            {
                const Exposed exposed(peer, wire, size, 1);
                wire.wait();
            }
            wire.meet();
        };
    }
};

class FakeGpuTest : public GpuTest {
protected:
    void SetUp() override
    {
        if (!on_fake_driver()) {
            GTEST_SKIP() << "needs the fake driver's controls";
        }
    }
};

}  // namespace zipc::test
