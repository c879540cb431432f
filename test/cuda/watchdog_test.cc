// The GPU bundle runs this on request, to show what a hang costs.

#include "support/fixture.h"

namespace zipc::test {
namespace {

using Watchdog = ProcessTest;

TEST_F(Watchdog, DISABLED_TwoProcessesWaitForEachOther)
{
    const Role waiting = [](const Wire& wire) { wire.wait(); };
    run_pair(waiting, waiting);
}

}  // namespace
}  // namespace zipc::test
