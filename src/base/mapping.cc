#include "base/mapping.h"

#include "base/ids.h"
#include "base/limits.h"

#include <fcntl.h>
#include <sys/shm.h>
#include <sys/stat.h>

namespace zipc {
namespace {

constexpr std::size_t huge_page = 2 * MiB;

std::byte* map_near(std::byte* wish, std::size_t size, Access access, int flags, int file,
                    std::size_t offset)
{
    auto* start =
        ::mmap(wish, size, static_cast<int>(access), flags, file, static_cast<off_t>(offset));
    return start != MAP_FAILED ? static_cast<std::byte*>(start) : nullptr;
}

// Tries to start a large shared mapping on a huge page. Otherwise a file's huge pages could not be
// mapped as such, and each aligned block of small ones would take two faults.
std::byte* map_aligned(std::size_t size, Access access, int flags, int file, std::size_t offset)
{
    std::byte* wish = nullptr;
    if (size >= huge_page && flags == MAP_SHARED && access == Access::read_write) {
        auto* room =
            ::mmap(nullptr, size + huge_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room != MAP_FAILED && ::munmap(room, size + huge_page) == 0) {
            wish = static_cast<std::byte*>(room) + (offset - raw(address_of(room))) % huge_page;
        }
    }
    return map_near(wish, size, access, flags, file, offset);
}

Result<Descriptor> seal_at_size(Descriptor file, std::size_t size)
{
    if (const Outcome fits = check_file_size(size, "shared memory"); !fits) {
        return fits.error();
    }
    if (::ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
        (has_strict_accounting() &&
         TEMP_FAILURE_RETRY(::fallocate(file.get(), 0, 0, static_cast<off_t>(size))) != 0) ||
        ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        return system_failure("create shared memory");
    }
    return file;
}

Outcome check_holds(const Descriptor& file, std::size_t size)
{
    const auto file_size = sealed_size(file);
    if (!file_size) {
        return file_size.error();
    }
    if (*file_size < size) {
        return failure(UCS_ERR_INVALID_PARAM, "a peer sent %zu bytes of shared memory, not %zu",
                       *file_size, size);
    }
    return Done{};
}

}  // namespace

void discard_shared_pages(Bytes bytes) noexcept
{
    const std::size_t page = page_size();
    const std::size_t skipped = (page - raw(address_of(bytes.data)) % page) % page;
    if (bytes.size >= skipped + page) {
        ::madvise(bytes.data + skipped, (bytes.size - skipped) / page * page, MADV_REMOVE);
    }
}

std::size_t page_size() noexcept
{
    return static_cast<std::size_t>(::getpagesize());
}

Result<Descriptor> make_shared_file(const char* label, std::size_t size)
{
    Descriptor file(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    return file.valid() ? seal_at_size(std::move(file), size)
                        : system_failure("create shared memory");
}

Result<Descriptor> make_huge_page_file(const char* label, std::size_t size)
{
    const Error too_small = failure(UCS_ERR_UNSUPPORTED, "it is less than half of a huge page");
    if (size < huge_page / 2) {
        return too_small;
    }
    Descriptor file(::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_HUGETLB));
    struct stat facts {};
    if (!file.valid() || ::fstat(file.get(), &facts) != 0) {
        return system_failure("create shared memory on huge pages");
    }
    const auto page = static_cast<std::size_t>(facts.st_blksize);
    return size < page / 2 ? too_small : seal_at_size(std::move(file), round_up(size, page));
}

Result<std::size_t> sealed_size(const Descriptor& file)
{
    struct stat info {};
    const int seals = ::fcntl(file.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(file.get(), &info) != 0) {
        return failure(UCS_ERR_INVALID_PARAM, "a peer sent a file that is not sealed memory");
    }
    return static_cast<std::size_t>(info.st_size);
}

Result<Mapping> Mapping::map(std::size_t size, Access access, int flags, int descriptor,
                             std::optional<Address> fixed)
{
    std::byte* start = fixed ? map_near(reinterpret_cast<std::byte*>(raw(*fixed)), size, access,
                                        flags | MAP_FIXED, descriptor, 0)
                             : map_aligned(size, access, flags, descriptor, 0);
    if (start == nullptr) {
        return system_failure("map memory");
    }
    // Only advice: it takes effect where the administrator has allowed huge pages.
    if (size >= huge_page && access == Access::read_write) {
        ::madvise(start, size, MADV_HUGEPAGE);
    }
    return Mapping({start, size});
}

Result<Mapping> Mapping::of_file(const Descriptor& file, std::size_t size, Access access,
                                 OnFork on_fork, std::optional<Address> fixed)
{
    if (const Outcome fits = check_holds(file, size); !fits) {
        return fits.error();
    }
    auto mapping = map(size, access, MAP_SHARED, file.get(), fixed);
    if (mapping && on_fork == OnFork::drop) {
        mapping->keep_from_children_and_dumps();
    }
    return mapping;
}

Result<Mapping> Mapping::of_sparse_file(const Descriptor& file, std::size_t offset,
                                        std::size_t size)
{
    if (const Outcome fits = check_holds(file, offset + size); !fits) {
        return fits.error();
    }
    std::byte* start = map_near(nullptr, size, Access::read_write, MAP_SHARED, file.get(), offset);
    if (start == nullptr) {
        return system_failure("map memory");
    }
    Mapping mapping({start, size});
    if (size >= huge_page) {
        ::madvise(start, size, MADV_NOHUGEPAGE);
    }
    mapping.keep_from_children_and_dumps();
    return mapping;
}

Result<Mapping> Mapping::of_private_memory(std::size_t size, std::optional<Address> fixed)
{
    return map(size, Access::read_write, MAP_PRIVATE | MAP_ANONYMOUS, -1, fixed);
}

void Mapping::keep_from_children_and_dumps() const noexcept
{
    ::madvise(data(), size(), MADV_DONTFORK);
    ::madvise(data(), size(), MADV_DONTDUMP);
}

Result<Mapping> Mapping::of_page_near(Address wish)
{
    auto* start = ::mmap(reinterpret_cast<std::byte*>(raw(wish)), page_size(),
                         static_cast<int>(Access::read_write), MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return system_failure("map memory");
    }
    Mapping page({static_cast<std::byte*>(start), page_size()});
    if (::madvise(start, page.size(), MADV_DONTFORK) != 0) {
        return system_failure("keep memory from children");
    }
    return page;
}

Result<Mapping> Mapping::of_unsealed_file(int file, std::size_t offset, std::size_t size)
{
    std::byte* start = map_aligned(size, Access::read_write, MAP_SHARED, file, offset);
    if (start == nullptr) {
        return system_failure("map a peer's shared file");
    }
    Mapping mapping({start, size});
    mapping.keep_from_children_and_dumps();
    return mapping;
}

Result<Mapping> Mapping::of_segment(int system_v_id)
{
    shmid_ds facts{};
    auto* start = ::shmctl(system_v_id, IPC_STAT, &facts) == 0 ? ::shmat(system_v_id, nullptr, 0)
                                                               : MAP_FAILED;
    if (start == MAP_FAILED) {
        return system_failure("attach a peer's System V segment");
    }
    Mapping mapping({static_cast<std::byte*>(start), round_up(facts.shm_segsz, page_size())});
    mapping.is_segment_ = true;
    mapping.keep_from_children_and_dumps();
    return mapping;
}

Mapping::~Mapping()
{
    if (bytes_.data != nullptr && is_segment_) {
        ::shmdt(bytes_.data);
    } else if (bytes_.data != nullptr) {
        ::munmap(bytes_.data, bytes_.size);
    }
}

Result<SharedMemory> SharedMemory::make(const char* label, std::size_t size, OnFork on_fork)
{
    auto file = make_shared_file(label, size);
    if (!file) {
        return file.error();
    }
    auto mapping = Mapping::of_file(*file, size, Access::read_write, on_fork);
    if (!mapping) {
        return mapping.error();
    }
    return SharedMemory{std::move(*file), std::move(*mapping)};
}

}  // namespace zipc
