#include "support/user_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <system_error>

namespace zipc::test {
namespace {

void require_call(bool succeeded, const char* call)
{
    if (!succeeded) {
        throw std::system_error(errno, std::generic_category(), call);
    }
}

}  // namespace

void UserMemory::remove_files_of(pid_t pid)
{
    for (const MemorySource source :
         {MemorySource::named_shm, MemorySource::unlinked_shm, MemorySource::tmpfs_file}) {
        const std::string start = label(source) + ' ' + std::to_string(pid) + '.';
        for (const auto& file : std::filesystem::directory_iterator("/dev/shm")) {
            if (file.path().filename().string().rfind(start, 0) == 0) {
                std::filesystem::remove(file);
            }
        }
    }
}

UserMemory::UserMemory(MemorySource source, std::size_t size, std::byte* fixed) : source_(source)
{
    constexpr std::size_t huge_page = 2 * MiB;
    constexpr int fresh = O_RDWR | O_CREAT | O_EXCL;
    static std::atomic<unsigned> made{0};
    const std::string name =
        '/' + label(source) + ' ' + std::to_string(::getpid()) + '.' + std::to_string(++made);
    std::size_t offset = 0;
    int flags = MAP_SHARED;
    switch (source) {
    case MemorySource::system_v: {
        const int segment = ::shmget(IPC_PRIVATE, size, 0600);
        void* start = ::shmat(segment, fixed, SHM_REMAP * static_cast<int>(fixed != nullptr));
        ::shmctl(segment, IPC_RMID, nullptr);
        require_call(start != MAP_FAILED, "shmat");
        bytes_ = {static_cast<std::byte*>(start), size};
        return;
    }
    case MemorySource::named_shm:
        path_ = "/dev/shm" + name;
        file_ = ::shm_open(name.c_str(), fresh, 0600);
        break;
    case MemorySource::unlinked_shm:
        file_ = ::shm_open(name.c_str(), fresh, 0600);
        require_call(file_ >= 0, "shm_open");
        ::shm_unlink(name.c_str());
        break;
    case MemorySource::tmpfs_file:
        path_ = "/dev/shm" + name;
        file_ = ::open(path_.c_str(), fresh, 0600);
        offset = 192 * KiB;
        break;
    case MemorySource::hugetlbfs:
        file_ = ::memfd_create(name.c_str(), MFD_HUGETLB);
        size = round_up(size, huge_page);
        break;
    case MemorySource::anonymous:
        flags = MAP_PRIVATE | MAP_ANONYMOUS;
        break;
    case MemorySource::private_file:
        flags = MAP_PRIVATE;
        [[fallthrough]];
    case MemorySource::memfd:
        file_ = ::memfd_create(name.c_str(), MFD_CLOEXEC);
    }
    require_call(source == MemorySource::anonymous || file_ >= 0, "open");
    require_call(source == MemorySource::anonymous || ::ftruncate(file_, offset + size) == 0,
                 "ftruncate");
    void* start = ::mmap(fixed, size, PROT_READ | PROT_WRITE,
                         flags | (fixed == nullptr ? 0 : MAP_FIXED), file_, offset);
    require_call(start != MAP_FAILED, "mmap");
    bytes_ = {static_cast<std::byte*>(start), size};
    if (source == MemorySource::named_shm) {
        ::close(file_);
        file_ = -1;
    }
}

UserMemory::~UserMemory()
{
    if (bytes_.data != nullptr) {
        source_ == MemorySource::system_v ? ::shmdt(bytes_.data)
                                          : ::munmap(bytes_.data, bytes_.size);
    }
    if (file_ >= 0) {
        ::close(file_);
    }
    if (!path_.empty()) {
        ::unlink(path_.c_str());
    }
}

void UserMemory::move_onto(std::byte* target)
{
    require_call(::syscall(SYS_mremap, bytes_.data, bytes_.size, bytes_.size,
                           MREMAP_MAYMOVE | MREMAP_FIXED, target) != -1,
                 "mremap");
    abandon();
}

bool UserMemory::has_huge_pages()
{
    try {
        const UserMemory probe(MemorySource::hugetlbfs, 1);
        return true;
    } catch (const std::system_error&) {
        return false;
    }
}

std::string UserMemory::label(MemorySource source)
{
    return source == MemorySource::system_v ? "/SYSV" : "users-own-pool";
}

}  // namespace zipc::test
