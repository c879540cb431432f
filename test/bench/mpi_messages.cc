// Times messages and collectives between two ranks, on buffers from malloc, and checks their bytes.
// Usage: mpi-messages PATTERN:BYTES:COUNT... Prints samples named by step, in messages per second.
//
//   ping-pong  Each rank in turn sends one buffer and receives into another.
//   stream     Rank 0 keeps 32 sends of one buffer in flight, as the OSU benchmarks do.
//   exchange   Both ranks write a buffer, swap it, and read what came.
//   alltoall   Each rank sends BYTES to each.
//   allreduce  A sum of 64-bit integers.

#include "clients/mpi/window.h"
#include "load.h"
#include "sampler.h"
#include "support/pattern.h"

#include <functional>
#include <map>
#include <sstream>

namespace {

using namespace zipc;
using namespace zipc::mpi;
using bench::Sampler;
using Word = std::uint64_t;

constexpr std::size_t in_flight = 32;
constexpr unsigned samples_per_step = 3;

class Buffers {
public:
    explicit Buffers(std::size_t size)
        : words_(size / sizeof(Word)), sent_(2 * words_), received_(2 * words_)
    {
    }

    // Each of these runs `count` messages or more, and gives their number.

    std::size_t ping_pong(std::size_t count)
    {
        for (std::size_t message = 0; message < 2 * count; ++message) {
            if (static_cast<int>(message % 2) == rank_) {
                MPI_Send(sent_.data(), length(), MPI_UINT64_T, other_, 0, MPI_COMM_WORLD);
            } else {
                MPI_Recv(received_.data(), length(), MPI_UINT64_T, other_, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
            }
        }
        due_ = [this](std::size_t index) { return value(other_, index); };
        return 2 * count;
    }

    std::size_t stream(std::size_t count)
    {
        std::array<MPI_Request, in_flight> requests{};
        for (std::size_t done = 0; done < count; done += in_flight) {
            for (MPI_Request& request : requests) {
                rank_ == 0 ? MPI_Isend(sent_.data(), length(), MPI_UINT64_T, 1, 0, MPI_COMM_WORLD,
                                       &request)
                           : MPI_Irecv(received_.data(), length(), MPI_UINT64_T, 0, 0,
                                       MPI_COMM_WORLD, &request);
            }
            MPI_Waitall(in_flight, requests.data(), MPI_STATUSES_IGNORE);
            rank_ == 0 ? MPI_Recv(nullptr, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
                       : MPI_Send(nullptr, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
        }
        due_ = [this](std::size_t index) { return rank_ == 0 ? 0 : value(0, index); };
        return round_up(count, in_flight);
    }

    std::size_t exchange(std::size_t count)
    {
        for (std::size_t done = 0; done < count; ++done) {
            ++round_;
            write(words_);
            MPI_Sendrecv(sent_.data(), length(), MPI_UINT64_T, other_, 0, received_.data(),
                         length(), MPI_UINT64_T, other_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (sum_received() != words_ * value(other_, 0) + words_ * (words_ - 1) / 2) {
                require(false, "the exchanged words add up");
            }
        }
        due_ = [this](std::size_t index) { return value(other_, index); };
        return count;
    }

    std::size_t alltoall(std::size_t count)
    {
        for (std::size_t done = 0; done < count; ++done) {
            MPI_Alltoall(sent_.data(), length(), MPI_UINT64_T, received_.data(), length(),
                         MPI_UINT64_T, MPI_COMM_WORLD);
        }
        checked_ = 2 * words_;
        due_ = [this](std::size_t index) {
            return value(index < words_ ? 0 : 1, rank_ * words_ + index % words_);
        };
        return count;
    }

    std::size_t allreduce(std::size_t count)
    {
        for (std::size_t done = 0; done < count; ++done) {
            MPI_Allreduce(sent_.data(), received_.data(), length(), MPI_UINT64_T, MPI_SUM,
                          MPI_COMM_WORLD);
        }
        due_ = [this](std::size_t index) { return value(0, index) + value(1, index); };
        return count;
    }

    void renew()
    {
        ++round_;
        write(sent_.size());
    }

    void check() const
    {
        std::size_t wrong = 0;
        for (std::size_t index = 0; index < checked_; ++index) {
            wrong += received_[index] != due_(index) ? 1 : 0;
        }
        require(wrong == 0, "every word arrived");
    }

private:
    [[nodiscard]] int length() const { return static_cast<int>(words_); }
    [[nodiscard]] Word value(int rank, std::size_t index) const
    {
        return mix(round_, rank) + index;
    }

    // Vectorised, as the loops of a numerical program would be.
    [[gnu::optimize("O3")]] void write(std::size_t words)
    {
        Word next = value(rank_, 0);
        for (Word *word = sent_.data(), *end = word + words; word != end; ++word) {
            *word = next++;
        }
    }
    [[nodiscard, gnu::optimize("O3")]] Word sum_received() const
    {
        Word sum = 0;
        for (const Word *word = received_.data(), *end = word + words_; word != end; ++word) {
            sum += *word;
        }
        return sum;
    }

    const int rank_ = own_rank();
    const int other_ = 1 - rank_;
    const std::size_t words_;
    std::size_t checked_ = words_;
    std::vector<Word> sent_;
    std::vector<Word> received_;
    std::uint64_t round_ = 0;
    std::function<Word(std::size_t)> due_;
};

void run_steps(const std::vector<std::string>& steps)
{
    const std::map<std::string, std::size_t (Buffers::*)(std::size_t)> patterns{
        {"ping-pong", &Buffers::ping_pong},
        {"stream", &Buffers::stream},
        {"exchange", &Buffers::exchange},
        {"alltoall", &Buffers::alltoall},
        {"allreduce", &Buffers::allreduce}};
    require(rank_count() == 2, "there are two ranks");
    const Sampler sampler(own_rank() == 0 ? Sampler::Side::first : Sampler::Side::second);
    for (std::size_t index = 0; index < steps.size(); ++index) {
        std::string text = steps[index];
        std::replace(text.begin(), text.end(), ':', ' ');
        std::string name;
        std::size_t size = 0;
        std::size_t count = 0;
        std::istringstream(text) >> name >> size >> count;
        require(patterns.count(name) != 0 && size >= sizeof(Word) && count > 0,
                text + " is a step");
        Buffers buffers(size);
        const auto run = [&] { return (buffers.*patterns.at(name))(count); };
        run();  // A warm-up.
        buffers.renew();
        for (unsigned sample = 0; sample < samples_per_step; ++sample) {
            barrier();
            sampler.take(std::to_string(index), [&] {
                const bench::Stopwatch watch;
                const auto messages = static_cast<double>(run());
                const double rate = messages / watch.seconds();
                barrier();
                return rate;
            });
        }
        buffers.check();
    }
}

}  // namespace

int main(int count, char** words)
{
    return run_rank(count, words, run_steps);
}
