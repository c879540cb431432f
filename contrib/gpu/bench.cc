// Times transfers of GPU memory between two processes, through UCP or by a bare cuMemcpyAsync. The
// environment selects the transports and zipc's switches. It checks the bytes, and who carried
// them, before it prints a figure for compare.awk. On the fake driver it times nothing. Usage:
// gpu-bench bare|cuda_ipc|zipc[+NAME] put|get PIECES PIECE_BYTES REPEATS [put|get ...]...

#include "support/gpu.h"
#include "support/observe.h"
#include "support/pattern.h"
#include "support/ucp_session.h"

#include <fstream>
#include <iostream>

namespace {

using namespace zipc;
using namespace zipc::test;
using Microseconds = std::chrono::duration<double, std::micro>;

enum class Way { put, get };

struct Workload {
    Way way;
    std::size_t pieces;  // Posted together, then waited for.
    std::size_t piece;
    std::size_t repeats;

    // The multiplier is prime, so each piece is visited once, and never after its neighbour.
    [[nodiscard]] std::size_t offset_of(std::size_t index) const
    {
        return index * 37 % pieces * piece;
    }
    [[nodiscard]] std::size_t bytes() const { return piece * pieces; }
};
using Workloads = std::vector<Workload>;

std::size_t largest_of(const Workloads& workloads)
{
    std::size_t largest = 0;
    for (const Workload& workload : workloads) {
        largest = std::max(largest, workload.bytes());
    }
    return largest;
}

// Making a pattern as long as the buffer would take longer than the measurements, so one repeats.
// Its length is odd, so that no piece holds the same bytes as another.
template <typename Visit>
void each_tile(Bytes bytes, std::uint64_t seed, const Visit& visit)
{
    Blob tile = pattern(std::min(4 * MiB + 1, bytes.size), seed);
    for (std::size_t at = 0; at < bytes.size; at += tile.size()) {
        tile.resize(std::min(tile.size(), bytes.size - at));
        visit(bytes.slice(at, tile.size()), tile);
    }
}

// Both processes go through the workloads in step. This one is the source of those that go one way.
// The owner does not call UCX meanwhile, so a transfer that is not one-sided cannot end.
void each_workload(const Workloads& workloads, const Wire& wire, const GpuBuffer& buffer,
                   Way as_source, const std::function<void(const Workload&)>& run)
{
    std::uint64_t seed = 0;
    for (const Workload& workload : workloads) {
        const Bytes used = buffer.slice(0, workload.bytes());
        ++seed;
        if (workload.way == as_source) {
            each_tile(used, seed, upload);
        }
        wire.meet();
        run(workload);
        wire.meet();
        if (workload.way != as_source) {
            each_tile(used, seed, [](Bytes part, const Blob& tile) {
                if (std::memcmp(download(part).data(), tile.data(), tile.size()) != 0) {
                    throw std::runtime_error("wrong bytes have arrived");
                }
            });
        }
        report_progress();
    }
}

// The owner takes the second GPU if there is one.
void own(const Workloads& workloads, const Wire& wire)
{
    int devices = 0;
    must(cuInit(0));
    must(cuDeviceGetCount(&devices));
    const Gpu gpu(devices > 1 ? 1 : 0);
    const UcpSession session;
    const GpuBuffer buffer(largest_of(workloads));
    const UcpWindow window(session, buffer.bytes());
    session.flush(session.pair_up(wire));
    session.meet(wire);
    window.offer().send(wire);
    wire.send_value(ipc_handle_of(on_device(buffer.bytes())));
    each_workload(workloads, wire, buffer, Way::get, [](const Workload&) {});
    session.meet(wire);
}

class BareCopier {
public:
    BareCopier(const GpuBuffer& local, const CUipcMemHandle& remote)
        : local_(on_device(local.bytes())), remote_(open_ipc_handle(remote))
    {
        must(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
    }

    void post(Way way, std::size_t at, std::size_t size) const
    {
        must(way == Way::put ? cuMemcpyAsync(remote_ + at, local_ + at, size, stream_)
                             : cuMemcpyAsync(local_ + at, remote_ + at, size, stream_));
    }

    void finish() const { must(cuStreamSynchronize(stream_)); }

private:
    CUdeviceptr local_;
    CUdeviceptr remote_;
    CUstream stream_ = nullptr;
};

// Posts from registered memory and then flushes, as NIXL does.
class UcpCopier {
public:
    UcpCopier(const UcpSession& session, ucp_ep_h ep, const GpuBuffer& local, const Offer& offer)
        : session_(session),
          ep_(ep),
          local_(session, local.bytes()),
          remote_(session, ep, offer),
          address_(offer.address)
    {
        params_.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
        params_.memh = local_.handle();
    }

