#pragma once

#include "shared_state.h"
#include "support/observe.h"

// What the supervisor prints, and the checks that need the whole run.

namespace zipc::soak {

// The survivors' footprints, each taken with no other worker alive and no window open.
class Growth {
public:
    static constexpr unsigned censuses = 10;

    // Prints the latest. Throws if one is well above all that were taken during the warm-up.
    void take_from_shared(unsigned census);

private:
    std::array<Footprint, survivor_count> warm_{};
};

// Throws if an API did nothing.
void report_work(Api api);

// Throws unless each of zipc's paths carried some.
void report_paths(const test::CounterValues& counters);

}  // namespace zipc::soak
