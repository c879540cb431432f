#include "heap/segment_file.h"

#include "heap/kernel.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>

namespace zipc::heap {
namespace {

constexpr Shortage no_address_space =
    "half of the address space is in use; raise the limit with 'ulimit -v'";
constexpr Shortage no_descriptor =
    "few file descriptors are left; raise the limit with 'ulimit -n'";
constexpr Shortage no_memfd = "the kernel refuses it shared memory; allow memfd_create in seccomp";

rlim_t soft_limit(decltype(RLIMIT_AS) resource) noexcept
{
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    ::getrlimit(resource, &limit);
    return limit.rlim_cur;
}

Shortage check_limits(std::size_t size) noexcept
{
    if (soft_limit(RLIMIT_DATA) != RLIM_INFINITY) {
        return "shared memory would escape the limit on data; lift it with 'ulimit -d unlimited'";
    }
    if (soft_limit(RLIMIT_FSIZE) < size) {
        return "its files would exceed the file size limit; raise it with 'ulimit -f'";
    }
    const rlim_t space = soft_limit(RLIMIT_AS);
    return space == RLIM_INFINITY || kernel::could_map(size + space / 2, PROT_NONE)
               ? nullptr
               : no_address_space;
}

HeapSegmentId draw_id() noexcept
{
    constexpr unsigned without_blocking = 1;  // GRND_NONBLOCK
    std::uint64_t random = 0;
    ::syscall(SYS_getrandom, &random, sizeof(random), without_blocking);
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME, &now);
    const std::uint64_t bits = mix(mix(mix(random, ::getpid()), now.tv_sec), now.tv_nsec);
    return HeapSegmentId{bits >> 2U | std::uint64_t{1} << 62U};
}

std::byte* reserve_aligned(std::size_t size) noexcept
{
    std::byte* start = kernel::map({nullptr, size + huge_page}, PROT_NONE, kernel::private_memory);
    if (start == nullptr) {
        return nullptr;
    }
    const std::size_t skipped = -raw(address_of(start)) % huge_page;
    kernel::unmap({start, skipped});
    kernel::unmap({start + skipped + size, huge_page - skipped});
    return start + skipped;
}

}  // namespace

Shortage SegmentFile::create(Bytes& bytes) noexcept
{
    if (const Shortage shortage = check_limits(bytes.size)) {
        return shortage;
    }
    bytes.data = reserve_aligned(bytes.size);
    if (bytes.data == nullptr) {
        return no_address_space;
    }
    const Shortage shortage = open(bytes);
    if (shortage != nullptr) {
        kernel::close(descriptor_);
        kernel::unmap(bytes);
        *this = {};
    }
    return shortage;
}

Shortage SegmentFile::open(Bytes bytes) noexcept
{
    id_ = draw_id();
    const auto label = heap_segment_label(id_);
    const auto lowest = static_cast<int>(
        ::syscall(SYS_memfd_create, label.data(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (lowest < 0) {
        return errno == EMFILE || errno == ENFILE ? no_descriptor : no_memfd;
    }
    // Programs and shell scripts count on the low numbers, and on having half of all.
    const rlim_t half = soft_limit(RLIMIT_NOFILE) / 2;
    constexpr rlim_t past_the_low_numbers = 256;
    if (static_cast<rlim_t>(lowest) < half) {
        descriptor_ = static_cast<int>(
            ::syscall(SYS_fcntl, lowest, F_DUPFD_CLOEXEC, std::min(half, past_the_low_numbers)));
    }
    kernel::close(lowest);
    if (descriptor_ < 0) {
        return no_descriptor;
    }
    struct stat facts {};
    const bool is_made =
        ::syscall(SYS_ftruncate, descriptor_, bytes.size) == 0 &&
        ::syscall(SYS_fcntl, descriptor_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0 &&
        ::syscall(SYS_fstat, descriptor_, &facts) == 0 && map(bytes, 0);
    device_ = facts.st_dev;
    inode_ = facts.st_ino;
    return is_made ? nullptr : no_memfd;
}

bool SegmentFile::map(Bytes bytes, std::size_t offset) const noexcept
{
    if (kernel::map(bytes, kernel::read_write, MAP_SHARED | MAP_FIXED, descriptor_, offset) ==
        nullptr) {
        return false;
    }
    // It takes effect where the administrator has allowed huge pages in shared memory.
    kernel::advise(bytes, MADV_HUGEPAGE);
    return true;
}

bool SegmentFile::is_open() const noexcept
{
    struct stat facts {};
    return descriptor_ >= 0 && ::syscall(SYS_fstat, descriptor_, &facts) == 0 &&
           facts.st_dev == device_ && facts.st_ino == inode_;
}

void SegmentFile::close() noexcept
{
    if (is_open()) {
        kernel::close(descriptor_);
    }
    descriptor_ = -1;
}

}  // namespace zipc::heap
