// An ordinary OpenSHMEM program that checks every byte it moves. Each PE works on the next one's
// symmetric heap and static data. If all is well, PE 0 prints how many PEs got a pointer.

#include "support/pattern.h"

#include <shmem.h>

#include <iostream>

namespace zipc::shmem {
namespace {

constexpr std::size_t size = 3 * MiB + 1;
constexpr long additions = 100;

long static_count = 0;
long lock = 0;

void require(bool condition, const char* what)
{
    if (!condition) {
        std::cerr << "PE " << shmem_my_pe() << ": not true: " << what << std::endl;
        shmem_global_exit(1);
    }
}

void put_fence_and_signal(Bytes heap, long* flag, int next, int previous)
{
    long round = 0;
    for (const std::size_t length : {std::size_t{8}, 5 * KiB, size}) {
        std::vector<std::byte> local = test::pattern(length, mix(length, shmem_my_pe()));
        shmem_putmem(heap.data, local.data(), length, next);
        shmem_fence();
        shmem_long_atomic_inc(flag, next);
        shmem_long_wait_until(flag, SHMEM_CMP_EQ, ++round);
        require(test::holds(heap.slice(0, length), mix(length, previous)), "the put came first");
        local.assign(length, {});
        shmem_getmem(local.data(), heap.data, length, next);
        require(test::holds(test::all_of(local), mix(length, shmem_my_pe())), "the get is right");
        shmem_barrier_all();
    }
}

void count_together(long* atomically, long* under_lock)
{
    for (long done = 0; done < additions; ++done) {
        shmem_long_atomic_fetch_add(atomically, 1, 0);
        shmem_long_atomic_add(&static_count, 1, 0);
    }
    shmem_set_lock(&lock);
    shmem_long_p(under_lock, shmem_long_g(under_lock, 0) + additions, 0);
    shmem_clear_lock(&lock);
    shmem_barrier_all();
    const long total = additions * shmem_n_pes();
    require(shmem_my_pe() != 0 ||
                (*atomically == total && static_count == total && *under_lock == total),
            "no addition was lost");
}

void run()
{
    const int next = (shmem_my_pe() + 1) % shmem_n_pes();
    const int previous = (shmem_my_pe() + shmem_n_pes() - 1) % shmem_n_pes();
    const Bytes heap{static_cast<std::byte*>(shmem_malloc(size)), size};
    auto* words = static_cast<long*>(shmem_calloc(4, sizeof(long)));
    shmem_barrier_all();  // Open MPI clears the words after its own barrier.
    put_fence_and_signal(heap, &words[0], next, previous);
    count_together(&words[1], &words[2]);

    require(shmem_ptr(heap.data, shmem_my_pe()) == heap.data, "a PE's own pointer is its address");
    if (auto* pointer = static_cast<std::byte*>(shmem_ptr(heap.data, next))) {
        require(test::holds({pointer, size}, mix(size, shmem_my_pe())),
                "the pointer shows the heap");
        shmem_long_atomic_inc(&words[3], 0);
    }
    static_cast<void>(shmem_ptr(&static_count, next));  // There need be none, but UCX stays silent.
    shmem_barrier_all();
    if (shmem_my_pe() == 0) {
        std::cout << words[3] << " pointers" << std::endl;
    }
}

}  // namespace
}  // namespace zipc::shmem

int main()
{
    shmem_init();
    zipc::shmem::run();
    shmem_finalize();
}
