#pragma once

#include <sys/types.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

namespace zipc::test {

using Blob = std::vector<std::byte>;

// One end of a private socket between two processes. Its calls throw if the other end has gone.
class Wire {
public:
    explicit Wire(int socket) : socket_(socket) {}

    void send(const Blob& blob) const;
    [[nodiscard]] Blob receive() const;
    [[nodiscard]] bool has_input() const;

    // The receiver closes its copy.
    void send_file(int file) const;
    [[nodiscard]] int receive_file() const;

    template <typename T>
    void send_value(const T& value) const
    {
        static_assert(std::is_trivially_copyable_v<T>);
        const auto* bytes = reinterpret_cast<const std::byte*>(&value);
        send({bytes, bytes + sizeof(T)});
    }

    template <typename T>
    [[nodiscard]] T receive_value() const
    {
        const Blob blob = receive();
        T value{};
        std::copy_n(blob.begin(), std::min(blob.size(), sizeof(T)),
                    reinterpret_cast<std::byte*>(&value));
        return value;
    }

    void signal() const { send({}); }
    void wait() const { static_cast<void>(receive()); }
    void meet() const
    {
        signal();
        wait();
    }

    // Returns once the other process has ended.
    void wait_for_exit() const;

private:
    int socket_;
};

// How long a healthy run could take for one step: a minute, or TEST_PATIENCE seconds.
std::chrono::seconds patience();

// Tells the GPU bundle's runner that this is no hang, by adding to the file TEST_PROGRESS_FILE.
void report_progress();

// A job is a hub and any number of spokes, each a real process with a wire to the hub. The caller
// stays out of UCX, so that every job starts afresh and may change its own environment.
struct Job {
    std::function<void(const std::vector<Wire>&)> hub;
    std::function<void(const Wire&, std::size_t index)> spoke;
    std::size_t spokes = 0;
    std::chrono::seconds deadline = 2 * patience();

    // Wraps the body of every process, and says whether it passed.
    std::function<bool(const std::function<void()>&)> supervise = [](const auto& body) {
        body();
        return true;
    };

    // Says what went wrong, or nothing. A process may end itself with die().
    [[nodiscard]] std::string run() const;
};

// Ends this process as a crash would, with no clean-up.
[[noreturn]] void die();

// Returns once all of its threads have stopped.
void stop_process(pid_t pid);

// Calls `step` until it returns true. Throws if that takes longer than any healthy run would.
void spin_until(const std::function<bool()>& step);

}  // namespace zipc::test
