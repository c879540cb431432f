#pragma once

#include "base/clock.h"
#include "base/counters.h"
#include "copy/copy_offer.h"
#include "copy/split_job.h"

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace zipc {

// Threads that take parts of large copies. They start on first use and sleep when idle.
class Helpers {
public:
    // With no number given, only cores that nothing else is using are taken. Either way the
    // affinity mask and the cgroup are respected.
    explicit Helpers(std::optional<unsigned> fixed_count) : fixed_count_(fixed_count) {}
    Helpers(const Helpers&) = delete;
    Helpers& operator=(const Helpers&) = delete;
    ~Helpers();

    // The helpers that one job may use, which may be none.
    class Reservation {
    public:
        Reservation() = default;

        [[nodiscard]] unsigned size() const noexcept { return size_; }

        // The caller is worker 0, and the helpers follow it.
        void run(SplitJob& job) const;

    private:
        friend Helpers;
        Helpers* helpers_ = nullptr;
        unsigned size_ = 0;
        std::unique_lock<std::mutex> turn_;
    };
    [[nodiscard]] Reservation reserve(std::size_t length);

    // Copies `length` bytes in parts, on this thread and the helpers. Returns false, having done
    // nothing, if no helper is to be had.
    [[nodiscard]] bool share(std::size_t length, const SplitJob::CopyPart& copy_part);

private:
    struct alignas(cache_line) Helper {
        CopyOffer offer;
        std::atomic<bool> asleep{false};
        std::size_t copied = 0;  // In the job whose offer it took.
        std::thread thread;
    };

    void run(SplitJob& job, Span<Helper> reserved);
    unsigned usable_helpers();
    void start_helpers(unsigned count);
    void wake_sleepers();
    void serve(Helper& helper, unsigned worker);
    bool wait_for_offer(Helper& helper);

    const std::optional<unsigned> fixed_count_;
    std::array<Helper, SplitJob::max_workers - 1> helpers_;
    std::atomic<bool> stopping_{false};
    std::mutex sleep_mutex_;
    std::condition_variable wake_;

    std::mutex one_job_;  // Guards all below. Helpers read job_ only after taking an offer.
    SplitJob* job_ = nullptr;
    unsigned started_ = 0;
    unsigned allowed_ = 0;
    unsigned usable_ = 0;
    Clock::time_point next_look_at_limits_;
    Clock::time_point next_look_at_load_;
    Counters counters_;
};

}  // namespace zipc
