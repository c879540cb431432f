// Seeded programs in which both processes take their buffers from a model of PyTorch's allocator,
// through UCP with UCX_TLS unset.

#include "cuda/caching_allocator.h"
#include "cuda/gpu_test.h"

#include <fstream>
#include <random>

namespace zipc::test {
namespace {

// Both processes draw the same steps. The owner has the tensors, and the initiator has their keys.
class TensorProgram {
public:
    TensorProgram(const Wire& wire, bool is_owner, bool is_expandable, unsigned seed)
        : wire_(wire), is_owner_(is_owner), peer_(wire), allocator_(is_expandable), random_(seed)
    {
    }

    // Gives the bytes that must have gone from GPU to GPU.
    std::size_t run(unsigned steps)
    {
        for (unsigned step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
            SCOPED_TRACE("step " + std::to_string(step));
            const unsigned roll = random_() % 100;
            if (tensors_.empty() || (roll < 30 && tensors_.size() < 12)) {
                create();
            } else if (roll < 55) {
                destroy(pick());
            } else if (roll < 70) {
                allocator_.empty_cache();
            } else {
                roll < 80 ? get(*pick()) : roll < 90 ? put(*pick()) : send(*pick());
            }
            peer_.session.meet(wire_);
        }
        for (const Tensor& tensor : tensors_) {
            get(tensor);
        }
        peer_.session.meet(wire_);
        return bytes_;
    }

    [[nodiscard]] const CachingAllocator::History& history() const { return allocator_.history; }

private:
    static constexpr std::size_t largest = 26 * MiB;
    static constexpr std::size_t contents = 4096;

    struct Tensor {
        std::size_t size = 0;
        std::size_t content = 0;  // Where its bytes begin in `source_`.
        Bytes memory;
        std::optional<UcpWindow> window;
        std::optional<UcpRemote> remote;
    };

    std::list<Tensor>::iterator pick()
    {
        return std::next(tensors_.begin(), static_cast<long>(random_() % tensors_.size()));
    }

    void write(Bytes memory, std::size_t content) const
    {
        must(cuMemcpyHtoD(on_device(memory), &source_[content], memory.size));
        must(cuStreamSynchronize(nullptr));
    }

    void expect_content(Bytes memory, std::size_t content)
    {
        must(cuMemcpyDtoH(arrived_.data(), on_device(memory), memory.size));
        EXPECT_EQ(std::memcmp(arrived_.data(), &source_[content], memory.size), 0) << memory.size;
    }

    void create()
    {
        Tensor& tensor = tensors_.emplace_back();
        const unsigned roll = random_() % 8;
        tensor.size = 1 + random_() % (roll == 0 ? largest : roll < 4 ? 7 * MiB : MiB);
        tensor.content = random_() % contents;
        if (is_owner_) {
            tensor.memory = allocator_.allocate(tensor.size);
            write(tensor.memory, tensor.content);
            tensor.window.emplace(peer_.session, tensor.memory).offer().send(wire_);
        } else {
            tensor.remote.emplace(peer_.session, peer_.ep, Offer::receive(wire_));
        }
    }

    void destroy(std::list<Tensor>::iterator tensor)
    {
        const Bytes memory = tensor->memory;
        tensors_.erase(tensor);
        allocator_.free(memory);
    }

    template <typename Use>
    void with_local_buffer(std::size_t size, const Use& use)
    {
        const Bytes local = allocator_.allocate(size);
        use(local);
        allocator_.free(local);
    }

    void get(const Tensor& tensor)
    {
        bytes_ += tensor.size;
        if (!is_owner_) {
            with_local_buffer(tensor.size, [&](Bytes local) {
                must(tensor.remote->get(local));
                expect_content(local, tensor.content);
            });
        }
    }

    void put(Tensor& tensor)
    {
        bytes_ += tensor.size;
        tensor.content = random_() % contents;
        if (!is_owner_) {
            with_local_buffer(tensor.size, [&](Bytes local) {
                write(local, tensor.content);
                must(tensor.remote->put(local));
            });
        }
        peer_.session.meet(wire_);
        if (is_owner_) {
            expect_content(tensor.memory, tensor.content);
        }
    }

    void send(const Tensor& tensor)
    {
        bytes_ += tensor.size;
        if (is_owner_) {
            peer_.session.send(peer_.ep, tensor.memory);
            return;
        }
        with_local_buffer(tensor.size, [&](Bytes local) {
            peer_.session.receive(local);
            expect_content(local, tensor.content);
        });
    }

    const Wire& wire_;
    const bool is_owner_;
    const UcpGpuPeer peer_;
    CachingAllocator allocator_;
    std::mt19937 random_;
    const Blob source_ = pattern(largest + contents, 1);
    Blob arrived_ = Blob(largest);
    std::list<Tensor> tensors_;
    std::size_t bytes_ = 0;
};

class PytorchModel : public GpuTest,
                     public testing::WithParamInterface<std::tuple<bool, unsigned>> {};
INSTANTIATE_TEST_SUITE_P(, PytorchModel, testing::Combine(testing::Bool(), testing::Values(1U, 2U)),
                         [](const auto& info) {
                             return (std::get<0>(info.param) ? "expandable_" : "plain_") +
                                    std::to_string(std::get<1>(info.param));
                         });

TEST_P(PytorchModel, EveryByteIsRightAndStaysOnTheGpu)
{
    const bool is_expandable = std::get<0>(GetParam());
    const unsigned seed = std::get<1>(GetParam());
    if (!ucp_has_gpu_rma || (is_expandable && !ucp_knows_virtual_memory)) {
        GTEST_SKIP() << (ucp_has_gpu_rma ? no_virtual_memory : no_gpu_rma);
    }
    ::unsetenv("UCX_TLS");
    constexpr unsigned steps = 250;
    const auto owner = [&](const Wire& wire) {
        set_variable("UCX_RNDV_THRESH", "0");
        TensorProgram program(wire, true, is_expandable, seed);
        program.run(steps);
        const CachingAllocator::History& met = program.history();
        EXPECT_TRUE(met.splits > 0 && met.growths > 2 && met.releases > 0);
        EXPECT_GT(met.addresses_reused, 0);
        EXPECT_EQ(met.seams_crossed > 0, is_expandable);
    };
    const ScratchDirectory notes;
    run_pair(owner, [&](const Wire& wire) {
        set_variable("UCX_RNDV_THRESH", "0");
        std::ofstream(notes.path() / "bytes")
            << TensorProgram(wire, false, is_expandable, seed).run(steps);
        if (!ZIPC_SINCE(19)) {
            allow_warning("unsupported key handle type");  // From cuda_ipc, for virtual memory.
        }
    });
    EXPECT_EQ(std::to_string(take_counters().at("gpu_to_gpu_bytes")),
              read_file(notes.path() / "bytes"));
}

}  // namespace
}  // namespace zipc::test
