#include "base/fallbacks.h"

#include "base/fork.h"
#include "base/log.h"

#include <algorithm>
#include <mutex>

namespace zipc {
namespace {

struct Reasons {
    static constexpr std::size_t max_kept = 32;

    std::mutex mutex;
    std::vector<std::string> kept;
};

}  // namespace

void note_fallback(const std::string& reason, ucs_log_level_t level, const char* file,
                   unsigned line)
{
    log(level, reason, file, line);
    std::string printable = reason;
    std::replace_if(printable.begin(), printable.end(), is_control_character, '?');
    auto& [mutex, kept] = per_process<Reasons>();
    const std::lock_guard lock(mutex);
    if (std::find(kept.begin(), kept.end(), printable) == kept.end()) {
        kept.push_back(std::move(printable));
    }
    if (kept.size() > Reasons::max_kept) {
        kept.erase(kept.begin());
    }
}

std::vector<std::string> fallbacks()
{
    auto& [mutex, kept] = per_process<Reasons>();
    const std::lock_guard lock(mutex);
    return kept;
}

}  // namespace zipc