    void post(Way way, std::size_t at, std::size_t size) const
    {
        std::byte* local = local_.bytes().data + at;
        ucs_status_ptr_t request =
            way == Way::put ? ucp_put_nbx(ep_, local, size, address_ + at, remote_.key(), &params_)
                            : ucp_get_nbx(ep_, local, size, address_ + at, remote_.key(), &params_);
        UCS_PTR_IS_PTR(request) ? ucp_request_free(request) : must(UCS_PTR_STATUS(request));
    }

    void finish() const { session_.flush(ep_); }

private:
    const UcpSession& session_;
    ucp_ep_h ep_;
    UcpWindow local_;
    UcpRemote remote_;
    std::uint64_t address_;
    ucp_request_param_t params_{};
};

// The median time from the first post to the last completion. One more repeat warms up.
template <typename Copier>
Microseconds measure(const Copier& copier, const Workload& workload)
{
    std::vector<Microseconds> times;
    for (std::size_t repeat = 0; repeat <= workload.repeats; ++repeat) {
        const auto start = std::chrono::steady_clock::now();
        for (std::size_t index = 0; index < workload.pieces; ++index) {
            copier.post(workload.way, workload.offset_of(index), workload.piece);
        }
        copier.finish();
        times.emplace_back(std::chrono::steady_clock::now() - start);
    }
    std::sort(times.begin() + 1, times.end());
    return times[1 + workload.repeats / 2];
}

void initiate(const std::string& contender, const Workloads& workloads, const Wire& wire,
              std::ostream& figures)
{
    const Gpu gpu;
    const UcpSession session;
    const GpuBuffer local(largest_of(workloads));
    ucp_ep_h ep = session.pair_up(wire);
    session.flush(ep);
    session.meet(wire);
    const Offer offer = Offer::receive(wire);
    const auto handle = wire.receive_value<CUipcMemHandle>();
    const auto measure_all = [&](const auto& copier) {
        each_workload(workloads, wire, local, Way::put, [&](const Workload& workload) {
            const Microseconds time = measure(copier, workload);
            figures << (contender == "bare" ? "driver " : "UCP ") << contender
                    << (workload.way == Way::put ? " put " : " get ") << workload.pieces << ' '
                    << workload.piece << ' '
                    << (on_fake_driver() ? "untimed" : std::to_string(time.count())) << '\n';
        });
    };
    contender == "bare" ? measure_all(BareCopier(local, handle))
                        : measure_all(UcpCopier(session, ep, local, offer));
    session.meet(wire);
}

void check_carrier(const std::string& contender, const Workloads& workloads,
                   const std::filesystem::path& report)
{
    std::size_t expected = 0;
    for (const Workload& workload : workloads) {
        expected += contender.rfind("zipc", 0) == 0 ? (workload.repeats + 1) * workload.bytes() : 0;
    }
    CounterValues counters = exists(report) ? read_counters(report) : CounterValues{};
    const std::size_t carried = counters["cuda_put_bytes"] + counters["cuda_get_bytes"];
    if (carried != expected) {
        throw std::runtime_error("zipc_cuda carried " + std::to_string(carried) + " bytes, not " +
                                 std::to_string(expected) + "; check UCX_TLS");
    }
}

Workloads parse_workloads(const std::vector<std::string>& words)
{
    constexpr std::size_t words_in_each = 4;
    if (words.size() <= 1 || (words.size() - 1) % words_in_each != 0) {
        throw std::runtime_error("give a contender, then put|get PIECES PIECE_BYTES REPEATS");
    }
    Workloads workloads;
    for (std::size_t at = 1; at < words.size(); at += words_in_each) {
        workloads.push_back({words[at] == "put" ? Way::put : Way::get, std::stoul(words[at + 1]),
                             std::stoul(words[at + 2]), std::max(std::stoul(words[at + 3]), 1UL)});
    }
    return workloads;
}

}  // namespace

int main(int count, char** arguments)
try {
    const std::vector<std::string> words(arguments + 1, arguments + count);
    const Workloads workloads = parse_workloads(words);
    const ScratchDirectory scratch;
    Job job;
    job.spokes = 1;
    job.spoke = [&](const Wire& wire, std::size_t) { own(workloads, wire); };
    job.hub = [&](const std::vector<Wire>& wires) {
        set_variable("UCX_ZIPC_REPORT", scratch.path() / "report");
        std::ofstream figures(scratch.path() / "figures");
        initiate(words[0], workloads, wires[0], figures);
    };
    if (const std::string faults = job.run(); !faults.empty()) {
        throw std::runtime_error(faults);
    }
    check_carrier(words[0], workloads, scratch.path() / "report");
    std::cout << read_file(scratch.path() / "figures");
    return 0;
} catch (const std::exception& error) {
    std::cerr << "gpu-bench: " << error.what() << '\n';
    return 1;
}
