#pragma once

#include "host/remote_key.h"

namespace zipc::host {

// Decides for one worker which windows are mapped, and keeps a mapping open during an operation.
class Pinner {
public:
    using Visit = Imports::Cache::Visit;

    // Holds the window's mapping, if it is to have one. A Pinner has one Pin or Visit at a time.
    class Pin {
    public:
        Pin(Pinner& pinner, RemoteKey& key);

        [[nodiscard]] PeerMapping* mapping() const noexcept { return mapping_; }

    private:
        std::optional<Visit> visit_;
        std::optional<Imports::Lease> lease_;
        PeerMapping* mapping_ = nullptr;
    };

    Pinner(Runtime& runtime, Counters& counters)
        : visitor_(runtime.imports.cache()), runtime_(runtime), counters_(counters)
    {
    }

    // Finds only allocations that are mapped already, in a few loads.
    [[nodiscard]] Visit visit(RemoteKey& key) noexcept
    {
        return {visitor_, key.fast_path_hint(), key.window().backing()};
    }

    [[nodiscard]] bool expects_mapping(const RemoteWindow& window) noexcept
    {
        return (window.has_backing() || window.is(Sharing::mappable)) && !has_given_up_on(window);
    }

    // Finding out whether registered memory is shared costs its owner up to a millisecond, so the
    // question waits until the window has been reused. Nothing waits for the answer.
    void note_use(const RemoteWindow& window, std::size_t length) noexcept
    {
        if (unlikely(window.is(Sharing::unknown))) {
            count_use(window, length);
        }
    }

private:
    // Keys come and go with each rendezvous, so this is kept by window. A collision only forgets.
    struct History {
        GlobalWindowId window;
        std::size_t spent = 0;
        unsigned inquiries = 0;
        Clock::time_point next_attempt;
    };

    History& history_of(const RemoteWindow& window) noexcept;
    void count_use(const RemoteWindow& window, std::size_t length) noexcept;
    bool has_given_up_on(const RemoteWindow& window) noexcept;
    std::optional<Imports::Lease> map(const RemoteWindow& window);

    Imports::Cache::Visitor visitor_;
    Runtime& runtime_;
    Counters& counters_;
    bool has_ever_given_up_ = false;
    std::array<History, 512> histories_;
};

}  // namespace zipc::host
