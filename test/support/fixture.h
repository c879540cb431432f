#pragma once

#include "support/observe.h"
#include "support/pattern.h"
#include "support/ranks.h"

#include <gtest/gtest.h>

namespace zipc::test {

// Also fails the test for each log line that it has not taken.
bool passed_so_far();

// Passes if exactly one line was logged since the last look, and it holds the text.
testing::AssertionResult logged_once(const std::string& text);

// Runs a test's roles in processes of their own. A failed expectation, a line logged but not
// expected, a crash or a hang in any of them fails the test.
class ProcessTest : public testing::Test {
protected:
    using Role = std::function<void(const Wire&)>;

    void run(Job job) const;
    void run_alone(const std::function<void()>& body) const;
    void run_pair(const Role& owner, const Role& initiator) const;

    // The calling process's counters, once it has closed UCX.
    [[nodiscard]] CounterValues counters() const;
    [[nodiscard]] const std::filesystem::path& scratch() const { return scratch_.path(); }

private:
    ScratchDirectory scratch_;
};

// UCX 1.22 takes 0.4 s in each process to install its usual hooks for mmap. While this lives, new
// processes take the other kind. Older releases start quickly anyway, and 1.13 hangs with that
// kind.
class QuickHooks {
public:
    QuickHooks()
    {
        if constexpr (ZIPC_NEEDS_PRELOAD == 0) {
            set_variable("UCX_MEM_MMAP_HOOK_MODE", "reloc");
        }
    }
    QuickHooks(const QuickHooks&) = delete;
    QuickHooks& operator=(const QuickHooks&) = delete;
    ~QuickHooks() { ::unsetenv("UCX_MEM_MMAP_HOOK_MODE"); }
};

// Like die(), but an expectation that has failed so far still fails the test.
[[noreturn]] void crash();

// The same, but the process exits, with no clean-up.
[[noreturn]] void leave();

inline constexpr const char* emulated_gets = "UCP 1.16 to 1.18 emulates gets in peer-failure mode";

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool has_sanitizer = true;
#else
inline constexpr bool has_sanitizer = false;
#endif

}  // namespace zipc::test
