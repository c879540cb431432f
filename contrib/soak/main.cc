// A soak test. Workers put, get, update and send at random, to each other and through both of UCX's
// APIs, and check every byte. This process kills, stops and restarts them, and watches for hangs
// and growth.

#include "crew.h"
#include "dice.h"
#include "findings.h"
#include "rhythm.h"

#include <iostream>
#include <optional>
#include <thread>

namespace zipc::soak {
namespace {

using namespace std::chrono_literals;

class Supervisor {
public:
    explicit Supervisor(const Options& options)
        : options_(options), dice_(options.seed, 0), crew_(options), dooms_(options.processes)
    {
    }

    void run()
    {
        const auto start = Clock::now();
        for (unsigned census = 1; census <= Growth::censuses; ++census) {
            board().census = 0;
            make_trouble_until(start +
                               Clock::duration(options_.length) * census / Growth::censuses);
            take(census);
            std::cout << (Clock::now() - start) / 1s << " s, " << deeds_["kills"] << " kills";
            growth_.take_from_board(census);
        }
        for (unsigned seat = 0; seat < survivor_count; ++seat) {
            crew_.order(seat, Order::close);
            wait_for("a survivor to close UCX", [&] { return crew_.is_vacant(seat); });
        }
        for (const auto& [name, count] : deeds_) {
            std::cout << name << ": " << count << '\n';
        }
        for (const Api api : options_.apis) {
            report_work(api);
        }
        report_paths(crew_.counters());
        crew_.check_for_leftovers();
    }

private:
    void make_trouble_until(Clock::time_point end)
    {
        for (auto next_deed = Clock::now(); Clock::now() < end; tick()) {
            for (unsigned seat = 0; seat < options_.processes; ++seat) {
                auto& doom = dooms_[seat];
                if (crew_.is_vacant(seat)) {
                    start(seat);
                } else if (doom && Clock::now() >= *doom) {
                    ++deeds_["kills that came during start-up"];
                    kill(seat);
                }
            }
            if (Clock::now() >= next_deed && is_deed_earned(next_deed)) {
                do_a_deed();
                next_deed = Clock::now() + dice_.up_to(500ms);
                // Most deeds should meet operations under way.
                if (!dice_.one_in(4)) {
                    next_deed = Rhythm(options_.duty_percent).busy_moment_after(next_deed, dice_);
                }
            }
        }
    }

    // On a crowded machine, workers would otherwise be killed before they had done anything.
    bool is_deed_earned(Clock::time_point due)
    {
        constexpr std::uint64_t audits_per_deed = 100;
        const std::uint64_t audits =
            board().tally(Api::uct).audits + board().tally(Api::ucp).audits;
        if (audits < audits_at_last_deed_ + audits_per_deed && Clock::now() < due + 500ms) {
            return false;
        }
        audits_at_last_deed_ = audits;
        return true;
    }

    void start(unsigned seat)
    {
        crew_.start(seat);
        dooms_[seat].reset();
        if (seat >= survivor_count && dice_.one_in(4)) {
            dooms_[seat] = Clock::now() + std::chrono::milliseconds(dice_.size(255));
        }
    }

    void kill(unsigned seat)
    {
        dooms_[seat].reset();
        deeds_["kills"] += crew_.kill(seat) ? 1 : 0;
    }

    void do_a_deed()
    {
        const auto seat = survivor_count + dice_.below(options_.processes - survivor_count);
        const std::uint64_t percent = dice_.below(100);
        if (percent < 50) {
            kill(seat);
        } else if (percent < 75) {
            ++deeds_["stops"];
            const auto anyone = dice_.below(options_.processes);
            crew_.stop(anyone, std::chrono::milliseconds(dice_.size(511)));
        } else if (percent < 83) {
            ++deeds_["orders to exit without clean-up"];
            crew_.order(seat, Order::exit);
        } else if (percent < 90) {
            ++deeds_["orders to exec"];
            crew_.order(seat, Order::exec);
        } else {
            ++deeds_["orders to close UCX"];
            crew_.order(seat, Order::close);
        }
    }

    void take(unsigned census)
    {
        for (unsigned seat = survivor_count; seat < options_.processes; ++seat) {
            kill(seat);
        }
        for (unsigned seat = survivor_count; seat < options_.processes; ++seat) {
            wait_for("a killed worker to end", [&] { return crew_.is_vacant(seat); });
        }
        board().census = census;
        for (unsigned seat = 0; seat < survivor_count; ++seat) {
            wait_for("a survivor to fall quiet",
                     [&] { return board().seats[seat].counted_for_census == census; });
        }
    }

    // The workers can say more about a hang, so they get the time to.
    template <typename Condition>
    void wait_for(const char* what, const Condition& is_met)
    {
        for (const auto deadline = Clock::now() + 2 * patience; !is_met(); tick()) {
            if (Clock::now() > deadline) {
                throw std::runtime_error(std::string("waited in vain for ") + what);
            }
        }
    }

    void tick()
    {
        std::this_thread::sleep_for(1ms);
        crew_.watch();
    }

    const Options& options_;
    Dice dice_;
    Crew crew_;
    Growth growth_;
    std::vector<std::optional<Clock::time_point>> dooms_;  // By seat: when its newcomer is killed.
    std::map<std::string, std::uint64_t> deeds_;
    std::uint64_t audits_at_last_deed_ = 0;
};

}  // namespace
}  // namespace zipc::soak

int main(int count, char** words)
{
    using namespace zipc::soak;
    try {
        const Options options = Options::parse({words + 1, words + count});
        std::cout << "Soaking " << options.processes << " processes for " << options.length.count()
                  << " s, with seed " << options.seed << ". Footprints are the two survivors'.\n";
        Supervisor(options).run();
        std::cout << "The soak passed.\n";
        return 0;
    } catch (const std::invalid_argument& error) {
        std::cerr << "zipc-soak: " << error.what() << '\n' << Options::usage();
        return 2;
    } catch (const std::exception& error) {
        std::cerr << "The soak FAILED: " << error.what() << '\n';
        return 1;
    }
}
