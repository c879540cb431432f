#pragma once

// The GPUs' memory, which all of a user's processes share. The caller holds the driver's mutex.

#include "base/bytes.h"

#include <cstdint>
#include <memory>

namespace zipc::fake_cuda {

constexpr std::size_t granule = 2 * MiB;

enum class Gpu : unsigned {};                      // The same in every process, unlike a CUdevice.
enum class MemoryId : std::uint64_t { none = 0 };  // Never reused.
enum class MachineId : std::uint64_t {};
enum class Process : std::uint64_t {};
enum class Purpose { plain, managed, virtual_memory, pool, pool_allocation };

struct Description {
    Purpose purpose{};
    Gpu gpu{};
    std::size_t size = 0;
    unsigned handle_types = 0;
    MemoryId pool = MemoryId::none;
    bool on_host = false;  // Virtual memory in a NUMA node of the host, which every GPU reaches.
};

struct Record;

// One hold on a piece of physical memory. The piece lasts while any living process has a hold on
// it, or an exported descriptor is open anywhere.
class Memory {
public:
    enum class Role { creator, importer };

    // Null if that would take the GPU above `limit` bytes.
    static std::shared_ptr<Memory> create(const Description& description, std::size_t limit);
    // Null if it has gone, serves another purpose or is on another machine.
    static std::shared_ptr<Memory> import(MemoryId id, Purpose purpose);

    Memory(Record& record, Role role);
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;
    ~Memory();

    [[nodiscard]] MemoryId id() const;
    [[nodiscard]] const Description& description() const;
    [[nodiscard]] std::byte* bytes() const;
    [[nodiscard]] Process creator() const;
    [[nodiscard]] bool imported() const { return role_ == Role::importer; }
    [[nodiscard]] bool abandoned() const;  // Its creator has let go, or died.
    [[nodiscard]] bool has_other_holds() const;

    // A pool allocation is usable only once its stream has reached it.
    [[nodiscard]] bool usable() const;
    void make_usable();

    // Negative if the process is out of descriptors.
    [[nodiscard]] int export_descriptor() const;

private:
    Record& record_;
    Role role_;
};

// Says why on stderr if it fails.
[[nodiscard]] bool join_machine(MachineId machine);
// A child must not keep its parent's memory alive.
void leave_machine_after_fork();

[[nodiscard]] Process this_process();
[[nodiscard]] MemoryId exported_by(int descriptor);
[[nodiscard]] std::size_t bytes_in_use(Gpu gpu);

}  // namespace zipc::fake_cuda
