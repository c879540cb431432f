#include "base/limits.h"

#include <sys/mman.h>
#include <sys/resource.h>

namespace zipc {
namespace {

rlim_t soft_limit(decltype(RLIMIT_AS) resource) noexcept
{
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    ::getrlimit(resource, &limit);
    return limit.rlim_cur;
}

}  // namespace

std::size_t max_file_size() noexcept
{
    return soft_limit(RLIMIT_FSIZE);
}

Outcome check_file_size(std::size_t size, const char* what)
{
    if (size > max_file_size()) {
        return failure(UCS_ERR_EXCEEDS_LIMIT,
                       "%zu bytes of %s exceed the file size limit; raise it with 'ulimit -f'",
                       size, what);
    }
    return Done{};
}

// The kernel hands out the lowest free number, so a high one shows that few are left.
Outcome check_spare_descriptors(const Descriptor& newest)
{
    if (static_cast<rlim_t>(newest.get()) >= soft_limit(RLIMIT_NOFILE) / 2) {
        return failure(UCS_ERR_EXCEEDS_LIMIT,
                       "half of the file descriptors are in use; raise the limit with 'ulimit -n'");
    }
    return Done{};
}

Outcome check_spare_address_space(std::size_t size)
{
    const rlim_t limit = soft_limit(RLIMIT_AS);
    if (limit == RLIM_INFINITY) {
        return Done{};
    }
    const std::size_t wanted = std::min<std::size_t>(size, limit) + limit / 4;
    auto* trial = ::mmap(nullptr, wanted, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (trial == MAP_FAILED) {
        return failure(UCS_ERR_NO_MEMORY,
                       "mapping %zu bytes would leave less than a quarter of the address space; "
                       "raise the limit with 'ulimit -v'",
                       size);
    }
    ::munmap(trial, wanted);
    return Done{};
}

bool has_address_space_limit() noexcept
{
    return soft_limit(RLIMIT_AS) != RLIM_INFINITY;
}

bool has_strict_accounting() noexcept
{
    static std::atomic<char> known_mode{0};
    char mode = known_mode;
    if (mode == 0) {
        const Descriptor setting(::open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC));
        known_mode = ::read(setting.get(), &mode, 1) == 1 ? mode : 0;
    }
    return mode == '2';
}

}  // namespace zipc
