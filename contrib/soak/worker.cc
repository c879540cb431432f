#include "worker.h"

#include "logs.h"
#include "rhythm.h"
#include "side.h"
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
    page_out_board();
    const std::size_t resident = test::resident_bytes();
    const auto heap = ::mallinfo2();
    return {resident, heap.uordblks + heap.hblkhd, test::count_descriptors(),
            test::count_mappings("")};
}

class Worker {
public:
    Worker(Life self, const Options& options)
        : self_(self),
          rhythm_(options.duty_percent),
          seat_(board().seat(self)),
          dice_(options.seed, raw(self))
    {
        const bool survives = seat_of(self) < survivor_count;
        sleeps_ = survives ? seat_of(self) == 1 : dice_.one_in(2);
        if (!survives && dice_.one_in(3)) {
            test::forbid_the_kernel_path();
        }
        for (const Api api : options.apis) {
            sides_.push_back(std::make_unique<Side>(self, api, options.processes, dice_));
            alarms_.push_back({sides_.back()->port().descriptor(), POLLIN, POLLIN});
        }
    }

    // Returns when the worker is to close UCX in good order.
    void work()
    {
        for (;;) {
            seat_.heartbeat = Clock::now();
            const Order order = seat_.order;
            const unsigned census = board().census;
            if (order == Order::exit || order == Order::exec) {
                leave_abruptly(order);
            }
            if (order == Order::close && all_sides(&Side::may_close)) {
                seat_.last_gone = self_;
                return;
            }
            const Clock::duration rest = rhythm_.rest_left();
            const Mood usual = rest == 0s ? Mood::busy : Mood::resting;
            const Mood mood = order == Order::close || census != 0 ? Mood::retiring : usual;
            sleeps_ ? take_turn_asleep(mood, rest) : take_turn_polling(mood);
            if (census != 0) {
                take_part_in(census);
            }
        }
    }

private:
    void take_turn_polling(Mood mood)
    {
        constexpr unsigned most_polls = 2000;
        for (const auto& side : sides_) {
            side->step(mood);
        }
        bool is_eventful = false;
        for (std::size_t left = mood == Mood::busy ? dice_.size(most_polls) : 8; left != 0;
             --left) {
            for (const auto& side : sides_) {
                is_eventful |= side->port().progress();
            }
        }
        if (!is_eventful) {
            std::this_thread::sleep_for(mood == Mood::busy ? 20us : 2ms);
        }
    }

    // It wakes by the clock too, to look at the board. But it makes progress only after a call of
    // its own or an event, so the clock does not make up for a lost wakeup.
    void take_turn_asleep(Mood mood, Clock::duration rest)
    {
        bool may_sleep = true;
        std::vector<bool> is_armed(sides_.size(), true);
        for (std::size_t index = 0; index < sides_.size(); ++index) {
            Side& side = *sides_[index];
            if (side.step(mood) || alarms_[index].revents != 0) {
                is_armed[index] = !side.port().progress() && side.port().arm();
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
        if (all_sides(&Side::is_quiet)) {
            seat_.quiet_for_census = census;
        }
        const auto& seats = board().seats;
        const auto is_quiet = [&](const Seat& seat) { return seat.quiet_for_census == census; };
        if (seat_.counted_for_census == census ||
            !std::all_of(seats.begin(), seats.begin() + survivor_count, is_quiet)) {
            return;
        }
        if (!counting_time_) {
            counting_time_ = Clock::now() + 100ms;
        } else if (Clock::now() >= *counting_time_) {
            counting_time_.reset();
            seat_.footprint = measure_footprint();
            seat_.counted_for_census = census;
        }
    }

    [[noreturn]] void leave_abruptly(Order order)
    {
        seat_.last_gone = self_;
        if (order == Order::exec) {
            ::execlp("sleep", "sleep", "0.2", nullptr);
            fault("cannot run 'sleep'");
        }
        std::exit(EXIT_SUCCESS);
    }

    [[nodiscard]] bool all_sides(bool (Side::*test)() const) const
    {
        return std::all_of(sides_.begin(), sides_.end(), std::mem_fn(test));
    }

    const Life self_;
    const Rhythm rhythm_;
    Seat& seat_;
    Dice dice_;
    bool sleeps_ = false;
    std::vector<std::unique_ptr<Side>> sides_;
    std::vector<pollfd> alarms_;  // By side. One that shows an event needs progress.
    std::optional<Clock::time_point> counting_time_;
};

}  // namespace

void live(Life self, const Options& options)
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
