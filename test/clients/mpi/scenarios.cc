// An ordinary MPI program that checks every byte it moves. If all is well, rank 0 prints
// "moved BYTES": what went between different ranks, each way.
// Usage: SCENARIO [ARGUMENT] [then SCENARIO [ARGUMENT]]...

#include "clients/mpi/window.h"
#include "support/pattern.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <thread>

namespace zipc::mpi {
namespace {

using test::all_of;
using test::pattern;
using Blob = std::vector<std::byte>;
using Ranks = std::vector<int>;

Ranks ranks_from(int first)
{
    Ranks ranks(rank_count() - first);
    std::iota(ranks.begin(), ranks.end(), first);
    return ranks;
}

enum class Epoch { fence, lock, lock_all, post_start };
constexpr std::array all_epochs{Epoch::fence, Epoch::lock, Epoch::lock_all, Epoch::post_start};

// Every rank accesses every rank, and all accesses are complete when it returns.
void in_epoch(const Window& window, Epoch epoch, const std::function<void(int target)>& access)
{
    const auto access_all = [&] {
        for (const int target : ranks_from(0)) {
            access(target);
        }
    };
    MPI_Win handle = window.handle();
    MPI_Group everyone = MPI_GROUP_NULL;
    switch (epoch) {
    case Epoch::fence:
        MPI_Win_fence(MPI_MODE_NOPRECEDE, handle);
        access_all();
        MPI_Win_fence(MPI_MODE_NOSUCCEED, handle);
        break;
    case Epoch::lock:
        for (const int step : ranks_from(0)) {
            const int target = (own_rank() + step) % rank_count();
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, handle);
            access(target);
            MPI_Win_unlock(target, handle);
        }
        break;
    case Epoch::lock_all:
        MPI_Win_lock_all(0, handle);
        access_all();
        MPI_Win_unlock_all(handle);
        break;
    case Epoch::post_start:
        MPI_Comm_group(MPI_COMM_WORLD, &everyone);
        MPI_Win_post(everyone, 0, handle);
        MPI_Win_start(everyone, 0, handle);
        access_all();
        MPI_Win_complete(handle);
        MPI_Win_wait(handle);
        MPI_Group_free(&everyone);
        break;
    }
    barrier();
}

// A window has a slot for each rank. A slot has a piece for each of UCX's protocols, at odd
// offsets, with gaps that nothing may change.
struct Piece {
    std::size_t offset;
    std::size_t size;
};
constexpr std::array pieces{Piece{3, 1}, Piece{16, 8}, Piece{33, 1000}, Piece{1051, 20'001},
                            Piece{21'101, 300'003}};
constexpr std::size_t slot_size = 322'000;

std::uint64_t seed_of(Epoch epoch, int origin, int target)
{
    return mix(mix(static_cast<std::uint64_t>(epoch), origin), target);
}

void copy_pieces(const Blob& from, std::byte* to)
{
    for (const Piece& piece : pieces) {
        std::copy_n(&from[piece.offset], piece.size, to + piece.offset);
    }
}

// Ranks below `first_full` have an empty window, and get operations with a count of zero.
std::size_t put_and_get(const Window& window, Epoch epoch, int first_full)
{
    const int self = own_rank();
    constexpr std::uint64_t background = 77;
    std::vector<Blob> sent(rank_count());
    std::vector<Blob> fetched(rank_count());
    for (const int target : ranks_from(first_full)) {
        sent[target] = pattern(slot_size, seed_of(epoch, self, target));
        fetched[target] = pattern(slot_size, background);
    }
    std::size_t moved = 0;
    const auto transfer = [&](auto operation, std::vector<Blob>& local) {
        in_epoch(window, epoch, [&](int target) {
            if (window.has_address_on(target)) {
                (window.*operation)({}, target, 0);
            }
            if (target < first_full || target == self) {
                return;
            }
            for (const Piece& piece : pieces) {
                (window.*operation)(all_of(local[target]).slice(piece.offset, piece.size), target,
                                    self * slot_size + piece.offset);
                moved += operation == &Window::put ? piece.size : 0;
            }
        });
    };

    window.use_locally([&] { test::fill(window.bytes(), background); });
    transfer(&Window::put, sent);
    Blob due = pattern(window.bytes().size, background);
    for (const int origin : due.empty() ? Ranks{} : ranks_from(0)) {
        if (origin != self) {
            copy_pieces(pattern(slot_size, seed_of(epoch, origin, self)), &due[origin * slot_size]);
        }
    }
    window.use_locally([&] {
        require(std::equal(due.begin(), due.end(), window.bytes().data), "the puts arrived");
    });

    transfer(&Window::get, fetched);
    for (const int target : ranks_from(first_full)) {
        due = pattern(slot_size, background);
        if (target != self) {
            copy_pieces(sent[target], due.data());
        }
        require(fetched[target] == due, "the gets arrived");
    }
    return moved;
}

std::size_t transfers(Flavor flavor, int first_full)
{
    const std::size_t size = own_rank() < first_full ? 0 : rank_count() * slot_size;
    std::size_t moved = 0;
    for (const EmptyBase base : {EmptyBase::null, EmptyBase::real}) {
        if (base == EmptyBase::real && (first_full == 0 || flavor != Flavor::created)) {
            break;
        }
        const Window window(flavor, size, base);
        for (const Epoch epoch : all_epochs) {
            moved += put_and_get(window, epoch, first_full);
        }
    }
    return moved;
}

// All ranks contend for rank 0's first word.
template <typename Word>
std::size_t take_tickets(Flavor flavor, MPI_Datatype type)
{
    constexpr int each = 10;
    const Window window(flavor, 2 * sizeof(Word));
    auto* words = reinterpret_cast<Word*>(window.bytes().data);
    window.use_locally([&] { words[0] = words[1] = 0; });
    std::vector<Word> tickets(each);
    const Word one = 1;
    const Word nobody = 0;
    const Word candidate = own_rank() + 1;
    Word holder = -1;
    MPI_Win_lock_all(0, window.handle());
    for (Word& ticket : tickets) {
        MPI_Fetch_and_op(&one, &ticket, type, 0, window.place(0, 0), MPI_SUM, window.handle());
        MPI_Win_flush(0, window.handle());
    }
    MPI_Compare_and_swap(&candidate, &nobody, &holder, type, 0, window.place(0, sizeof(Word)),
                         window.handle());
    MPI_Win_unlock_all(window.handle());

    std::vector<Word> all(each * rank_count());
    MPI_Allgather(tickets.data(), each, type, all.data(), each, type, MPI_COMM_WORLD);
    std::sort(all.begin(), all.end());
    std::vector<Word> due(all.size());
    std::iota(due.begin(), due.end(), 0);
    require(all == due, "each ticket was drawn once");

    std::vector<Word> seen(rank_count());
    MPI_Allgather(&holder, 1, type, seen.data(), 1, type, MPI_COMM_WORLD);
    const auto winner =
        static_cast<Word>(std::find(seen.begin(), seen.end(), 0) - seen.begin() + 1);
    require(std::count(seen.begin(), seen.end(), winner) == rank_count() - 1, "one swap won");
    window.use_locally([&] {
        require(own_rank() != 0 || (words[0] == due.back() + 1 && words[1] == winner),
                "the words hold the last ticket and the winner");
    });
    return own_rank() == 0 ? 0 : (each + 1) * sizeof(Word);
}

std::size_t accumulate(Flavor flavor)
{
    constexpr int count = 5000;
    const Window window(flavor, count * sizeof(double));
    auto* sums = reinterpret_cast<double*>(window.bytes().data);
    window.use_locally([&] { std::fill_n(sums, count, 0); });
    std::vector<double> terms(count);
    std::iota(terms.begin(), terms.end(), own_rank());
    const int next = (own_rank() + 1) % rank_count();
    // Two origins for each target, itself and its neighbour, in each kind of epoch.
    for (const Epoch epoch : all_epochs) {
        in_epoch(window, epoch, [&](int target) {
            if (target == own_rank() || target == next) {
                MPI_Accumulate(terms.data(), count, MPI_DOUBLE, target, window.place(target, 0),
                               count, MPI_DOUBLE, MPI_SUM, window.handle());
            }
        });
    }
    std::vector<double> before(count);
    in_epoch(window, Epoch::lock_all, [&](int target) {
        if (target == next) {
            MPI_Get_accumulate(terms.data(), count, MPI_DOUBLE, before.data(), count, MPI_DOUBLE,
                               next, window.place(next, 0), count, MPI_DOUBLE, MPI_REPLACE,
                               window.handle());
        }
    });
    const int previous = (own_rank() + rank_count() - 1) % rank_count();
    window.use_locally([&] {
        for (int index = 0; index < count; ++index) {
            const double due = all_epochs.size() * (2.0 * index + own_rank() + next);
            require(before[index] == due && sums[index] == index + previous, "the sums are right");
        }
    });
    return (all_epochs.size() + 1) * count * sizeof(double);
}

std::size_t messages()
{
    const int next = (own_rank() + 1) % rank_count();
    const int previous = (own_rank() + rank_count() - 1) % rank_count();
    std::size_t moved = 0;
    for (const int size : {0, 1, 8, 200, 4000, 16'385, 70'001, 5'000'003}) {
        Blob sent = pattern(size, mix(size, own_rank()));
        Blob received(size);
        MPI_Sendrecv(sent.data(), size, MPI_BYTE, next, 0, received.data(), size, MPI_BYTE,
                     previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(received == pattern(size, mix(size, previous)), "the message arrived");
        moved += size;
    }
    return moved;
}

// Rank 1 attaches small regions, many to a page, and detaches them in random order. After every
// few, rank 0 writes and reads all that are left.
std::size_t neighbours(std::size_t regions)
{
    constexpr std::size_t size = 100;
    constexpr std::size_t stride = 168;
    const Window window(Flavor::dynamic, 0);
    Blob space = pattern(regions * stride, 0);
    Blob due = space;
    const bool owns = own_rank() == 1;
    std::vector<std::size_t> offsets;
    for (std::size_t offset = 0; offset < space.size(); offset += stride) {
        offsets.push_back(offset);
        if (owns) {
            MPI_Win_attach(window.handle(), &space[offset], size);
        }
    }
    std::shuffle(offsets.begin(), offsets.end(), std::mt19937(regions));
    MPI_Aint base = 0;
    MPI_Get_address(space.data(), &base);
    MPI_Bcast(&base, 1, MPI_AINT, 1, MPI_COMM_WORLD);

    std::size_t moved = 0;
    while (!offsets.empty()) {
        const Blob fresh = pattern(space.size(), offsets.size());
        for (const std::size_t offset : offsets) {
            std::copy_n(&fresh[offset], size, &due[offset]);
        }
        if (own_rank() == 0) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.handle());
            for (const std::size_t offset : offsets) {
                window.put(all_of(due).slice(offset, size), 1, base + offset);
                MPI_Win_flush(1, window.handle());
                window.get(all_of(space).slice(offset, size), 1, base + offset);
                moved += size;
            }
            MPI_Win_unlock(1, window.handle());
        }
        window.use_locally([&] { require(own_rank() > 1 || space == due, "the regions agree"); });
        for (std::size_t step = 0; step <= regions / 10 && !offsets.empty(); ++step) {
            if (owns) {
                MPI_Win_detach(window.handle(), &space[offsets.back()]);
            }
            offsets.pop_back();
        }
        barrier();
    }
    return moved;
}

// Rank 1 attaches the two halves of a buffer one by one, and rank 0 accesses both at once.
std::size_t adjacent_regions()
{
    constexpr std::size_t half = 4 * KiB;
    const Window window(Flavor::dynamic, 0);
    Blob space(2 * half);
    Blob sent = pattern(2 * half, 1);
    Blob fetched(2 * half);
    MPI_Aint base = 0;
    MPI_Get_address(space.data(), &base);
    MPI_Bcast(&base, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    for (const std::size_t start : {std::size_t{0}, half}) {
        MPI_Win_attach(window.handle(), &space[start], half);
    }
    barrier();
    if (own_rank() == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.handle());
        window.put(all_of(sent), 1, base);
        MPI_Win_flush(1, window.handle());
        window.get(all_of(fetched), 1, base);
        MPI_Win_unlock(1, window.handle());
    }
    window.use_locally([&] {
        require(own_rank() > 1 || (own_rank() == 0 ? fetched : space) == sent,
                "both halves arrived");
    });
    for (const std::size_t start : {std::size_t{0}, half}) {
        MPI_Win_detach(window.handle(), &space[start]);
    }
    return own_rank() == 0 ? sent.size() : 0;
}

// Rank 0 sends from one address, onto which it moves new shared memory now and then.
std::size_t remapped_buffer()
{
    constexpr int size = 4 * MiB;
    constexpr int rounds = 24;
    const auto map_new_file = [] {
        const int file = ::memfd_create("buffer", 0);
        require(::ftruncate(file, size) == 0, "there is a file");
        return static_cast<std::byte*>(
            ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    };
    std::byte* buffer = map_new_file();
    for (int round = 1; round <= rounds; ++round) {
        if (own_rank() == 0) {
            require(round % 10 != 0 || ::syscall(SYS_mremap, map_new_file(), size, size,
                                                 MREMAP_MAYMOVE | MREMAP_FIXED, buffer) != -1,
                    "the memory has moved");
            test::fill({buffer, size}, round);
            MPI_Send(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        } else if (own_rank() == 1) {
            MPI_Recv(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            require(test::holds({buffer, size}, round), "the message has the new bytes");
        }
    }
    return own_rank() == 0 ? std::size_t{rounds} * size : 0;
}

void announce(const char* file)
{
    require(std::ofstream(file).good(), "the directory is writable");
}

// Waits outside MPI for the other rank to make a file, for longer than any unaided access takes.
bool appears(const char* file)
{
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
    while (!std::filesystem::exists(file) && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return std::filesystem::remove(file);
}

enum class Unaided { transfers, everything };

// Rank 1 blocks outside MPI until rank 0 has finished.
std::size_t busy_target(Flavor flavor, Unaided unaided)
{
    constexpr std::size_t size = 100'000;
    const Window window(flavor, size + sizeof(std::int64_t));
    MPI_Win handle = window.handle();
    auto* word = reinterpret_cast<std::int64_t*>(window.bytes().data + size);
    window.use_locally([&] { *word = 0; });
    const std::int64_t one = 1;
    const auto lock_and_count = [&](std::int64_t due) {
        std::int64_t before = -1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, handle);
        MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 1, window.place(1, size), MPI_SUM, handle);
        MPI_Win_flush(1, handle);
        require(before == due, "the count is right");
    };
    const auto write_and_read = [&](std::uint64_t seed) {
        Blob sent = pattern(size, seed);
        Blob fetched(size);
        window.put(all_of(sent), 1, 0);
        MPI_Win_flush(1, handle);
        window.get(all_of(fetched), 1, 0);
        MPI_Win_flush(1, handle);
        require(fetched == sent, "the bytes came back");
    };
    // MPI connects on first use, which takes both ranks.
    if (own_rank() == 0) {
        lock_and_count(0);
        write_and_read(1);
        if (unaided == Unaided::everything) {
            MPI_Win_unlock(1, handle);
        }
    }
    barrier();
    if (own_rank() == 1) {
        announce("busy");
        require(appears("finished"), "rank 0 finished without this rank's help");
    } else if (own_rank() == 0) {
        require(appears("busy"), "rank 1 left MPI");
        if (unaided == Unaided::everything) {
            lock_and_count(1);
            write_and_read(2);
            MPI_Win_unlock(1, handle);
            announce("finished");
        } else {
            write_and_read(2);
            announce("finished");
            MPI_Win_unlock(1, handle);
        }
    }
    window.use_locally([&] {
        require(own_rank() != 1 || test::holds(window.bytes().slice(0, size), 2),
                "the put arrived");
    });
    return own_rank() == 0 ? 2 * size : 0;
}

// A window of shared memory, which does not go through UCX, but must survive its being selected.
std::size_t shared_window()
{
    MPI_Comm host = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int* own = nullptr;
    MPI_Win handle = MPI_WIN_NULL;
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &own, &handle);
    *own = own_rank();
    MPI_Win_fence(0, handle);
    int first_on_host = own_rank();
    MPI_Bcast(&first_on_host, 1, MPI_INT, 0, host);
    MPI_Aint size = 0;
    int unit = 0;
    int* first = nullptr;
    MPI_Win_shared_query(handle, 0, &size, &unit, &first);
    require(*first == first_on_host, "the first rank's word is visible");
    MPI_Win_free(&handle);
    MPI_Comm_free(&host);
    return 0;
}

std::size_t run_scenario(const std::string& name, const std::string& argument)
{
    const auto flavor = [&] { return flavor_named(argument); };
    const std::map<std::string, std::function<std::size_t()>> scenarios{
        {"transfers", [&] { return transfers(flavor(), 0); }},
        {"one-empty", [&] { return transfers(flavor(), 1); }},
        {"all-empty", [&] { return transfers(flavor(), rank_count()); }},
        {"atomics",
         [&] {
             const std::size_t narrow = take_tickets<std::int32_t>(flavor(), MPI_INT32_T);
             const std::size_t wide = take_tickets<std::int64_t>(flavor(), MPI_INT64_T);
             return narrow + wide + accumulate(flavor());
         }},
        {"messages", messages},
        {"neighbours", [&] { return neighbours(std::stoul(argument)); }},
        {"adjacent", adjacent_regions},
        {"remapped", remapped_buffer},
        {"busy-transfers", [&] { return busy_target(flavor(), Unaided::transfers); }},
        {"busy-locks", [&] { return busy_target(flavor(), Unaided::everything); }},
        {"shared", shared_window}};
    return scenarios.at(name)();
}

void run_scenarios(const std::vector<std::string>& words)
{
    require(!words.empty(), "a scenario is named");
    std::uint64_t moved = 0;
    for (auto name = words.begin(); name != words.end();) {
        const auto end = std::find(name, words.end(), "then");
        moved += run_scenario(*name, end - name > 1 ? name[1] : "");
        name = end == words.end() ? end : end + 1;
    }
    std::uint64_t total = 0;
    MPI_Reduce(&moved, &total, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (own_rank() == 0) {
        std::cout << "moved " << total << std::endl;
    }
}

}  // namespace
}  // namespace zipc::mpi

int main(int count, char** words)
{
    return zipc::mpi::run_rank(count, words, zipc::mpi::run_scenarios);
}
