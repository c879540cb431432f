// A soak test. Workers put, get, update and send at random, to each other and through both of UCX's
// APIs, and check every byte. This process kills, stops and restarts them, and watches for hangs
// and growth.

#include "findings.h"
#include "random.h"
#include "schedule.h"
#include "worker_pool.h"

#include <iostream>
#include <optional>
#include <thread>

namespace zipc::soak {
namespace {

using namespace std::chrono_literals;

class Supervisor {
public:
    explicit Supervisor(const Options& options)
        : options_(options), random_(options.seed, 0), pool_(options), dooms_(options.processes)
    {
    }

    void run()
    {
        const auto start = Clock::now();
        for (unsigned census = 1; census <= Growth::censuses; ++census) {
            shared().census = 0;
            make_trouble_until(start +
                               Clock::duration(options_.length) * census / Growth::censuses);
            take(census);
            std::cout << (Clock::now() - start) / 1s << " s, " << deeds_["kills"] << " kills";
            growth_.take_from_shared(census);
        }
        for (unsigned rank = 0; rank < survivor_count; ++rank) {
            pool_.order(rank, Command::close);
            wait_for("a survivor to close UCX", [&] { return pool_.is_vacant(rank); });
        }
        for (const auto& [name, count] : deeds_) {
            std::cout << name << ": " << count << '\n';
        }
        for (const Api api : options_.apis) {
            report_work(api);
        }
        report_paths(pool_.counters());
        pool_.check_for_leftovers();
    }

private:
    void make_trouble_until(Clock::time_point end)
    {
        for (auto next_deed = Clock::now(); Clock::now() < end; tick()) {
            for (unsigned rank = 0; rank < options_.processes; ++rank) {
                auto& doom = dooms_[rank];
                if (pool_.is_vacant(rank)) {
                    start(rank);
                } else if (doom && Clock::now() >= *doom) {
                    ++deeds_["kills that came during start-up"];
                    kill(rank);
                }
            }
            if (Clock::now() >= next_deed && is_deed_earned(next_deed)) {
                do_a_deed();
                next_deed = Clock::now() + random_.up_to(500ms);
                // Most deeds should meet operations under way.
                if (!random_.one_in(4)) {
                    next_deed =
                        Schedule(options_.duty_percent).busy_moment_after(next_deed, random_);
                }
            }
        }
    }

    // On a crowded machine, workers would otherwise be killed before they had done anything.
    bool is_deed_earned(Clock::time_point due)
    {
        constexpr std::uint64_t audits_per_deed = 100;
        const std::uint64_t audits =
            shared().totals(Api::uct).audits + shared().totals(Api::ucp).audits;
        if (audits < audits_at_last_deed_ + audits_per_deed && Clock::now() < due + 500ms) {
            return false;
        }
        audits_at_last_deed_ = audits;
        return true;
    }

    void start(unsigned rank)
    {
        pool_.start(rank);
        dooms_[rank].reset();
        if (rank >= survivor_count && random_.one_in(4)) {
            dooms_[rank] = Clock::now() + std::chrono::milliseconds(random_.size(255));
        }
    }

    void kill(unsigned rank)
    {
        dooms_[rank].reset();
        deeds_["kills"] += pool_.kill(rank) ? 1 : 0;
    }

    void do_a_deed()
    {
        const auto rank = survivor_count + random_.below(options_.processes - survivor_count);
        const std::uint64_t percent = random_.below(100);
        if (percent < 50) {
            kill(rank);
        } else if (percent < 75) {
            ++deeds_["stops"];
            const auto anyone = random_.below(options_.processes);
            pool_.stop(anyone, std::chrono::milliseconds(random_.size(511)));
        } else if (percent < 83) {
            ++deeds_["orders to exit without clean-up"];
            pool_.order(rank, Command::exit);
        } else if (percent < 90) {
            ++deeds_["orders to exec"];
            pool_.order(rank, Command::exec);
        } else {
            ++deeds_["orders to close UCX"];
            pool_.order(rank, Command::close);
        }
    }

    void take(unsigned census)
    {
        for (unsigned rank = survivor_count; rank < options_.processes; ++rank) {
            kill(rank);
        }
        for (unsigned rank = survivor_count; rank < options_.processes; ++rank) {
            wait_for("a killed worker to end", [&] { return pool_.is_vacant(rank); });
        }
        shared().census = census;
        for (unsigned rank = 0; rank < survivor_count; ++rank) {
            wait_for("a survivor to fall quiet",
                     [&] { return shared().ranks[rank].counted_for_census == census; });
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
        pool_.watch();
    }

    const Options& options_;
    Random random_;
    WorkerPool pool_;
    Growth growth_;
    std::vector<std::optional<Clock::time_point>> dooms_;  // By rank: when its newcomer is killed.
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
