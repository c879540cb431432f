#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_set>

namespace zipc {

// Remembers what has been logged, so that one cause gives one line however many operations or peers
// it affects. Threads may share it.
class LoggedCauses {
public:
    // True the first time. Texts that differ only in their numbers have the same cause, unless
    // their `subject` differs.
    [[nodiscard]] bool take_turn(std::string_view text, std::uint64_t subject = 0);

private:
    std::mutex mutex_;
    std::unordered_set<std::string> causes_;
};

}  // namespace zipc
