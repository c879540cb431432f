#pragma once

#include "base/bytes.h"
#include "base/result.h"

#include <ucs/config/global_opts.h>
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

// A debug line for a decision, and a trace line for an operation. They take printf's arguments,
// which are evaluated only if UCX_LOG_LEVEL asks for the line.
#define ZIPC_LOG(level, ...)                                                        \
    do {                                                                            \
        if (::zipc::unlikely((level) <= ucs_global_opts.log_component.log_level)) { \
            ::zipc::log(level, ::zipc::failure(UCS_OK, __VA_ARGS__).text);          \
        }                                                                           \
    } while (false)
#define ZIPC_DEBUG(...) ZIPC_LOG(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define ZIPC_TRACE(...) ZIPC_LOG(UCS_LOG_LEVEL_TRACE, __VA_ARGS__)
