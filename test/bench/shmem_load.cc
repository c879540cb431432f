// Times PE 0's operations on the symmetric heap of PE 1, which waits in a barrier, and checks what
// they moved. Each put has its shmem_quiet. Usage: shmem-load put|get|fetch:BYTES:COUNT...
// Prints samples named by step, in operations per second.

#include "load.h"
#include "sampler.h"
#include "support/pattern.h"

#include <shmem.h>

#include <sstream>

namespace {

using namespace zipc;
using bench::Sampler;

constexpr int target = 1;
constexpr unsigned samples_per_step = 3;

void require(bool condition, const std::string& what)
{
    if (!condition) {
        std::cerr << "PE " << shmem_my_pe() << ": not true: " << what << std::endl;
        shmem_global_exit(1);
    }
}

template <typename Operation>
double rate_of(std::size_t count, const Operation& operation)
{
    const bench::Stopwatch watch;
    for (std::size_t done = 0; done < count; ++done) {
        operation();
    }
    return static_cast<double>(count) / watch.seconds();
}

// Gives PE 0 the rate. The bytes depend on the seed.
double run_step(const std::string& access, Bytes heap, std::size_t count, std::uint64_t seed)
{
    auto* counter = reinterpret_cast<long*>(heap.data);
    const bool is_initiator = shmem_my_pe() != target;
    auto local = test::pattern(heap.size, access == "put" ? seed : 0);
    test::fill(heap, access == "get" ? seed : 0);
    *counter = access == "fetch" ? 0 : *counter;
    shmem_barrier_all();
    double rate = 0;
    if (is_initiator && access == "put") {
        rate = rate_of(count, [&] {
            shmem_putmem(heap.data, local.data(), heap.size, target);
            shmem_quiet();
        });
    } else if (is_initiator && access == "get") {
        rate = rate_of(count, [&] { shmem_getmem(local.data(), heap.data, heap.size, target); });
        require(test::holds(test::all_of(local), seed), "the gets arrived");
    } else if (is_initiator) {
        rate = rate_of(count, [&] { shmem_long_atomic_fetch_add(counter, 1, target); });
    }
    shmem_barrier_all();
    require(is_initiator || (access == "fetch" ? *counter == static_cast<long>(count)
                                               : test::holds(heap, seed)),
            "the heap holds the right bytes");
    return rate;
}

}  // namespace

int main(int count, char** words)
try {
    shmem_init();
    require(shmem_n_pes() == 2, "there are two PEs");
    const Sampler sampler(shmem_my_pe() == 0 ? Sampler::Side::first : Sampler::Side::second);
    std::uint64_t seed = 0;
    for (int index = 1; index < count; ++index) {
        std::string text = words[index];
        std::replace(text.begin(), text.end(), ':', ' ');
        std::string access;
        Bytes heap;
        std::size_t repeats = 0;
        std::istringstream(text) >> access >> heap.size >> repeats;
        require(heap.size >= sizeof(long) && repeats > 0, text + " is a step");
        heap.data = static_cast<std::byte*>(shmem_align(4 * KiB, heap.size));
        run_step(access, heap, repeats, ++seed);  // A warm-up.
        for (unsigned sample = 0; sample < samples_per_step; ++sample) {
            sampler.take(std::to_string(index - 1),
                         [&] { return run_step(access, heap, repeats, ++seed); });
        }
        shmem_free(heap.data);
    }
    shmem_finalize();
} catch (const std::exception& error) {
    require(false, error.what());
}
