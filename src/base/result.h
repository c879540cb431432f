#pragma once

#include <ucs/type/status.h>

#include <cerrno>
#include <string>
#include <utility>
#include <variant>

namespace zipc {

// A failure on its way up to the one place that logs it. The text reads "cause; remedy".
struct Error {
    ucs_status_t status;
    std::string text;
};

[[gnu::cold, gnu::format(printf, 2, 3)]] Error failure(ucs_status_t status, const char* format,
                                                       ...);

// A failure that needs no log line: it is an ordinary answer, or has been explained already.
inline Error quiet_failure(ucs_status_t status)
{
    return {status, {}};
}

// Describes a failed system call as "cannot <action>: ...", with the remedy where errno shows one.
[[gnu::cold]] Error system_failure(const char* action, int code = errno);

// Whether a system call with this errno may well succeed when it is tried again.
constexpr bool is_shortage(int code) noexcept
{
    return code == ENOMEM || code == ENOBUFS || code == EMFILE || code == ENFILE ||
           code == ETOOMANYREFS || code == EAGAIN || code == EINTR;
}

template <typename T>
class [[nodiscard]] Result {
public:
    Result(T value) : state_(std::in_place_index<0>, std::move(value)) {}
    Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

    explicit operator bool() const noexcept { return state_.index() == 0; }
    T& operator*() { return std::get<0>(state_); }
    const T& operator*() const { return std::get<0>(state_); }
    [[nodiscard]] const T* value_or_null() const noexcept { return std::get_if<0>(&state_); }
    T* operator->() { return &**this; }
    const T* operator->() const { return &**this; }
    [[nodiscard]] const Error& error() const { return std::get<1>(state_); }

private:
    std::variant<T, Error> state_;
};

struct Done {};
using Outcome = Result<Done>;

}  // namespace zipc
