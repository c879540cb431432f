// Times rank 0's one-sided operations on rank 1, each with its flush, under an exclusive lock, and
// checks what they moved. Usage: mpi-load FLAVOR polling|computing put|get|fetch:BYTES:COUNT...
// Prints samples named by step: operations per second, or on a computing target the inverse of the
// 99th percentile of their times. "mpi-load FLAVOR locking ROUNDS" instead has any number of ranks
// take shared locks, and prints the CPU time of one round for all ranks together.

#include "clients/mpi/window.h"
#include "load.h"
#include "sampler.h"
#include "support/pattern.h"

#include <algorithm>
#include <ctime>
#include <sstream>
#include <thread>

namespace {

using namespace zipc;
using namespace zipc::mpi;
using bench::Sampler;
using bench::Stopwatch;

constexpr int target = 1;

// How long a computing target stays outside MPI. Without its visits, some operations never end.
constexpr double slice_seconds = 0.01;

enum class Access { put, get, fetch };
enum class Target { polling, computing };

struct Step {
    Access access;
    std::size_t size;
    std::size_t count;
};

Step parse_step(std::string text)
{
    std::replace(text.begin(), text.end(), ':', ' ');
    std::istringstream fields(text);
    std::string name;
    Step step{};
    fields >> name >> step.size >> step.count;
    require(step.count > 0 && step.size >= sizeof(std::uint64_t) &&
                (name == "put" || name == "get" || name == "fetch"),
            text + " is a step");
    step.access = name == "put" ? Access::put : (name == "get" ? Access::get : Access::fetch);
    return step;
}

template <typename Operation>
double mean_rate(std::size_t count, const Operation& operation)
{
    const Stopwatch watch;
    for (std::size_t done = 0; done < count; ++done) {
        operation();
    }
    return static_cast<double>(count) / watch.seconds();
}

// With pauses, so that each operation finds the target's side idle.
template <typename Operation>
double tail_rate(std::size_t count, const Operation& operation)
{
    std::vector<double> times(count);
    for (double& time : times) {
        std::this_thread::sleep_for(std::chrono::microseconds(500));
        time = 1 / mean_rate(1, operation);
    }
    std::sort(times.begin(), times.end());
    return 1 / times[divide_up(99 * count, 100) - 1];
}

void be_target(Target mode)
{
    MPI_Request finished = MPI_REQUEST_NULL;
    MPI_Irecv(nullptr, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &finished);
    for (int done = 0; mode == Target::computing && done == 0;) {
        for (const Stopwatch slice; slice.seconds() < slice_seconds;) {
        }
        // Open MPI looks at a window's worker only now and then.
        for (int visit = 0; visit < 100 && done == 0; ++visit) {
            MPI_Test(&finished, &done, MPI_STATUS_IGNORE);
        }
    }
    MPI_Wait(&finished, MPI_STATUS_IGNORE);
}

// Gives rank 0 the rate. The bytes depend on the seed.
double run_step(const Window& window, const Step& step, Target mode, std::uint64_t seed)
{
    const Bytes exposed = window.bytes().slice(0, step.size);
    auto* counter = reinterpret_cast<std::uint64_t*>(exposed.data);
    window.use_locally([&] {
        test::fill(exposed, step.access == Access::get ? seed : 0);
        *counter = step.access == Access::fetch ? 0 : *counter;
    });

    double rate = 0;
    if (own_rank() == 0) {
        auto local = test::pattern(step.size, step.access == Access::put ? seed : 0);
        const std::uint64_t one = 1;
        std::uint64_t fetched = 0;
        std::uint64_t due = 0;
        bool in_order = true;
        const auto operation = [&] {
            if (step.access == Access::put) {
                window.put(test::all_of(local), target, 0);
            } else if (step.access == Access::get) {
                window.get(test::all_of(local), target, 0);
            } else {
                MPI_Fetch_and_op(&one, &fetched, MPI_UINT64_T, target, window.place(target, 0),
                                 MPI_SUM, window.handle());
            }
            MPI_Win_flush(target, window.handle());
            in_order &= step.access != Access::fetch || fetched == due++;
        };
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window.handle());
        rate = mode == Target::polling ? mean_rate(step.count, operation)
                                       : tail_rate(step.count, operation);
        MPI_Win_unlock(target, window.handle());
        MPI_Send(nullptr, 0, MPI_BYTE, target, 0, MPI_COMM_WORLD);
        require(in_order, "each fetch saw the one before");
        require(step.access != Access::get || test::holds(test::all_of(local), seed),
                "the gets arrived");
    } else {
        be_target(mode);
    }

    window.use_locally([&] {
        require(own_rank() != target || (step.access == Access::fetch ? *counter == step.count
                                                                      : test::holds(exposed, seed)),
                "the window holds the right bytes");
    });
    return rate;
}

// In each round, every rank locks all, adds one to the target's counter, unlocks and meets the
// others.
void run_locks(Flavor flavor, std::uint64_t rounds)
{
    const Window window(flavor, sizeof(std::uint64_t));
    auto* counter = reinterpret_cast<std::uint64_t*>(window.bytes().data);
    window.use_locally([&] { *counter = 0; });
    const auto cpu_seconds_of_rounds = [&] {
        const std::clock_t start = std::clock();
        for (std::uint64_t round = 0; round < rounds; ++round) {
            const std::uint64_t one = 1;
            std::uint64_t fetched = 0;
            MPI_Win_lock_all(0, window.handle());
            MPI_Fetch_and_op(&one, &fetched, MPI_UINT64_T, target, window.place(target, 0), MPI_SUM,
                             window.handle());
            MPI_Win_unlock_all(window.handle());
            barrier();
        }
        return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    };
    cpu_seconds_of_rounds();  // A warm-up.
    const double own = cpu_seconds_of_rounds();
    double all = 0;
    MPI_Reduce(&own, &all, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
    window.use_locally([&] {
        require(own_rank() != target || *counter == 2 * rounds * rank_count(),
                "no update was lost");
    });
    if (own_rank() == 0) {
        std::cout << "lock_cpu_seconds " << all / static_cast<double>(rounds) << std::endl;
    }
}

void run_load(const std::vector<std::string>& words)
{
    if (words.size() == 3 && words[1] == "locking") {
        run_locks(flavor_named(words[0]), std::stoull(words[2]));
        return;
    }
    require(
        rank_count() == 2 && words.size() > 2 && (words[1] == "polling" || words[1] == "computing"),
        "two ranks were given FLAVOR polling|computing STEP...");
    std::vector<Step> steps(words.size() - 2);
    std::transform(words.begin() + 2, words.end(), steps.begin(), parse_step);
    std::size_t largest = 0;
    for (const Step& step : steps) {
        largest = std::max(largest, step.size);
    }
    const Window window(flavor_named(words[0]), largest);
    const Target mode = words[1] == "polling" ? Target::polling : Target::computing;
    const Sampler sampler(own_rank() == 0 ? Sampler::Side::first : Sampler::Side::second);
    std::uint64_t seed = 0;
    for (std::size_t index = 0; index < steps.size(); ++index) {
        const Step& step = steps[index];
        run_step(window, {step.access, step.size, step.count / 10 + 10}, Target::polling, ++seed);
        for (unsigned samples = mode == Target::polling ? 3 : 1; samples != 0; --samples) {
            sampler.take(std::to_string(index),
                         [&] { return run_step(window, step, mode, ++seed); });
        }
    }
}

}  // namespace

int main(int count, char** words)
{
    return run_rank(count, words, run_load);
}
