// All device memory lies in one sparse System V segment. It is marked for removal at once, so it
// goes with its last process, and it needs neither descriptors nor rights over a peer. A state file
// holds the segment's id. Locks on that file's bytes, which the kernel drops when their holder
// dies, guard the records and tell which processes and exported descriptors still exist.

#include "fake_cuda/machine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bitset>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

namespace zipc::fake_cuda {

constexpr std::size_t max_processes = 1024;
using Slots = std::bitset<max_processes>;

// Describes the memory that starts at one granule. The id is set last and cleared last, so a
// process may be killed at any point.
struct Record {
    std::atomic<MemoryId> id;
    MachineId machine;
    Description description;
    Process creator;
    std::size_t creator_slot;
    Slots holders;
    std::atomic<bool> abandoned;
    std::atomic<bool> usable;
};

namespace {

constexpr std::size_t granules = 128 * KiB;

// A MemoryId is a serial number times `granules`, plus the index of its record.
struct Header {
    std::uint64_t last_serial;
    std::size_t granules_ever_used;
    std::size_t first_free;  // No granule before it is free.
    std::size_t charged;     // No less than what all GPUs of all machines hold together.
    Slots taken;
    std::array<Record, granules> records;
};

constexpr std::size_t header_size = round_up(sizeof(Header), granule);
constexpr std::size_t segment_size = header_size + granules * granule;

// The state file's locked bytes: one per slot, one for the records, then one per MemoryId.
constexpr off_t records_byte = max_processes;

struct Membership {
    std::string path;
    int file = -1;
    Header* header = nullptr;
    MachineId machine{};
    Process process{};
    std::size_t slot = 0;
    std::map<const Record*, unsigned> holds;
};

// Never destroyed, since calls may come from any destructor.
Membership& self()
{
    static auto* const membership = new Membership;
    return *membership;
}

bool set_lock(int file, int command, short type, off_t byte)
{
    struct flock lock = {type, SEEK_SET, byte, 1, 0};
    return TEMP_FAILURE_RETRY(::fcntl(file, command, &lock)) == 0;
}

bool locked_by_another(off_t byte)
{
    struct flock lock = {F_WRLCK, SEEK_SET, byte, 1, 0};
    return ::fcntl(self().file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

class RecordsLock {
public:
    RecordsLock() { set_lock(self().file, F_OFD_SETLKW, F_WRLCK, records_byte); }
    RecordsLock(const RecordsLock&) = delete;
    RecordsLock& operator=(const RecordsLock&) = delete;
    ~RecordsLock() { set_lock(self().file, F_OFD_SETLK, F_UNLCK, records_byte); }
};

// Bypasses libc, where UCX's hooks would take this for the application's doing.
void advise(void* start, std::size_t size, int advice)
{
    ::syscall(SYS_madvise, start, size, advice);
}

std::size_t index_of(const Record& record)
{
    return &record - self().header->records.data();
}

std::size_t granules_of(const Description& description)
{
    return divide_up(description.size, granule);
}

std::byte* bytes_of(const Record& record)
{
    return reinterpret_cast<std::byte*>(self().header) + header_size + index_of(record) * granule;
}

std::size_t charge_for(const Description& description)
{
    const bool is_free = description.purpose == Purpose::managed ||
                         description.purpose == Purpose::pool || description.on_host;
    return is_free ? 0 : description.size;
}

template <typename Visit>
void for_each_record(Visit visit, std::size_t first = 0)
{
    Header& header = *self().header;
    for (std::size_t index = first; index < header.granules_ever_used;) {
        Record& record = header.records[index];
        if (record.id == MemoryId::none) {
            ++index;
        } else {
            index += granules_of(record.description);
            visit(record);
        }
    }
}

void free_if_unused(Record& record)
{
    if (record.holders.none() && !locked_by_another(static_cast<off_t>(record.id.load()))) {
        advise(bytes_of(record), granules_of(record.description) * granule, MADV_REMOVE);
        Header& header = *self().header;
        header.first_free = std::min(header.first_free, index_of(record));
        record.id = MemoryId::none;
        header.charged -= charge_for(record.description);
    }
}

// Drops the holds of processes that have died, and the memory that this leaves unused.
void reap()
{
    Slots& taken = self().header->taken;
    Slots living = taken;
    for (std::size_t slot = 0; slot < max_processes; ++slot) {
        if (taken[slot] && slot != self().slot && !locked_by_another(static_cast<off_t>(slot))) {
            living.reset(slot);
        }
    }
    if (living == taken) {
        return;
    }
    for_each_record([&](Record& record) {
        record.holders &= living;
        if (!living[record.creator_slot]) {
            record.abandoned = true;
        }
        free_if_unused(record);
    });
    taken = living;
}

// Nothing announces that a descriptor was closed, so this is where its memory is found to be free.
std::size_t sum_charges(Gpu gpu)
{
    std::size_t total = 0;
    for_each_record([&](Record& record) {
        free_if_unused(record);
        if (record.id != MemoryId::none && record.machine == self().machine &&
            record.description.gpu == gpu) {
            total += charge_for(record.description);
        }
    });
    return total;
}

Header* attach(int segment)
{
    shmid_ds status{};
    if (::shmctl(segment, IPC_STAT, &status) != 0 || status.shm_segsz != segment_size) {
        return nullptr;
    }
    void* start = ::shmat(segment, nullptr, 0);
    if (start == MAP_FAILED) {
        return nullptr;
    }
    advise(start, segment_size, MADV_DONTFORK);
    advise(start, segment_size, MADV_DONTDUMP);
    return static_cast<Header*>(start);
}

Header* attach_or_create()
{
    int segment = -1;
    if (::pread(self().file, &segment, sizeof(segment), 0) == sizeof(segment)) {
        if (Header* header = attach(segment)) {
            return header;
        }
    }
    segment = ::shmget(IPC_PRIVATE, segment_size, SHM_NORESERVE | S_IRUSR | S_IWUSR);
    if (segment < 0) {
        return nullptr;
    }
    Header* header = attach(segment);
    ::shmctl(segment, IPC_RMID, nullptr);
    // A random start keeps handles from an earlier segment from naming memory in this one.
    std::uint16_t start = 0;
    if (header == nullptr || ::getrandom(&start, sizeof(start), 0) < 0) {
        return nullptr;
    }
    header->last_serial = std::uint64_t{start} * KiB;
    return ::pwrite(self().file, &segment, sizeof(segment), 0) < 0 ? nullptr : header;
}

bool take_slot()
{
    self().slot = max_processes;
    reap();
    Header& header = *self().header;
    for (std::size_t slot = 0; slot < max_processes; ++slot) {
        if (!header.taken[slot] &&
            set_lock(self().file, F_OFD_SETLK, F_WRLCK, static_cast<off_t>(slot))) {
            header.taken.set(slot);
            self().slot = slot;
            self().process = Process{++header.last_serial};
            return true;
        }
    }
    errno = EUSERS;
    return false;
}

}  // namespace

bool join_machine(MachineId machine)
{
    const char* chosen = std::getenv("FAKE_CUDA_STATE");
    self().path = chosen != nullptr ? chosen : "/tmp/zipc-fake-cuda." + std::to_string(::getuid());
    self().machine = machine;
    self().file =
        ::open(self().path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (self().file >= 0) {
        const RecordsLock lock;
        self().header = attach_or_create();
        if (self().header != nullptr && take_slot()) {
            return true;
        }
    }
    std::fprintf(stderr, "fake CUDA: cannot share memory through %s: %s\n", self().path.c_str(),
                 std::strerror(errno));
    return false;
}

void leave_machine_after_fork()
{
    ::close(self().file);
    self().file = -1;
}

Process this_process()
{
    return self().process;
}

std::size_t bytes_in_use(Gpu gpu)
{
    const RecordsLock lock;
    reap();
    return sum_charges(gpu);
}

std::shared_ptr<Memory> Memory::create(const Description& description, std::size_t limit)
{
    const RecordsLock lock;
    reap();
    Header& header = *self().header;
    const std::size_t charge = charge_for(description);
    if (charge > limit ||
        (header.charged > limit - charge && sum_charges(description.gpu) > limit - charge)) {
        return nullptr;
    }
    const std::size_t needed = granules_of(description);
    std::size_t first = header.first_free;
    bool skipped_a_gap = false;
    for_each_record(
        [&](const Record& record) {
            if (index_of(record) < first + needed) {
                skipped_a_gap = skipped_a_gap || index_of(record) > first;
                first = index_of(record) + granules_of(record.description);
            }
        },
        first);
    if (first + needed > granules) {
        return nullptr;
    }
    header.first_free = skipped_a_gap ? header.first_free : first;
    header.charged += charge;
    header.granules_ever_used = std::max(header.granules_ever_used, first + needed);
    Record& record = header.records[first];
    record.machine = self().machine;
    record.description = description;
    record.creator = self().process;
    record.creator_slot = self().slot;
    record.holders.reset();
    record.abandoned = false;
    record.usable = description.purpose != Purpose::pool_allocation;
    record.id = MemoryId{++header.last_serial * granules + first};
    return std::make_shared<Memory>(record, Role::creator);
}

std::shared_ptr<Memory> Memory::import(MemoryId id, Purpose purpose)
{
    const RecordsLock lock;
    reap();
    Record& record = self().header->records[static_cast<std::size_t>(id) % granules];
    if (id == MemoryId::none || record.id != id || record.machine != self().machine ||
        record.description.purpose != purpose) {
        return nullptr;
    }
    free_if_unused(record);
    return record.id == id ? std::make_shared<Memory>(record, Role::importer) : nullptr;
}

Memory::Memory(Record& record, Role role) : record_(record), role_(role)
{
    ++self().holds[&record_];
    record_.holders.set(self().slot);
}

Memory::~Memory()
{
    const RecordsLock lock;
    if (role_ == Role::creator) {
        record_.abandoned = true;
    }
    if (--self().holds[&record_] == 0) {
        self().holds.erase(&record_);
        record_.holders.reset(self().slot);
        free_if_unused(record_);
    }
}

MemoryId Memory::id() const
{
    return record_.id;
}

const Description& Memory::description() const
{
    return record_.description;
}

std::byte* Memory::bytes() const
{
    return bytes_of(record_);
}

Process Memory::creator() const
{
    return record_.creator;
}

bool Memory::abandoned() const
{
    return record_.abandoned;
}

bool Memory::has_other_holds() const
{
    const RecordsLock lock;
    reap();
    return record_.holders.count() > 1 || self().holds[&record_] > 1;
}

bool Memory::usable() const
{
    return record_.usable;
}

void Memory::make_usable()
{
    record_.usable = true;
}

// The descriptor's position names the memory and its lock keeps it; both follow it to any process.
// As with a real driver, fstat cannot tell two exports apart.
int Memory::export_descriptor() const
{
    const auto byte = static_cast<off_t>(id());
    const int file = ::open(self().path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        ::lseek(file, byte, SEEK_SET);
        set_lock(file, F_OFD_SETLK, F_RDLCK, byte);
    }
    return file;
}

MemoryId exported_by(int descriptor)
{
    struct stat theirs = {};
    struct stat ours = {};
    if (::fstat(descriptor, &theirs) != 0 || ::fstat(self().file, &ours) != 0 ||
        theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino) {
        return MemoryId::none;
    }
    return static_cast<MemoryId>(::lseek(descriptor, 0, SEEK_CUR));
}

}  // namespace zipc::fake_cuda
