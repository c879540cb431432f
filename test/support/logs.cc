#include "support/logs.h"

#include <ucs/debug/log_def.h>

#include <array>
#include <cstdio>
#include <mutex>
#include <utility>

namespace zipc::test {
namespace {

std::mutex lines_mutex;
std::vector<std::string> lines;

ucs_log_func_rc_t collect(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                          ucs_log_level_t level, const ucs_log_component_config_t* /*config*/,
                          const char* format, va_list arguments)
{
    if (level > UCS_LOG_LEVEL_WARN || level == UCS_LOG_LEVEL_FATAL) {
        return UCS_LOG_FUNC_RC_CONTINUE;
    }
    std::array<char, 2048> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    const std::lock_guard lock(lines_mutex);
    lines.emplace_back(text.data());
    return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

void collect_logs()
{
    ucs_log_push_handler(collect);
}

std::vector<std::string> take_logs()
{
    const std::lock_guard lock(lines_mutex);
    return std::exchange(lines, {});
}

}  // namespace zipc::test
