#include "host/shared_region.h"

#include "base/thread.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <memory>
#include <optional>

namespace zipc::host {
namespace {

// One line of /proc/self/maps.
struct Area {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t offset = 0;
    dev_t device = 0;
    ino_t inode = 0;
    bool is_shared_and_writable = false;
    std::string path;

    [[nodiscard]] bool is_continued_by(const Area& next) const noexcept
    {
        return next.is_shared_and_writable && next.start == end && next.device == device &&
               next.inode == inode && next.offset == offset + (end - start);
    }
    [[nodiscard]] bool shows(const struct stat& file) const noexcept
    {
        return S_ISREG(file.st_mode) && file.st_dev == device && file.st_ino == inode;
    }
};

std::optional<Area> next_area(std::FILE& maps)
{
    std::array<char, PATH_MAX + 256> line{};
    std::array<char, 5> rights{};
    unsigned major = 0;
    unsigned minor = 0;
    int path_start = 0;
    Area area;
    if (std::fgets(line.data(), line.size(), &maps) == nullptr ||
        std::sscanf(line.data(), "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %lu %n",
                    &area.start, &area.end, rights.data(), &area.offset, &major, &minor,
                    &area.inode, &path_start) != 7) {
        return std::nullopt;
    }
    area.device = makedev(major, minor);
    area.is_shared_and_writable = rights[0] == 'r' && rights[1] == 'w' && rights[3] == 's';
    if (area.is_shared_and_writable) {
        area.path = &line[path_start];
        area.path.erase(std::min(area.path.find('\n'), area.path.size()));
    }
    return area;
}

// The kernel makes the lines as they are read, so stopping early saves most of the time.
std::optional<Area> shared_area_under(Range range)
{
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> maps(std::fopen("/proc/self/maps", "re"),
                                                               std::fclose);
    std::optional<Area> area;
    while (maps && (area = next_area(*maps)) && area->end <= raw(range.base)) {
    }
    if (!area || area->start > raw(range.base) || !area->is_shared_and_writable) {
        return std::nullopt;
    }
    while (area->end < raw(range.end())) {
        const std::optional<Area> next = next_area(*maps);
        if (!next || !area->is_continued_by(*next)) {
            return std::nullopt;
        }
        area->end = next->end;
    }
    return area;
}

// Invalid unless the path leads to the area's file. Checking what was opened leaves no race.
Descriptor open_if_same(int directory, const char* path, const Area& area)
{
    Descriptor file(::openat(directory, path, O_PATH | O_CLOEXEC));
    struct stat facts {};
    return file.valid() && ::fstat(file.get(), &facts) == 0 && area.shows(facts) ? std::move(file)
                                                                                 : Descriptor();
}

Descriptor find_open_file(const Area& area)
{
    const std::unique_ptr<DIR, int (*)(DIR*)> open_files(::opendir("/proc/self/fd"), ::closedir);
    while (const dirent* entry = open_files ? ::readdir(open_files.get()) : nullptr) {
        // By name first: a stat could wait for some remote file system.
        std::array<char, PATH_MAX> name{};
        const int directory = ::dirfd(open_files.get());
        if (::readlinkat(directory, entry->d_name, name.data(), name.size() - 1) > 0 &&
            area.path == name.data()) {
            if (Descriptor file = open_if_same(directory, entry->d_name, area); file.valid()) {
                return file;
            }
        }
    }
    return {};
}

// Gives the unit in which the file can be mapped, or 0 unless it lives in memory. Stores to a file
// on a disk could fail for many more reasons, each of them a SIGBUS.
std::size_t mapping_unit(const Descriptor& file) noexcept
{
    struct statfs system {};
    if (::fstatfs(file.get(), &system) != 0) {
        return 0;
    }
    return system.f_type == HUGETLBFS_MAGIC ? static_cast<std::size_t>(system.f_bsize)
           : system.f_type == TMPFS_MAGIC   ? page_size()
                                            : 0;
}

std::uint64_t own_ipc_namespace() noexcept
{
    struct stat facts {};
    return ::stat("/proc/self/ns/ipc", &facts) == 0 ? facts.st_ino : 0;
}

Result<MappedRegion> map_segment(const SharedPlace& place, std::size_t length)
{
    if (place.ipc_namespace != own_ipc_namespace()) {
        return failure(UCS_ERR_UNREACHABLE,
                       "a peer's System V segment is in another IPC namespace; "
                       "let the containers share one");
    }
    auto mapping = Mapping::of_segment(place.segment);
    if (!mapping) {
        return mapping.error();
    }
    if (!Range{{}, mapping->size()}.contains({Address{place.offset}, length})) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "a peer listed a window outside its System V segment");
    }
    return MappedRegion{std::move(*mapping), place.offset};
}

