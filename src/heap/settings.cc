#include "heap/settings.h"

#include "base/sizes.h"
#include "heap/kernel.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace zipc::heap {
namespace {

constexpr std::size_t default_min_size = 64 * KiB;
constexpr std::size_t least_min_size = 4 * KiB;

std::optional<std::size_t> number_in_file(const char* path) noexcept
{
    std::array<char, 32> text{};
    const int file = kernel::open_for_reading(path);
    kernel::read(file, {reinterpret_cast<std::byte*>(text.data()), text.size() - 1});
    kernel::close(file);
    return parse_size(text.data());
}

// A quarter of one core's share of the memory, so that a full node of ranks keeps the rest.
std::size_t default_max_prefault() noexcept
{
    const auto memory = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES)) * ::getpagesize();
    const std::size_t of_container = number_in_file("/sys/fs/cgroup/memory.max").value_or(memory);
    return std::min(memory, of_container) / std::max(::sysconf(_SC_NPROCESSORS_ONLN), 1L) / 4;
}

std::size_t size_setting(const char* name, std::size_t automatic) noexcept
{
    const char* text = std::getenv(name);
    if (text == nullptr || *text == '\0' || ::strcasecmp(text, "auto") == 0) {
        return automatic;
    }
    const std::optional<std::size_t> size = parse_size(text);
    if (!size) {
        complain("%s='%.40s' is no size, so the default holds; write it like 64k or 2MB", name,
                 text);
    }
    return size.value_or(automatic);
}

}  // namespace

Settings Settings::from_environment() noexcept
{
    constexpr std::size_t strict = 2;
    return {std::max(size_setting("ZIPC_HEAP_MIN_SIZE", default_min_size), least_min_size),
            size_setting("ZIPC_HEAP_PREFAULT", default_max_prefault()),
            number_in_file("/proc/sys/vm/overcommit_memory") == strict};
}

void complain(const char* format, ...) noexcept
{
    std::array<char, 320> line{"zipc: "};
    const std::size_t start = std::strlen(line.data());
    std::va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(&line[start], line.size() - start, format, arguments);
    va_end(arguments);
    const std::size_t length = std::strlen(line.data());
    std::replace_if(
        line.begin(), line.begin() + length, [](unsigned char letter) { return letter < ' '; },
        '?');
    line[length] = '\n';
    ::syscall(SYS_write, STDERR_FILENO, line.data(), length + 1);
}

}  // namespace zipc::heap
