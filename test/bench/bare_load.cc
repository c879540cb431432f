// What the bare machine does with a load (see load.h): copy loops on shared memory, and the
// kernel's cross-process calls on private memory. A polling owner lends its core, and copies half
// with no synchronisation, which no transport can better. Prints blocks per second as "STEP.WAY".

#include "copy/loops.h"
#include "load.h"
#include "support/ranks.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <functional>
#include <iostream>
#include <map>

namespace {

using namespace zipc;
using namespace zipc::bench;
using namespace zipc::test;

// The two lists are as long as each other. Both processes have both memories at one address.
struct Pieces {
    std::vector<iovec> from;
    std::vector<iovec> to;
};

struct Memories {
    Bytes pool;
    Bytes buffer;
};

// Share 0 or 1 of a pass that is cut in `shares`.
Pieces share_of(const Load& load, const Step& step, const Memories& memories, std::size_t share,
                std::size_t shares)
{
    Pieces pieces;
    const std::vector<Block> blocks = load.blocks_of(step);
    const bool lone = blocks.size() == 1;
    const std::size_t size = lone ? step.block_size / shares : step.block_size;
    const std::size_t offset = lone ? share * size : 0;
    for (std::size_t index = lone ? 0 : share; index < blocks.size(); index += shares) {
        pieces.from.push_back({memories.pool.data + blocks[index].in_pool + offset, size});
        pieces.to.push_back({memories.buffer.data + blocks[index].in_buffer + offset, size});
    }
    if (step.operation == Operation::put) {
        std::swap(pieces.from, pieces.to);
    }
    return pieces;
}

void copy_by_loop(const Pieces& pieces, CopyFunction copy)
{
    for (std::size_t index = 0; index < pieces.from.size(); ++index) {
        const iovec& from = pieces.from[index];
        copy(static_cast<std::byte*>(pieces.to[index].iov_base),
             {static_cast<const std::byte*>(from.iov_base), from.iov_len});
    }
}

void copy_by_kernel(const Pieces& pieces, pid_t peer, bool holds_source)
{
    for (std::size_t at = 0; at < pieces.from.size(); at += IOV_MAX) {
        const std::size_t count = std::min<std::size_t>(IOV_MAX, pieces.from.size() - at);
        const iovec* from = &pieces.from[at];
        const iovec* to = &pieces.to[at];
        const ssize_t moved = holds_source ? ::process_vm_writev(peer, from, count, to, count, 0)
                                           : ::process_vm_readv(peer, to, count, from, count, 0);
        if (moved != static_cast<ssize_t>(count * from->iov_len)) {
            throw std::runtime_error("the kernel refused a cross-process copy");
        }
    }
}

using Ways = std::map<std::string, std::function<void(const Pieces&)>>;

Ways ways_to_copy(PoolKind kind, pid_t peer, bool holds_source)
{
    Ways ways;
    if (kind == PoolKind::malloc) {
        ways["kernel"] = [=](const Pieces& pieces) { copy_by_kernel(pieces, peer, holds_source); };
        return ways;
    }
    for (const CopyLoop loop : all_copy_loops) {
        if (const CopyFunction copy = copy_function(loop)) {
            ways["loop" + std::to_string(static_cast<unsigned>(loop))] = [=](const Pieces& pieces) {
                copy_by_loop(pieces, copy);
            };
        }
    }
    return ways;
}

void take_part(const Load& load, const Memories& memories, const Wire& wire, bool owns_pool)
{
    pin_to_nth_core(owns_pool ? 0 : 1);
    touch(owns_pool ? memories.pool : memories.buffer);
    wire.send_value(::getpid());
    const auto peer = wire.receive_value<pid_t>();
    const std::size_t shares = load.owner_mode == OwnerMode::polling ? 2 : 1;
    for (std::size_t index = 0; index < load.steps.size(); ++index) {
        const Step& step = load.steps[index];
        const Pieces pieces = owns_pool && shares == 1
                                  ? Pieces{}
                                  : share_of(load, step, memories, owns_pool ? 1 : 0, shares);
        const bool holds_source = owns_pool != (step.operation == Operation::put);
        for (const auto& [name, copy] : ways_to_copy(load.pool_kind, peer, holds_source)) {
            copy(pieces);
            wire.meet();
            const Stopwatch watch;
            for (std::size_t pass = 0; pass < step.passes; ++pass) {
                copy(pieces);
            }
            wire.meet();
            const double rate = static_cast<double>(step.passes * step.blocks) / watch.seconds();
            if (!owns_pool) {
                std::cout << index << '.' << name << ' ' << rate << '\n';
            }
        }
    }
}

}  // namespace

int main(int count, char** words)
{
    try {
        const Load load = Load::parse({words + 1, words + count});
        const Memories memories{make_memory(load.pool_kind, load.pool_size),
                                make_memory(load.pool_kind, load.buffer_size())};
        Job job;
        job.spokes = 1;
        job.spoke = [&](const Wire& wire, std::size_t) { take_part(load, memories, wire, true); };
        job.hub = [&](const std::vector<Wire>& wires) {
            take_part(load, memories, wires[0], false);
        };
        if (const std::string faults = job.run(); !faults.empty()) {
            throw std::runtime_error(faults);
        }
    } catch (const std::exception& error) {
        std::cerr << "bare-load: " << error.what() << '\n';
        return 1;
    }
}
