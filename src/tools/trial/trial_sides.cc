// The two processes of a trial.

#include "base/clock.h"
#include "tools/trial/gpu.h"
#include "tools/trial/trial.h"
#include "tools/trial/ucp_peer.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <iostream>
#include <system_error>

namespace zipc::tool {
namespace {

enum class Role : unsigned { owner, initiator };

// Shared memory, so that the owner can wait in progress with no system call.
struct MeetingPlace {
    struct Note {
        std::size_t length;
        std::array<std::byte, 256 * KiB> bytes;
    };

    DistanceProbe probe;
    std::atomic<std::uint64_t> arrivals;
    std::array<Note, 2> notes;
    std::array<Address, 2> windows;
};

std::byte* map_memory(std::size_t size, int flags, int file = -1)
{
    auto* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, file, 0);
    if (start == MAP_FAILED) {
        throw std::system_error(errno, std::generic_category(), "cannot map memory");
    }
    return static_cast<std::byte*>(start);
}

std::byte* map_shared_file(std::size_t size)
{
    const int file = ::memfd_create("zipc-trial", MFD_CLOEXEC);
    if (file < 0 || ::ftruncate(file, static_cast<off_t>(size)) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot create shared memory");
    }
    return map_memory(size, MAP_SHARED, file);
}

Blob pattern(std::size_t size, std::uint64_t seed)
{
    Blob bytes(round_up(size, sizeof(seed)));
    for (std::size_t at = 0; at < size; at += sizeof(seed)) {
        const std::uint64_t word = mix(mix(seed, 0), at);
        std::memcpy(&bytes[at], &word, sizeof(word));
    }
    bytes.resize(size);
    return bytes;
}

// The owner gets the first core, and the initiator all others.
void take_cores(Role role)
{
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof(allowed), &allowed) != 0 || CPU_COUNT(&allowed) < 2) {
        return;
    }
    int first = 0;
    while (!CPU_ISSET(first, &allowed)) {
        ++first;
    }
    CPU_CLR(first, &allowed);
    if (role == Role::owner) {
        CPU_ZERO(&allowed);
        CPU_SET(first, &allowed);
    }
    ::sched_setaffinity(0, sizeof(allowed), &allowed);
}

// Doubles the number of repeats until they take long enough to time.
template <typename Body>
double seconds_for_one(double least_seconds, const Body& body)
{
    for (std::size_t repeats = 1;; repeats *= 2) {
        const auto start = Clock::now();
        for (std::size_t repeat = 0; repeat < repeats; ++repeat) {
            body();
        }
        const std::chrono::duration<double> taken = Clock::now() - start;
        if (repeats > 1 && taken.count() >= least_seconds) {
            return taken.count() / static_cast<double>(repeats);
        }
    }
}

class Side {
public:
    Side(const Trial& trial, MeetingPlace& place, Role role)
        : trial_(trial),
          place_(place),
          role_(role),
          gpu_(trial.memory == Memory::gpu ? std::make_optional<Gpu>() : std::nullopt),
          ucp_(trial.libucp, UCP_FEATURE_TAG | UCP_FEATURE_RMA | (gpu_ ? 0 : UCP_FEATURE_AMO64)),
          window_(ucp_.expose(make_memory(trial.sizes.back())))
    {
    }

    void play()
    {
        place_.windows.at(raw(role_)) = address_of(window_.data);
        ucp_.connect(swap(ucp_.address()));
        const Blob key = swap(ucp_.key());
        ucp_.unpack(key, place_.windows.at(1 - raw(role_)));
        const Blob greeting = pattern(KiB, 0);
        ucp_.send(greeting);
        require(ucp_.receive(greeting.size()) == greeting);
        for (const Operation operation : trial_.operations) {
            for (const std::size_t size : trial_.sizes) {
                operation == Operation::add ? count_up() : move(operation, size);
            }
        }
        ucp_.flush();
        meet();
        ucp_.disconnect();
        meet();
        ucp_.close();
    }

private:
    // It lasts as long as the process.
    [[nodiscard]] Bytes make_memory(std::size_t size) const
    {
        switch (trial_.memory) {
        case Memory::allocated:
            return {nullptr, size};
        case Memory::shared:
            return {map_shared_file(size), size};
        case Memory::gpu:
            return gpu_->allocate(size);
        default:
            return {map_memory(size, MAP_PRIVATE | MAP_ANONYMOUS), size};
        }
    }