// Gives the calling thread a table of descriptors of its own: an empty one from Linux 5.9, and a
// copy before that.
void leave_shared_descriptors() noexcept
{
#ifdef SYS_close_range
    constexpr unsigned unshare_first = 2;  // CLOSE_RANGE_UNSHARE
    if (::syscall(SYS_close_range, 0, UINT_MAX, unshare_first) == 0) {
        return;
    }
#endif
    ::unshare(CLONE_FILES);
}

// Closing a file drops every lock that was taken on it through the same table of descriptors. So
// that the application keeps its own, a thread with another table opens it.
Result<Mapping> map_sparing_locks(const Descriptor& path, std::size_t offset, std::size_t size)
{
    const std::string name = "/proc/self/fd/" + std::to_string(path.get());
    Result<Mapping> mapping = quiet_failure(UCS_ERR_NO_MEMORY);
    auto opener = start_thread("zipc-opener", [&] {
        leave_shared_descriptors();
        const int file = ::open(name.c_str(), O_RDWR | O_CLOEXEC);  // No Descriptor: not shared.
        if (file < 0) {
            mapping = system_failure("open a peer's shared file");
            return;
        }
        mapping = Mapping::of_unsealed_file(file, offset, size);
        ::close(file);
    });
    if (!opener) {
        return opener.error();
    }
    opener->join();
    return mapping;
}

}  // namespace

Result<SharedRegion> find_shared_region(Range range)
{
    const std::optional<Area> area = shared_area_under(range);
    if (!area) {
        return quiet_failure(UCS_ERR_UNREACHABLE);
    }
    const std::uint64_t offset = area->offset + (raw(range.base) - area->start);
    if (area->path.rfind("/SYSV", 0) == 0 && major(area->device) == 0 && area->inode <= INT32_MAX) {
        return SharedRegion{{offset, own_ipc_namespace(), static_cast<std::int32_t>(area->inode)},
                            {}};
    }
    Descriptor file = open_if_same(AT_FDCWD, area->path.c_str(), *area);
    if (!file.valid()) {
        file = find_open_file(*area);
    }
    if (!file.valid()) {
        return failure(UCS_ERR_UNREACHABLE,
                       "peers cannot map '%s', which has neither a name nor a "
                       "descriptor left; keep one open",
                       area->path.c_str());
    }
    if (mapping_unit(file) == 0) {
        return failure(UCS_ERR_UNREACHABLE, "peers do not map '%s'; put it on tmpfs or hugetlbfs",
                       area->path.c_str());
    }
    return SharedRegion{{offset, 0, SharedPlace::in_a_file}, std::move(file)};
}

Result<MappedRegion> map_shared_region(const SharedPlace& place, const Descriptor* file,
                                       std::size_t length)
{
    if (file == nullptr) {
        return map_segment(place, length);
    }
    const std::size_t unit = mapping_unit(*file);
    struct stat facts {};
    if (unit == 0 || ::fstat(file->get(), &facts) != 0 || !S_ISREG(facts.st_mode) ||
        length > SIZE_MAX / 2) {
        return failure(UCS_ERR_INVALID_PARAM, "a peer sent a file that is not shared memory");
    }
    const std::size_t start = place.offset % unit;
    auto mapping = map_sparing_locks(*file, place.offset - start, round_up(start + length, unit));
    if (!mapping) {
        return mapping.error();
    }
    return MappedRegion{std::move(*mapping), start};
}

}  // namespace zipc::host
