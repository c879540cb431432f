#pragma once

#include "base/bytes.h"

#include <strings.h>

#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace zipc {

// Reads "4096", "64k", "1.5 MB" or "2GiB", in any letter case. The parsers of libucs and CLI11 take
// only whole numbers, and the shared heap can link with neither.
inline std::optional<std::size_t> parse_size(const char* text) noexcept
{
    char* rest = nullptr;
    double size = std::strtod(text, &rest);
    if (rest == text || !(size >= 0)) {
        return std::nullopt;
    }
    rest += std::strspn(rest, " ");
    constexpr const char* units = "kmgt";
    if (const char* unit = *rest != '\0' ? std::strchr(units, std::tolower(*rest)) : nullptr) {
        size *= static_cast<double>(KiB << 10 * (unit - units));
        rest += ::strncasecmp(rest + 1, "ib", 2) == 0 ? 2 : 1;
    }
    rest += std::tolower(*rest) == 'b' ? 1 : 0;
    if (rest[std::strspn(rest, " \n")] != '\0') {
        return std::nullopt;
    }
    return size < static_cast<double>(SIZE_MAX / 2) ? static_cast<std::size_t>(size) : SIZE_MAX;
}

}  // namespace zipc