    void copy(std::byte* to, ConstBytes from) const
    {
        gpu_ ? gpu_->copy(to, from) : static_cast<void>(std::memcpy(to, from.data, from.size));
    }

    static void require(bool is_right)
    {
        if (!is_right) {
            throw std::runtime_error(
                "wrong bytes arrived; report this, with the versions of UCX and zipc");
        }
    }

    void meet()
    {
        const std::uint64_t both = 2 * ++meetings_;
        for (++place_.arrivals; place_.arrivals < both;) {
            ucp_.progress();
        }
    }

    Blob swap(const Blob& own)
    {
        MeetingPlace::Note& note = place_.notes.at(raw(role_));
        note.length = std::min(own.size(), note.bytes.size());
        std::copy_n(own.begin(), note.length, note.bytes.begin());
        meet();
        const MeetingPlace::Note& reply = place_.notes.at(1 - raw(role_));
        Blob other(reply.bytes.begin(), reply.bytes.begin() + reply.length);
        meet();
        return other;
    }

    void move(Operation operation, std::size_t size)
    {
        const Blob due = pattern(size, meetings_);
        const bool is_source = (role_ == Role::owner) == (operation == Operation::get);
        if (is_source) {
            copy(window_.data, {due.data(), size});
        }
        meet();
        const CoreDistance before = distance();
        const Timing timing =
            role_ == Role::initiator ? time(operation, window_.slice(0, size)) : Timing{};
        meet();
        const std::optional<CoreDistance> steady = if_steady(before, distance());
        if (role_ == Role::initiator) {
            std::cout << finding_tag << raw(operation) << ' ' << size << ' '
                      << timing.latency_seconds << ' ' << timing.bytes_per_second << ' '
                      << (steady ? static_cast<int>(*steady) : -1) << std::endl;
        }
        Blob found(size);
        copy(found.data(), {window_.data, size});
        require(found == due);
    }

    CoreDistance distance()
    {
        using Side = DistanceProbe::Side;
        return place_.probe.measure(role_ == Role::initiator ? Side::first : Side::second);
    }

    Timing time(Operation operation, Bytes local)
    {
        const auto seconds_for = [&](std::size_t in_flight) {
            return seconds_for_one(trial_.seconds, [&] {
                for (std::size_t posted = 0; posted < in_flight; ++posted) {
                    operation == Operation::get ? ucp_.get(local) : ucp_.put(local);
                }
                ucp_.flush();
            });
        };
        const double latency = seconds_for(1);
        const std::size_t many = std::clamp<std::size_t>(16 * MiB / local.size, 1, 64);
        const double rate = static_cast<double>(many * local.size) / seconds_for(many);
        return {operation, local.size, latency, rate, std::nullopt};
    }

    void count_up()
    {
        meet();
        if (role_ == Role::initiator) {
            const std::uint64_t before = ucp_.fetch_and_add(3);
            require(ucp_.fetch_and_add(1) == before + 3);
        }
        meet();
    }

    const Trial& trial_;
    MeetingPlace& place_;
    const Role role_;
    const std::optional<Gpu> gpu_;
    UcpPeer ucp_;
    const Bytes window_;
    std::uint64_t meetings_ = 0;
};

[[noreturn]] void be(Role role, const Trial& trial, MeetingPlace& place) noexcept
{
    int code = 0;
    try {
        take_cores(role);
        Side(trial, place, role).play();
    } catch (const std::exception& error) {
        std::fflush(nullptr);
        std::cerr << std::string("zipc: ") + error.what() + '\n';
        code = 1;
    }
    std::fflush(nullptr);
    ::_exit(code);
}

}  // namespace

// They are siblings, as ranks are: Yama lets a parent into its child.
bool conduct_trial(const Trial& trial)
{
    auto& place = *reinterpret_cast<MeetingPlace*>(
        map_memory(sizeof(MeetingPlace), MAP_SHARED | MAP_ANONYMOUS));
    for (const Role role : {Role::owner, Role::initiator}) {
        if (fork_dependant() == 0) {
            be(role, trial, place);
        }
    }
    int status = 0;
    while (status == 0 && ::wait(&status) > 0) {
    }
    if (WIFSIGNALED(status)) {
        std::cerr << "zipc: a process was killed: " << ::strsignal(WTERMSIG(status)) << '\n';
    }
    return status == 0;
}

}  // namespace zipc::tool
