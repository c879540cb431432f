#pragma once

#include "support/fixture.h"
#include "support/shell.h"

namespace zipc::test {

// Runs scripts in the test's scratch directory. 'make check' supplies their variables.
class ShellTest : public ProcessTest {
protected:
    [[nodiscard]] Output shell(const std::string& script) const
    {
        return run_shell(scratch(), script);
    }
};

// Its tests start many processes, and depend on no unmap event.
class ManyProcessesTest : public ShellTest {
    const QuickHooks hooks_;
};

}  // namespace zipc::test
