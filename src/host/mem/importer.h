#pragma once

#include "host/mem/peer_mapping.h"

#include <list>

namespace zipc::host {

// Maps peers' memory into this process, and keeps it in the cache. Threads may share it.
class Importer {
public:
    Importer(LocalProcess& process, CacheLimits limits);
    Importer(const Importer&) = delete;
    Importer& operator=(const Importer&) = delete;
    ~Importer();

    [[nodiscard]] Imports::Cache& cache() noexcept { return imports_.cache(); }

    // For rkey_ptr, which has no other path to take.
    Result<Imports::Lease> map_and_wait(const RemoteWindow& window);

    // For transfers, which never wait for the owner. If it has to be asked, the service thread
    // takes its answer, and a later call finds the mapping.
    std::optional<Imports::Lease> try_map(const RemoteWindow& window);

    // Whether mapping this window has failed a moment ago.
    [[nodiscard]] bool has_failed(const RemoteWindow& window) noexcept
    {
        return unlikely(has_failures_.load(std::memory_order_relaxed)) && find_failure(window);
    }

private:
    static constexpr std::size_t max_requests = 8;

    struct Request {
        RemoteWindow window;
        Descriptor socket;
        Clock::time_point deadline;
        Subscription watch;
    };
    using Requests = std::list<Request>;

    template <typename Open>
    Result<Imports::Lease> map(const RemoteWindow& window, const Open& open)
    {
        return imports_.map(window.backing(), window, open);
    }
    Outcome ask(const RemoteWindow& window);
    void take_answer(Requests::iterator request);
    void expire();
    void note_failure(const RemoteWindow& window, const Error& error);
    bool find_failure(const RemoteWindow& window) noexcept;

    LocalProcess& process_;
    Imports imports_;
    Requests requests_;  // Guarded by the loop's pause().

    std::atomic<bool> has_failures_{false};
    std::mutex failures_mutex_;
    std::unordered_map<GlobalWindowId, Clock::time_point, GlobalWindowId::Hash> next_attempts_;

    Subscription ticks_;
};

}  // namespace zipc::host
