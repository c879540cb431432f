#include "loader/relink.h"

#include "base/bytes.h"
#include "base/job.h"

#include <elf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <utility>

namespace zipc::loader {
namespace {

int write_at(int file, std::size_t offset, const void* data, std::size_t size) noexcept
{
    if (!job::may_write(offset + size)) {
        return EFBIG;
    }
    const ssize_t written = ::pwrite(file, data, size, static_cast<off_t>(offset));
    return written == static_cast<ssize_t>(size) ? 0 : written < 0 ? errno : ENOSPC;
}

// A private, writable mapping of the module's file. The new names do not fit in its string table,
// so a longer table goes in a segment of its own, whose header replaces that of the build id.
class Image {
public:
    explicit Image(Bytes file) noexcept : file_(file) {}

    int write_relinked(const UcxNames& names, int copy) noexcept
    {
        if (!read_headers()) {
            return ENOEXEC;
        }
        const std::size_t table_offset = round_up(file_end_, alignment_);
        std::size_t table_size = strings_size_->d_un.d_val;
        int code = write_at(copy, table_offset, strings_, table_size);
        for (const auto& [usual, renamed] : {std::pair{"libuct.so.0", names.libuct},
                                             {"libucs.so.0", names.libucs},
                                             {"libucm.so.0", names.libucm}}) {
            const std::size_t size = std::strlen(renamed) + 1;
            code = code != 0 ? code : write_at(copy, table_offset + table_size, renamed, size);
            redirect(usual, table_size);
            table_size += size;
        }
        const Elf64_Addr address = round_up(memory_end_, alignment_);
        strings_address_->d_un.d_ptr = address;
        strings_size_->d_un.d_val = table_size;
        // The dynamic linker wants the loaded segments in the order of their addresses.
        *std::copy(note_ + 1, segments_.end(), note_) = {
            PT_LOAD, PF_R, table_offset, address, address, table_size, table_size, alignment_};
        // Sections, such as those for debuggers, are left out.
        header().e_shoff = header().e_shnum = header().e_shstrndx = 0;
        return code != 0 ? code : write_at(copy, 0, file_.data, file_end_);
    }

private:
    [[nodiscard]] Elf64_Ehdr& header() const noexcept { return *at<Elf64_Ehdr>(0); }

    template <typename T>
    [[nodiscard]] T* at(std::size_t offset) const noexcept
    {
        return reinterpret_cast<T*>(file_.data + offset);
    }

    bool read_headers() noexcept
    {
        if (file_.size < sizeof(Elf64_Ehdr) || std::memcmp(file_.data, ELFMAG, SELFMAG) != 0 ||
            header().e_phoff + header().e_phnum * sizeof(Elf64_Phdr) > file_.size) {
            return false;
        }
        segments_ = {at<Elf64_Phdr>(header().e_phoff), header().e_phnum};
        for (Elf64_Phdr& segment : segments_) {
            if (segment.p_type == PT_LOAD) {
                file_end_ = std::max(file_end_, segment.p_offset + segment.p_filesz);
                memory_end_ = std::max(memory_end_, segment.p_vaddr + segment.p_memsz);
                alignment_ = std::max(alignment_, segment.p_align);
            } else if (segment.p_type == PT_NOTE) {
                note_ = &segment;
            } else if (segment.p_type == PT_DYNAMIC) {
                dynamic_ = {at<Elf64_Dyn>(segment.p_offset), segment.p_filesz / sizeof(Elf64_Dyn)};
            }
        }
        return file_end_ <= file_.size && note_ != nullptr && find_strings();
    }

    bool find_strings() noexcept
    {
        for (Elf64_Dyn& entry : dynamic_) {
            strings_address_ = entry.d_tag == DT_STRTAB ? &entry : strings_address_;
            strings_size_ = entry.d_tag == DT_STRSZ ? &entry : strings_size_;
        }
        if (strings_address_ == nullptr || strings_size_ == nullptr) {
            return false;
        }
        for (const Elf64_Phdr& segment : segments_) {
            const Elf64_Addr offset = strings_address_->d_un.d_ptr - segment.p_vaddr;
            if (segment.p_type == PT_LOAD && offset < segment.p_filesz) {
                strings_ = at<char>(segment.p_offset + offset);
            }
        }
        return strings_ != nullptr;
    }

    void redirect(const char* library, std::size_t new_name) noexcept
    {
        for (Elf64_Dyn& entry : dynamic_) {
            if (entry.d_tag == DT_NEEDED && entry.d_un.d_val < strings_size_->d_un.d_val &&
                std::strcmp(strings_ + entry.d_un.d_val, library) == 0) {
                entry.d_un.d_val = new_name;
            }
        }
    }

    const Bytes file_;
    Span<Elf64_Phdr> segments_{};
    Span<Elf64_Dyn> dynamic_{};
    Elf64_Phdr* note_ = nullptr;
    Elf64_Dyn* strings_address_ = nullptr;
    Elf64_Dyn* strings_size_ = nullptr;
    const char* strings_ = nullptr;
    std::size_t file_end_ = 0;
    std::size_t memory_end_ = 0;
    std::size_t alignment_ = 1;
};

}  // namespace

int write_relinked(const char* module, const UcxNames& names, int copy) noexcept
{
    const int file = ::open(module, O_RDONLY | O_CLOEXEC);
    struct stat facts {};
    if (file < 0 || ::fstat(file, &facts) != 0) {
        return errno;
    }
    const auto size = static_cast<std::size_t>(facts.st_size);
    auto* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    int code = errno;
    ::close(file);
    if (data != MAP_FAILED) {
        code = Image({static_cast<std::byte*>(data), size}).write_relinked(names, copy);
        ::munmap(data, size);
    }
    return code;
}

}  // namespace zipc::loader
