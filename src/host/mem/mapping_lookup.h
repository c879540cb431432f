#pragma once

#include "host/mem/remote_key.h"

namespace zipc::host {

// Finds, for one worker, the mapping that shows a peer's window.
class MappingLookup {
public:
    using Visit = Imports::Cache::Visit;

    // Keeps the window's mapping open, if it has one by now. A worker has one Guard or Visit at a
    // time, since both use its one hazard slot.
    class Guard {
    public:
        Guard(MappingLookup& lookup, RemoteKey& key)
        {
            if (lookup.expects_mapping(key.window())) {
                find(lookup, key);
            }
        }

        [[nodiscard]] PeerMapping* mapping() const noexcept { return mapping_; }

    private:
        void find(MappingLookup& lookup, RemoteKey& key);

        std::optional<Visit> visit_;
        std::optional<Imports::Lease> lease_;
        PeerMapping* mapping_ = nullptr;
    };

    MappingLookup(Importer& importer, Counters& counters)
        : visitor_(importer.cache()), importer_(importer), counters_(counters)
    {
    }

    // Finds only allocations that are mapped already, in a few loads.
    [[nodiscard]] Visit visit(RemoteKey& key) noexcept
    {
        return {visitor_, key.fast_path_hint(), key.window().backing()};
    }

    [[nodiscard]] bool expects_mapping(const RemoteWindow& window) noexcept
    {
        return (window.has_backing() || window.is(Sharing::mappable)) &&
               !importer_.has_failed(window);
    }

    // Finding out whether registered memory is shared takes its owner's time, so the question waits
    // until the window has been reused. Nothing waits for the answer.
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
        std::size_t weight = 0;
        unsigned inquiries = 0;
    };

    void count_use(const RemoteWindow& window, std::size_t length) noexcept;

    Imports::Cache::Visitor visitor_;
    Importer& importer_;
    Counters& counters_;
    std::array<History, 512> histories_;
};

}  // namespace zipc::host
