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

// UCX 1.22 takes 0.4 s in each process to install its usual hooks for mmap. These tests start many
// processes and depend on no unmap event, so they ask for the other kind of hook.
class ManyProcessesTest : public ShellTest {
protected:
    ManyProcessesTest() { set_variable("UCX_MEM_MMAP_HOOK_MODE", "reloc"); }
    ~ManyProcessesTest() override { ::unsetenv("UCX_MEM_MMAP_HOOK_MODE"); }
};

}  // namespace zipc::test
