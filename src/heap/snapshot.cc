#include "heap/snapshot.h"

#include "heap/kernel.h"
#include "heap/settings.h"

#include <sys/sysinfo.h>

#include <array>
#include <cinttypes>
#include <cstring>
#include <utility>

namespace zipc::heap {
namespace {

// One line of /proc/self/maps.
struct Area {
    Range range;
    int protection = PROT_NONE;
    bool is_shared = false;
    ino_t inode = 0;
};

Area parse_area(const char* line) noexcept
{
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::array<char, 5> rights{};
    Area area;
    std::sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %*x %*x:%*x %lu", &start, &end, rights.data(),
                &area.inode);
    area.range = {Address{start}, end - start};
    area.protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                      (rights[2] == 'x' ? PROT_EXEC : 0);
    area.is_shared = rights[3] == 's';
    return area;
}

// Calls visit(area) up to the address. False if /proc is not to be had.
template <typename Visit>
bool for_each_area_below(Address end, const Visit& visit) noexcept
{
    const int maps = kernel::open_for_reading("/proc/thread-self/maps");
    std::array<std::byte, KiB> text{};
    std::array<char, 96> line{};  // The path is cut off.
    std::size_t filled = 0;
    Address reached{};
    for (long length = 0;
         reached < end && (length = kernel::read(maps, {text.data(), text.size()})) > 0;) {
        for (const std::byte letter : Bytes{text.data(), static_cast<std::size_t>(length)}) {
            if (letter != std::byte{'\n'}) {
                line[filled] = static_cast<char>(letter);
                filled = std::min(filled + 1, line.size() - 1);
                continue;
            }
            line[std::exchange(filled, 0)] = '\0';
            const Area area = parse_area(line.data());
            reached = area.range.end();
            visit(area);
        }
    }
    kernel::close(maps);
    return reached != Address{};
}

template <typename Visit>
void for_each_run_to_keep(const Segment& segment, Pages pages, Purpose purpose, const Visit& visit)
{
    segment.for_each_taken(pages, [&](Pages taken) {
        purpose == Purpose::child ? segment.wiped.for_each_run(false, taken, visit) : visit(taken);
    });
}

bool copy_from_file(Segment& segment, Pages pages, Purpose purpose) noexcept
{
    const int file = segment.file().descriptor();
    const auto seek = [&](std::size_t page, int what) {
        const long offset = ::syscall(SYS_lseek, file, page * page_size(), what);
        return offset < 0 ? pages.end() : std::min(pages.end(), offset / page_size());
    };
    bool is_whole = kernel::replace_with_zeros(segment.bytes_of(pages));
    for (Pages data{pages.first, 0}; is_whole && data.end() < pages.end();) {
        data.first = seek(data.end(), SEEK_DATA);
        data = Pages::between(data.first, seek(data.first, SEEK_HOLE));
        for_each_run_to_keep(segment, data, purpose, [&](Pages run) {
            const Bytes bytes = segment.bytes_of(run);
            if (bytes.size >= 2 * huge_page) {
                kernel::advise(bytes, MADV_HUGEPAGE);
            }
            is_whole = is_whole && kernel::read_all_at(file, bytes, run.first * page_size());
        });
    }
    return is_whole;
}

// For a segment whose descriptor the program has closed. Reading a hole would fill it, and a page
// that is not resident is a hole unless it is in swap.
bool copy_from_mapping(Segment& segment, Pages pages, Purpose purpose) noexcept
{
    static std::array<std::byte, 256 * KiB> buffer;
    struct sysinfo system {};
    const bool may_be_in_swap = ::sysinfo(&system) != 0 || system.freeswap != system.totalswap;
    bool is_whole = true;
    std::size_t done = pages.first;
    const auto replace_up_to = [&](std::size_t end) {
        const Pages next = Pages::between(std::exchange(done, end), end);
        is_whole =
            (next.count == 0 || kernel::replace_with_zeros(segment.bytes_of(next))) && is_whole;
    };
    for_each_run_to_keep(segment, pages, purpose, [&](Pages run) {
        if (!kernel::protect(segment.bytes_of(run), PROT_READ)) {
            return;  // The program has kept it from its children.
        }
        for (Pages rest = run; rest.count != 0;) {
            const Pages part = rest.shared_with({rest.first, buffer.size() / page_size()});
            const Bytes bytes = segment.bytes_of(part);
            std::array<unsigned char, buffer.size() / (4 * KiB)> is_resident{};
            if (may_be_in_swap || ::mincore(bytes.data, bytes.size, is_resident.data()) != 0) {
                is_resident.fill(1);
            }
            const auto copy = [&](std::byte* to, const std::byte* from) {
                for (std::size_t at = 0; at < bytes.size; at += page_size()) {
                    if ((is_resident[at / page_size()] & 1U) != 0) {
                        std::memcpy(to + at, from + at, page_size());
                    }
                }
            };
            copy(buffer.data(), bytes.data);
            replace_up_to(part.end());
            if (is_whole) {
                copy(bytes.data, buffer.data());
            }
            rest = Pages::between(part.end(), rest.end());
        }
    });
    replace_up_to(pages.end());
    return is_whole;
}

}  // namespace

void make_private(Segment& segment, Pages pages, Purpose purpose) noexcept
{
    if (segment.unshared.count(pages) == pages.count) {
        return;
    }
    const bool has_file = segment.file().is_open();
    const auto convert = [&](Pages run, int protection) {
        if (run.count == 0) {
            return;
        }
        if (!(has_file ? copy_from_file : copy_from_mapping)(segment, run, purpose)) {
            // A fault is better than wrong bytes, here or in the parent.
            protection = PROT_NONE;
            complain(
                "pid %d cannot copy its shared heap, and will crash if it uses it; raise "
                "vm.max_map_count and the job's memory limit",
                ::getpid());
        }
        if (protection != kernel::read_write) {
            kernel::protect(segment.bytes_of(run), protection);
        }
    };
    const Bytes bytes = segment.bytes_of(pages);
    const bool has_map = for_each_area_below(address_of(bytes.end()), [&](const Area& area) {
        if (area.is_shared && area.inode == segment.file().inode()) {
            convert(segment.pages_under(area.range).shared_with(pages), area.protection);
        }
    });
    if (!has_map) {
        segment.for_each_shared(pages, [&](Pages run) { convert(run, kernel::read_write); });
    }
}

}  // namespace zipc::heap
