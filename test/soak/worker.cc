#include "worker.h"

#include "api_worker.h"
#include "logs.h"
#include "schedule.h"
#include "support/observe.h"
#include "support/restrictions.h"

#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <thread>

namespace zipc::soak {
namespace {

using namespace std::chrono_literals;

Footprint measure_footprint()
{
    ::malloc_trim(0);
    page_out_shared();
    const std::size_t resident = test::resident_bytes();
    const auto heap = ::mallinfo2();
    return {resident, heap.uordblks + heap.hblkhd, test::count_descriptors(),
            test::count_mappings("")};
}

class Worker {
public:
    Worker(Incarnation self, const Options& options)
        : self_(self),
          schedule_(options.duty_percent),
          rank_(shared().rank(self)),
          random_(options.seed, raw(self))
    {
        const bool survives = rank_of(self) < survivor_count;
        sleeps_ = survives ? rank_of(self) == 1 : random_.one_in(2);
        if (!survives && random_.one_in(3)) {
            test::forbid_the_kernel_path();
        }
        for (const Api api : options.apis) {
            sides_.push_back(std::make_unique<ApiWorker>(self, api, options.processes, random_));
            alarms_.push_back({sides_.back()->transport().descriptor(), POLLIN, POLLIN});
        }
    }

    // Returns when the worker is to close UCX in good order.
    void work()
    {
        for (;;) {
            rank_.heartbeat = Clock::now();
            const Command order = rank_.order;
            const unsigned census = shared().census;
            if (order == Command::exit || order == Command::exec) {
                leave_abruptly(order);
            }
            if (order == Command::close && all_sides(&ApiWorker::may_close)) {
                rank_.last_gone = self_;
                return;
            }
            const Clock::duration rest = schedule_.rest_left();
            const Phase usual = rest == 0s ? Phase::busy : Phase::resting;
            const Phase phase = order == Command::close || census != 0 ? Phase::retiring : usual;
            sleeps_ ? take_turn_asleep(phase, rest) : take_turn_polling(phase);
            if (census != 0) {
                take_part_in(census);
            }
        }
    }

private:
    void take_turn_polling(Phase phase)
    {
        constexpr unsigned most_polls = 2000;
        for (const auto& side : sides_) {
            side->step(phase);
        }
        bool is_eventful = false;
        for (std::size_t left = phase == Phase::busy ? random_.size(most_polls) : 8; left != 0;
             --left) {
            for (const auto& side : sides_) {
                is_eventful |= side->transport().progress();
            }
        }
        if (!is_eventful) {
            std::this_thread::sleep_for(phase == Phase::busy ? 20us : 2ms);
        }
    }

    // It wakes by the clock too, to look at the shared. But it makes progress only after a call of
    // its own or an event, so the clock does not make up for a lost wakeup.
    void take_turn_asleep(Phase phase, Clock::duration rest)
    {
        bool may_sleep = true;
        std::vector<bool> is_armed(sides_.size(), true);
        for (std::size_t index = 0; index < sides_.size(); ++index) {
            ApiWorker& side = *sides_[index];
            if (side.step(phase) || alarms_[index].revents != 0) {
                is_armed[index] = !side.transport().progress() && side.transport().arm();
                may_sleep = may_sleep && is_armed[index];
            }
        }
        const auto limit = std::clamp<Clock::duration>(rest, 1ms, 10ms);
        ::poll(alarms_.data(), alarms_.size(), may_sleep ? static_cast<int>(limit / 1ms) : 0);
        for (std::size_t index = 0; index < sides_.size(); ++index) {
            alarms_[index].revents |= is_armed[index] ? 0 : POLLIN;
        }
    }

    // Only the survivors are left. They measure themselves a little after both have fallen quiet.
    void take_part_in(unsigned census)
    {
        if (all_sides(&ApiWorker::is_quiet)) {
            rank_.quiet_for_census = census;
        }
        const auto& ranks = shared().ranks;
        const auto is_quiet = [&](const Rank& rank) { return rank.quiet_for_census == census; };
        if (rank_.counted_for_census == census ||
            !std::all_of(ranks.begin(), ranks.begin() + survivor_count, is_quiet)) {
            return;
        }
        if (!counting_time_) {
            counting_time_ = Clock::now() + 100ms;
        } else if (Clock::now() >= *counting_time_) {
            counting_time_.reset();
            rank_.footprint = measure_footprint();
            rank_.counted_for_census = census;
        }
    }

    [[noreturn]] void leave_abruptly(Command order)
    {
        rank_.last_gone = self_;
        if (order == Command::exec) {
            ::execlp("sleep", "sleep", "0.2", nullptr);
            fault("cannot run 'sleep'");
        }
        std::exit(EXIT_SUCCESS);
    }

    [[nodiscard]] bool all_sides(bool (ApiWorker::*test)() const) const
    {
        return std::all_of(sides_.begin(), sides_.end(), std::mem_fn(test));
    }

    const Incarnation self_;
    const Schedule schedule_;
    Rank& rank_;
    Random random_;
    bool sleeps_ = false;
    std::vector<std::unique_ptr<ApiWorker>> sides_;
    std::vector<pollfd> alarms_;  // By side. One that shows an event needs progress.
    std::optional<Clock::time_point> counting_time_;
};

}  // namespace

void run_worker(Incarnation self, const Options& options)
{
    ::prctl(PR_SET_NAME, name_of(self).c_str());
    hide_expected_logs();
    try {
        Worker(self, options).work();
    } catch (const std::exception& error) {
        fault(error.what());
    }
    std::exit(EXIT_SUCCESS);
}

}  // namespace zipc::soak
