#pragma once

#include "base/result.h"

#include <ucs/config/types.h>

#include <new>
#include <string_view>

namespace zipc {

constexpr bool is_control_character(char letter) noexcept
{
    return static_cast<unsigned char>(letter) < ' ';
}

// Writes one line to UCX's log. Control characters, which users' text may hold, become '?'.
[[gnu::cold]] void log(ucs_log_level_t level, std::string_view text,
                       const char* file = __builtin_FILE(),
                       unsigned line = __builtin_LINE()) noexcept;

// Where an error ends: it is logged, and only its status goes on to the caller.
[[gnu::cold]] inline ucs_status_t report(const Error& error, const char* file = __builtin_FILE(),
                                         unsigned line = __builtin_LINE()) noexcept
{
    if (!error.text.empty()) {
        log(UCS_LOG_LEVEL_ERROR, error.text, file, line);
    }
    return error.status;
}

// Logs the exception in flight and gives its status. Call it only from a handler.
[[gnu::cold]] ucs_status_t report_exception() noexcept;

// Expected failures travel as statuses. Every entry point from C, and every thread, catches the
// rest here.
template <typename Body>
[[gnu::always_inline]] inline auto guarded(Body&& body) noexcept -> decltype(body())
{
    try {
        return std::forward<Body>(body)();
    } catch (...) {
        return static_cast<decltype(body())>(report_exception());
    }
}

}  // namespace zipc
