#pragma once

#include <cstdint>

// Watches and delays zipc's own calls of the driver, be that the fake or a real one. This program
// defines cuGetProcAddress_v2, by which zipc finds every other function.

namespace zipc::test::spy {

// Of legacy handles, in this process.
std::uint64_t open_attempts();
std::uint64_t closes();

// Peers' allocations that zipc has open.
std::int64_t live_imports();

// A copy that zipc queues while this holds does not start until it ends. Nothing that waits for the
// whole device may be called meanwhile.
void hold_copies(bool held);

}  // namespace zipc::test::spy
