#include "base/memory_map.h"

#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <memory>

namespace zipc {
namespace {

// Not /proc/self, whose map is empty once the main thread has ended.
constexpr const char* maps_path = "/proc/thread-self/maps";

// One mapping, or one line of the maps file.
struct Area {
    Address start{};
    Address end{};
    FilePosition file;
    bool is_shared_and_writable = false;
    std::string path;
};

// The kernel's procmap_query, which older headers do not declare.
struct MapQuery {
    static constexpr std::uint64_t readable_and_writable = 0x1U | 0x2U;
    static constexpr std::uint64_t shared_and_writable = readable_and_writable | 0x8U;

    std::uint64_t size = sizeof(MapQuery);
    std::uint64_t query_flags = 0;
    Address address{};
    Address start{};
    Address end{};
    std::uint64_t flags = 0;
    std::uint64_t page_size = 0;
    std::uint64_t offset = 0;
    std::uint64_t inode = 0;
    std::uint32_t major = 0;
    std::uint32_t minor = 0;
    std::uint32_t name_size = 0;
    std::uint32_t build_id_size = 0;
    Address name{};
    Address build_id{};
};
constexpr unsigned long procmap_query = _IOWR('f', 17, MapQuery);

Error not_shared()
{
    return quiet_failure(UCS_ERR_UNREACHABLE);
}

Result<Area> query_area(const Descriptor& maps, Address address, MemoryMap::Path path)
{
    std::string name(path == MemoryMap::Path::read ? PATH_MAX : 0, '\0');
    MapQuery query;
    query.address = address;
    query.name_size = name.size();
    query.name = name.empty() ? Address{} : address_of(name.data());
    if (::ioctl(maps.get(), procmap_query, &query) != 0) {
        return errno == ENOENT ? not_shared() : system_failure("look up a mapping");
    }
    name.resize(std::min(name.find('\0'), name.size()));
    return Area{query.start,
                query.end,
                {makedev(query.major, query.minor), query.inode, query.offset},
                (query.flags & MapQuery::shared_and_writable) == MapQuery::shared_and_writable,
                std::move(name)};
}

// The kernel makes the lines as they are read, so stopping early saves most of the time.
Result<Area> read_up_to(std::FILE& maps, Address address)
{
    std::array<char, PATH_MAX + 256> line{};
    while (std::fgets(line.data(), line.size(), &maps) != nullptr) {
        std::array<char, 5> rights{};
        std::uint64_t start = 0;
        std::uint64_t end = 0;
        unsigned major = 0;
        unsigned minor = 0;
        int path_start = 0;
        FilePosition file;
        if (std::sscanf(line.data(), "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %lu %n", &start,
                        &end, rights.data(), &file.offset, &major, &minor, &file.inode,
                        &path_start) != 7 ||
            start > raw(address)) {
            return not_shared();
        }
        if (raw(address) < end) {
            file.device = makedev(major, minor);
            std::string path = &line[path_start];
            path.erase(std::min(path.find('\n'), path.size()));
            return Area{Address{start}, Address{end}, file,
                        rights[0] == 'r' && rights[1] == 'w' && rights[3] == 's', std::move(path)};
        }
    }
    return std::ferror(&maps) != 0 ? system_failure("read the map of memory") : not_shared();
}

// Most windows are private memory, which this rules out without reading the list of all mappings.
bool is_private_page(Address address) noexcept
{
    constexpr std::uint64_t present = std::uint64_t{1} << 63U;
    constexpr std::uint64_t of_a_file_or_shared = std::uint64_t{1} << 61U;
    const Descriptor pages(::open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
    std::uint64_t entry = 0;
    const auto offset = static_cast<off_t>(raw(address) / ::getpagesize() * sizeof(entry));
    return ::pread(pages.get(), &entry, sizeof(entry), offset) == sizeof(entry) &&
           (entry & (present | of_a_file_or_shared)) == present;
}

// area_at() is called with rising addresses.
template <typename AreaAt>
Result<MemoryMap::SharedFile> one_file_under(Range range, const AreaAt& area_at)
{
    std::optional<MemoryMap::SharedFile> found;
    for (Address next = range.base; !found || next < range.end();) {
        Result<Area> area = area_at(next);
        if (!area) {
            return area.error();
        }
        const FilePosition here = area->file + (next - area->start);
        if (!area->is_shared_and_writable ||
            (found && !(here == found->start + (next - range.base)))) {
            return not_shared();
        }
        if (!found) {
            found = {here, std::move(area->path)};
        }
        next = area->end;
    }
    return std::move(*found);
}

}  // namespace

MemoryMap::MemoryMap() : maps_(::open(maps_path, O_RDONLY | O_CLOEXEC))
{
    if (!query_area(maps_, address_of(this), Path::skip)) {
        maps_ = {};
    }
}

Result<MemoryMap::SharedFile> MemoryMap::file_under(Range range, Path path) const
{
    if (is_quick()) {
        return one_file_under(range, [&](Address at) { return query_area(maps_, at, path); });
    }
    if (is_private_page(range.base)) {
        return not_shared();
    }
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> maps(std::fopen(maps_path, "re"),
                                                               std::fclose);
    if (!maps) {
        return is_shortage(errno) ? system_failure("read the map of memory")
                                  : quiet_failure(UCS_ERR_UNSUPPORTED);
    }
    return one_file_under(range, [&](Address at) { return read_up_to(*maps, at); });
}

Range MemoryMap::anonymous_area_at(Address address) const noexcept
{
    MapQuery query;
    query.address = address;
    query.query_flags = MapQuery::readable_and_writable;
    const bool is_found = is_quick() && ::ioctl(maps_.get(), procmap_query, &query) == 0;
    return is_found && query.inode == 0 ? Range{query.start, query.end - query.start} : Range{};
}

bool MemoryMap::is_whole_memfd(Range range, const std::string& label)
{
    std::array<char, 64> link{};
    std::array<char, 128> target{};
    std::snprintf(link.data(), link.size(), "/proc/self/map_files/%llx-%llx", raw(range.base),
                  raw(range.end()));
    return ::readlink(link.data(), target.data(), target.size() - 1) > 0 &&
           "/memfd:" + label + " (deleted)" == target.data();
}

}  // namespace zipc
