#include "host/mem/shared_region.h"

#include "base/thread.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <array>
#include <climits>
#include <memory>

namespace zipc::host {
namespace {

using SharedFile = MemoryMap::SharedFile;

// No file was found, unless a shortage kept us from looking.
Result<Descriptor> none_unless_short_of_something()
{
    return is_shortage(errno) ? Result<Descriptor>(system_failure("look for a shared file"))
                              : Descriptor();
}

// Invalid unless the path leads to the mapped file. Checking what was opened leaves no race.
Result<Descriptor> open_if_same(int directory, const char* path, const SharedFile& mapped)
{
    Descriptor file(::openat(directory, path, O_PATH | O_CLOEXEC));
    struct stat facts {};
    if (!file.valid() || ::fstat(file.get(), &facts) != 0) {
        return none_unless_short_of_something();
    }
    const bool is_same = S_ISREG(facts.st_mode) && facts.st_dev == mapped.start.device &&
                         facts.st_ino == mapped.start.inode;
    return is_same ? std::move(file) : Descriptor();
}

Result<Descriptor> find_open_file(const SharedFile& mapped)
{
    const std::unique_ptr<DIR, int (*)(DIR*)> open_files(::opendir("/proc/self/fd"), ::closedir);
    if (!open_files) {
        return none_unless_short_of_something();
    }
    while (const dirent* entry = ::readdir(open_files.get())) {
        // By name first: a stat could wait for some remote file system.
        std::array<char, PATH_MAX> name{};
        const int directory = ::dirfd(open_files.get());
        if (::readlinkat(directory, entry->d_name, name.data(), name.size() - 1) > 0 &&
            mapped.path == name.data()) {
            if (auto file = open_if_same(directory, entry->d_name, mapped);
                !file || file->valid()) {
                return file;
            }
        }
    }
    return Descriptor();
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

// Closing a file drops every lock that was taken on it through the same table of descriptors. So
// that the application keeps its own, a thread with another table opens it.
Result<Mapping> map_sparing_locks(const Descriptor& path, std::size_t offset, std::size_t size)
{
    const std::string name = "/proc/self/fd/" + std::to_string(path.get());
    Result<Mapping> mapping = quiet_failure(UCS_ERR_NO_MEMORY);
    auto opener = start_thread("zipc-opener", [&] {
        if (!leave_shared_descriptors()) {
            mapping = failure(UCS_ERR_UNREACHABLE,
                              "mapping a peer's shared file would drop this process's locks on it; "
                              "allow unshare in seccomp, or use Linux 5.9 or later");
            return;
        }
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

Result<SharedRegion> find_shared_region(const MemoryMap& map, Range range)
{
    const auto mapped = map.file_under(range, MemoryMap::Path::read);
    if (!mapped) {
        return mapped.error().text.empty() ? quiet_failure(UCS_ERR_UNREACHABLE) : mapped.error();
    }
    const auto& [start, path] = *mapped;
    if (path.rfind("/SYSV", 0) == 0 && major(start.device) == 0 && start.inode <= INT32_MAX) {
        return SharedRegion{
            start, {start.offset, own_ipc_namespace(), static_cast<std::int32_t>(start.inode)}, {}};
    }
    auto file = open_if_same(AT_FDCWD, path.c_str(), *mapped);
    if (file && !file->valid()) {
        file = find_open_file(*mapped);
    }
    if (!file) {
        return file.error();
    }
    if (!file->valid()) {
        return failure(UCS_ERR_UNREACHABLE,
                       "peers cannot map '%s', which has neither a name nor a "
                       "descriptor left; keep one open",
                       path.c_str());
    }
    if (mapping_unit(*file) == 0) {
        return failure(UCS_ERR_UNREACHABLE, "peers do not map '%s'; put it on tmpfs or hugetlbfs",
                       path.c_str());
    }
    return SharedRegion{start, {start.offset, 0, SharedPlace::in_a_file}, std::move(*file)};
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
