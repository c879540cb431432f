#pragma once

#include "peer/event_loop.h"

#include <chrono>
#include <condition_variable>
#include <list>

namespace zipc::cuda {

// The thread for GPU work that nobody should wait for, or that must happen though the application
// never calls progress. Closing a mapping can block for as long as the application's kernels run.
class Reaper {
public:
    // Something whose destructor is to run on the reaper.
    class Remains {
    public:
        Remains() = default;
        Remains(const Remains&) = delete;
        Remains& operator=(const Remains&) = delete;
        virtual ~Remains() = default;

    private:
        friend Reaper;
        Remains* next_ = nullptr;
    };

    // The deleter that hands remains over. It never blocks or allocates.
    struct Later {
        void operator()(Remains* remains) const noexcept { reaper->bury(*remains); }
        Reaper* reaper;
    };

    // Returns whether it wants to run again after a tick.
    using Chore = std::function<bool()>;

    static Result<std::unique_ptr<Reaper>> start();

    Reaper(const Reaper&) = delete;
    Reaper& operator=(const Reaper&) = delete;
    ~Reaper();

    // Chores run after each poke(), and then every 20 ms while any of them wants to.
    Subscription add_chore(Chore chore);
    void poke() noexcept;

    // Waits until all remains so far are destroyed, or the time is up.
    void wait_for_burials(std::chrono::milliseconds limit);

    // The thread must not be in the driver when the driver's own exit handlers run.
    void stop() noexcept;

private:
    Reaper() = default;
    void bury(Remains& remains) noexcept;
    void run();
    void destroy_remains(std::unique_lock<std::mutex>& lock) noexcept;
    bool do_chores();

    std::mutex chores_mutex_;  // Before mutex_ in the order.
    std::list<Chore> chores_;

    std::mutex mutex_;  // Guards the four below.
    Remains* newest_ = nullptr;
    std::size_t unburied_ = 0;
    bool poked_ = false;
    bool stopping_ = false;
    std::condition_variable changed_;
    std::thread thread_;
};

}  // namespace zipc::cuda
