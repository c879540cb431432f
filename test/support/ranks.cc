#include "support/ranks.h"

#include "support/observe.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <stdexcept>
#include <thread>

namespace zipc::test {
namespace {

using Clock = std::chrono::steady_clock;

// One byte and one descriptor.
struct FilePacket {
    FilePacket()
    {
        header.msg_iov = &payload;
        header.msg_iovlen = 1;
        header.msg_control = space.data();
        header.msg_controllen = space.size();
        control().cmsg_len = CMSG_LEN(sizeof(int));
        control().cmsg_level = SOL_SOCKET;
        control().cmsg_type = SCM_RIGHTS;
    }

    cmsghdr& control() { return *reinterpret_cast<cmsghdr*>(space.data()); }

    char byte = 0;
    iovec payload{&byte, 1};
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> space{};
    msghdr header{};
};

pid_t start_process(const Job& job, const std::vector<int>& not_its_sockets,
                    const std::function<void()>& body)
{
    std::fflush(nullptr);
    const pid_t pid = ::fork();
    if (pid < 0) {
        throw std::runtime_error("cannot fork");
    }
    if (pid > 0) {
        return pid;
    }
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::prctl(PR_SET_PTRACER, ::getppid());  // Under Yama, siblings may take the kernel path.
    for (const int socket : not_its_sockets) {
        ::close(socket);
    }
    bool passed = false;
    try {
        passed = job.supervise(body);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "pid %d: %s\n", ::getpid(), error.what());
    }
    std::exit(passed ? EXIT_SUCCESS : EXIT_FAILURE);
}

std::string wait_for(pid_t pid, Clock::time_point deadline)
{
    int status = 0;
    while (::waitpid(pid, &status, WNOHANG) == 0) {
        if (Clock::now() > deadline) {
            ::kill(pid, SIGKILL);
            ::waitpid(pid, &status, 0);
            return "pid " + std::to_string(pid) + " hung. ";
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) {
        return "";
    }
    return "pid " + std::to_string(pid) + " ended with wait status " + std::to_string(status) +
           ". ";
}

}  // namespace

void Wire::send(const Blob& blob) const
{
    Blob packet = blob;
    packet.emplace_back();  // An empty packet would read as the end.
    if (::send(socket_, packet.data(), packet.size(), MSG_NOSIGNAL) < 0) {
        throw std::runtime_error("the other process has ended early");
    }
}

Blob Wire::receive() const
{
    Blob packet(std::size_t{1} << 16U);
    ssize_t size = 0;
    // A process that ends with packets unread causes one reset, which comes before its last words.
    do {
        size = ::recv(socket_, packet.data(), packet.size(), 0);
    } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size <= 0) {
        throw std::runtime_error("the other process has ended early");
    }
    return {packet.begin(), packet.begin() + size - 1};
}

void Wire::send_file(int file) const
{
    FilePacket packet;
    std::memcpy(CMSG_DATA(&packet.control()), &file, sizeof(file));
    if (::sendmsg(socket_, &packet.header, MSG_NOSIGNAL) < 0) {
        throw std::runtime_error("the other process has ended early");
    }
}

int Wire::receive_file() const
{
    FilePacket packet;
    if (::recvmsg(socket_, &packet.header, 0) <= 0 || packet.header.msg_controllen == 0) {
        throw std::runtime_error("the other process has sent no file");
    }
    int file = -1;
    std::memcpy(&file, CMSG_DATA(&packet.control()), sizeof(file));
    return file;
}

bool Wire::has_input() const
{
    pollfd watched{socket_, POLLIN, 0};
    return ::poll(&watched, 1, 0) > 0;
}

void Wire::wait_for_exit() const
{
    pollfd watched{socket_, POLLRDHUP, 0};
    TEMP_FAILURE_RETRY(::poll(&watched, 1, -1));
}

void report_progress()
{
    if (const char* file = std::getenv("TEST_PROGRESS_FILE")) {
        std::ofstream(file, std::ios::app) << '.';
    }
}

std::string Job::run() const
{
    report_progress();
    std::vector<int> hub_sockets;
    std::vector<pid_t> pids;
    for (std::size_t index = 0; index < spokes; ++index) {
        std::array<int, 2> ends{};
        if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
            throw std::runtime_error("cannot make a socket pair");
        }
        hub_sockets.push_back(ends[0]);
        pids.push_back(start_process(*this, hub_sockets, [&] { spoke(Wire(ends[1]), index); }));
        ::close(ends[1]);
    }
    pids.push_back(start_process(
        *this, {}, [&] { hub(std::vector<Wire>(hub_sockets.begin(), hub_sockets.end())); }));
    for (const int socket : hub_sockets) {
        ::close(socket);
    }
    const auto end = Clock::now() + deadline;
    std::string faults;
    for (const pid_t pid : pids) {
        faults += wait_for(pid, end);
    }
    return faults;
}

void die()
{
    std::fflush(nullptr);
    ::raise(SIGKILL);
    std::abort();
}

void stop_process(pid_t pid)
{
    ::kill(pid, SIGSTOP);
    spin_until([&] {
        const std::filesystem::directory_iterator tasks("/proc/" + std::to_string(pid) + "/task");
        return std::all_of(begin(tasks), end(tasks), [](const auto& task) {
            return read_file(task.path() / "stat").find(") T ") != std::string::npos;
        });
    });
}

std::chrono::seconds patience()
{
    const char* chosen = std::getenv("TEST_PATIENCE");
    return std::chrono::seconds(chosen != nullptr ? std::stoi(chosen) : 60);
}

void spin_until(const std::function<bool()>& step)
{
    constexpr unsigned steps_between_yields = 64;
    const auto deadline = Clock::now() + patience();
    for (unsigned steps = 1; !step(); ++steps) {
        if (steps % steps_between_yields == 0) {
            ::sched_yield();
            if (Clock::now() > deadline) {
                throw std::runtime_error("waited in vain");
            }
        }
    }
}

}  // namespace zipc::test
