#include "logs.h"

#include <ucs/debug/log_def.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

namespace zipc::soak {
namespace {

constexpr std::array expected_texts{
    "has exited",
    "that worker has been destroyed",
    "the peer has closed this transport",
    "taking the slower served path",
};

ucs_log_func_rc_t filter(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                         ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                         const char* format, va_list arguments)
{
    std::array<char, 1024> line{};
    va_list copy;
    va_copy(copy, arguments);
    std::vsnprintf(line.data(), line.size(), format, copy);
    va_end(copy);
    const auto is_in_line = [&](const char* text) {
        return std::strstr(line.data(), text) != nullptr;
    };
    return level != UCS_LOG_LEVEL_FATAL &&
                   std::any_of(expected_texts.begin(), expected_texts.end(), is_in_line)
               ? UCS_LOG_FUNC_RC_STOP
               : UCS_LOG_FUNC_RC_CONTINUE;
}

}  // namespace

void hide_expected_logs()
{
    ucs_log_push_handler(filter);
}

}  // namespace zipc::soak
