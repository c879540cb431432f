#include "base/causes.h"

#include <cctype>

namespace zipc {

bool LoggedCauses::take_turn(std::string_view text, std::uint64_t subject)
{
    constexpr std::size_t max_remembered = 1024;
    std::string cause = std::to_string(subject) + ' ';
    bool is_in_a_number = false;
    for (const unsigned char letter : text) {
        is_in_a_number = (is_in_a_number ? std::isalnum(letter) : std::isdigit(letter)) != 0;
        if (!is_in_a_number) {
            cause += static_cast<char>(letter);
        }
    }
    const std::lock_guard lock(mutex_);
    if (causes_.size() == max_remembered) {
        causes_.clear();
    }
    return causes_.insert(std::move(cause)).second;
}

}  // namespace zipc
