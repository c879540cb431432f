// What the bare machine does: the fastest copy between two shared-memory buffers of one process,
// on the cores of its affinity mask. Usage: bare-copy BYTES COPIES. Prints "way copies-per-second".

#include "base/mapping.h"
#include "base/thread.h"
#include "copy/cores.h"
#include "copy/loops.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <set>
#include <vector>

namespace {

using namespace zipc;

struct Work {
    std::byte* to;
    ConstBytes from;
    std::size_t copies;
};

// Each thread repeats its own slice with no synchronisation, which no transport can better.
double copies_per_second(const Work& work, CopyFunction copy, unsigned threads)
{
    const std::size_t share = round_up(divide_up(work.from.size, threads), cache_line);
    const auto repeat = [&](unsigned thread) {
        const std::size_t offset = std::min(thread * share, work.from.size);
        const ConstBytes slice = work.from.slice(offset, std::min(share, work.from.size - offset));
        for (std::size_t done = 0; done < work.copies; ++done) {
            copy(work.to + offset, slice);
        }
    };
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> others;
    for (unsigned thread = 1; thread < threads; ++thread) {
        others.emplace_back(repeat, thread);
    }
    repeat(0);
    for (std::thread& thread : others) {
        thread.join();
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return static_cast<double>(work.copies) / elapsed.count();
}

Mapping touched_buffer(std::size_t size)
{
    auto memory = SharedMemory::make("bare-copy", size);
    if (!memory) {
        throw std::runtime_error(memory.error().text);
    }
    std::memset(memory->mapping.data(), 1, size);
    return std::move(memory->mapping);
}

}  // namespace

int main(int count, char** words)
{
    try {
        if (count != 3) {
            throw std::runtime_error("usage: bare-copy BYTES COPIES");
        }
        const std::size_t size = std::stoul(words[1]);
        const Mapping from = touched_buffer(size);
        const Mapping to = touched_buffer(size);
        const Work work{to.data(), {from.data(), size}, std::stoul(words[2])};
        constexpr unsigned max_threads = 8;  // As many as zipc takes.
        // One line for each way, so that the caller can take medians before it picks the best.
        for (const unsigned threads : std::set{1U, std::min(allowed_cores(), max_threads)}) {
            for (const CopyLoop loop : all_copy_loops) {
                if (const CopyFunction copy = copy_function(loop)) {
                    std::cout << "loop" << static_cast<unsigned>(loop) << 'x' << threads << ' '
                              << copies_per_second(work, copy, threads) << '\n';
                }
            }
        }
    } catch (const std::exception& error) {
        std::cerr << "bare-copy: " << error.what() << '\n';
        return 1;
    }
}
