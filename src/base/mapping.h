#pragma once

#include "base/bytes.h"
#include "base/descriptor.h"
#include "base/ids.h"
#include "base/result.h"

#include <sys/mman.h>

#include <optional>

namespace zipc {

std::size_t page_size() noexcept;

// A zero-filled memfd with its size sealed, so that no peer can shrink it under a mapping. It has
// no name in any directory, so it ends with its last user, however that one ends.
Result<Descriptor> make_shared_file(const char* label, std::size_t size);

// The same from the pool of huge pages, with its size rounded up to whole ones. It fails if that
// would more than double the size. Whether the pool has the pages shows only when it is mapped.
Result<Descriptor> make_huge_page_file(const char* label, std::size_t size);

// The size of a file that a peer sent. Unsealed files are refused: they could raise SIGBUS.
Result<std::size_t> sealed_size(const Descriptor& file);

// Frees the whole pages within a mapping of a shared file, in every process. They read as zeros.
void discard_shared_pages(Bytes bytes) noexcept;

enum class Access { read_only = PROT_READ, read_write = PROT_READ | PROT_WRITE };

// A child inherits the application's memory, but must not keep peers' memory alive. What a child
// drops is left out of core dumps too.
enum class OnFork { drop, keep };

// Owns a range of mapped memory.
class Mapping {
public:
    static constexpr std::size_t fault_size = 64 * KiB;  // What one fault on shared memory maps.

    // With `fixed`, each replaces whatever is mapped at that address.
    static Result<Mapping> of_file(const Descriptor& file, std::size_t size, Access access,
                                   OnFork on_fork = OnFork::drop,
                                   std::optional<Address> fixed = std::nullopt);
    static Result<Mapping> of_private_memory(std::size_t size,
                                             std::optional<Address> fixed = std::nullopt);

    // Part of a sparse file, which is to take memory page by page as it is used.
    static Result<Mapping> of_sparse_file(const Descriptor& file, std::size_t offset,
                                          std::size_t size);

    // A private page that no child inherits, at that address if it is free.
    static Result<Mapping> of_page_near(Address wish);

    // Memory that some application shares. Nothing seals its size, so touching it may raise SIGBUS.
    static Result<Mapping> of_unsealed_file(int file, std::size_t offset, std::size_t size);
    static Result<Mapping> of_segment(int system_v_id);

    Mapping() = default;
    Mapping(Mapping&& other) noexcept
        : bytes_(std::exchange(other.bytes_, {})), is_segment_(other.is_segment_)
    {
    }
    Mapping& operator=(Mapping&& other) noexcept
    {
        const Mapping previous(std::move(*this));
        bytes_ = std::exchange(other.bytes_, {});
        is_segment_ = other.is_segment_;
        return *this;
    }
    ~Mapping();

    [[nodiscard]] std::byte* data() const noexcept { return bytes_.data; }
    [[nodiscard]] std::size_t size() const noexcept { return bytes_.size; }

    // Views the start as a structure for which all zeros is the initial state.
    template <typename Layout>
    [[nodiscard]] Layout& as() const noexcept
    {
        static_assert(std::is_standard_layout_v<Layout>);
        return *reinterpret_cast<Layout*>(bytes_.data);
    }

private:
    explicit Mapping(Bytes bytes) noexcept : bytes_(bytes) {}
    static Result<Mapping> map(std::size_t size, Access access, int flags, int descriptor,
                               std::optional<Address> fixed);
    void keep_from_children_and_dumps() const noexcept;

    Bytes bytes_;
    bool is_segment_ = false;
};

// A new shared file and this process's own mapping of it.
struct SharedMemory {
    static Result<SharedMemory> make(const char* label, std::size_t size,
                                     OnFork on_fork = OnFork::drop);

    Descriptor file;
    Mapping mapping;
};

}  // namespace zipc
