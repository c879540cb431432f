#include "tools/watched_job.h"

#include "peer/status.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

namespace zipc::tool {

namespace fs = std::filesystem;

namespace {

constexpr std::chrono::seconds patience{5};

[[noreturn]] void give_up(pid_t pid, const std::string& predicate)
{
    throw std::runtime_error("pid " + std::to_string(pid) + ' ' + predicate);
}

fs::path directory_of(pid_t pid)
{
    return "/proc/" + std::to_string(pid);
}

fs::path path_of(const Descriptor& file)
{
    return "/proc/self/fd/" + std::to_string(file.get());
}

std::set<std::string> files_open_in(pid_t pid)
{
    std::error_code error;
    std::set<std::string> files;
    for (const fs::path& descriptor : fs::directory_iterator(directory_of(pid) / "fd", error)) {
        std::error_code closed_meanwhile;
        files.insert(fs::read_symlink(descriptor, closed_meanwhile));
    }
    if (error == std::errc::no_such_file_or_directory) {
        give_up(pid, "does not exist");
    }
    if (error) {
        give_up(pid, "cannot be looked at: " + error.message() +
                         "; run this as the job's user, or start the job with UCX_ZIPC_REPORT");
    }
    return files;
}

// A path, or '@' and an abstract name.
std::string socket_name_of(pid_t pid)
{
    const std::set<std::string> own = files_open_in(pid);
    std::ifstream sockets(directory_of(pid) / "net/unix");
    for (std::string line; std::getline(sockets, line);) {
        std::istringstream fields(line);
        std::string unused;
        std::string inode;
        std::string name;
        fields >> unused >> unused >> unused >> unused >> unused >> unused >> inode >> std::ws;
        std::getline(fields, name);
        if (own.count("socket:[" + inode + ']') != 0 &&
            name.substr(name.find_last_of("@/") + 1).rfind(socket_name_start, 0) == 0) {
            return name;
        }
    }
    give_up(pid, "has not opened zipc; name a rank rather than its launcher, or see 'zipc doctor'");
}

Snapshot parse_status(pid_t pid, std::istream&& text)
{
    Snapshot snapshot{pid, Clock::now(), {}, {}, {}};
    for (std::string kind, name; text >> kind;) {
        Readings* readings = &snapshot.counters;
        if (kind == "fallback") {
            std::getline(text >> std::ws, snapshot.fallbacks.emplace_back());
            continue;
        }
        if (kind == "peer" && text >> name) {
            text >> snapshot.peers[name].pid;
            readings = &snapshot.peers[name].counters;
        }
        if (text >> name) {
            text >> readings->by_name[name];
        }
    }
    return snapshot;
}

}  // namespace

WatchedJob::WatchedJob(pid_t pid)
    : pid_(pid), socket_(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0))
{
    std::string name = socket_name_of(pid);
    Descriptor file;
    if (name[0] == '@') {
        name[0] = '\0';
    } else {
        // As the job sees it, and by way of a descriptor, since that path may be too long.
        const fs::path path =
            directory_of(pid) / (name[0] == '/' ? "root" : "cwd") / fs::path(name).relative_path();
        file = Descriptor(::open(path.c_str(), O_PATH | O_CLOEXEC));
        name = file.valid() ? path_of(file) : path;
    }
    sockaddr_un address{AF_UNIX, {}};
    const std::size_t length = name.copy(address.sun_path, sizeof(address.sun_path));
    if (::connect(socket_.get(), reinterpret_cast<sockaddr*>(&address),
                  offsetof(sockaddr_un, sun_path) + length) != 0) {
        give_up(pid, std::string("cannot be reached: ") + std::strerror(errno) +
                         "; run this as the job's user, and in its container");
    }
}

std::optional<Snapshot> WatchedJob::look(Wait wait) const
{
    // If this fails, what is left to read says why.
    static_cast<void>(send_message(socket_, {WireVersion::current, StatusRequest::topic},
                                   bytes_of(StatusRequest{})));
    const auto limit = wait == Wait::briefly ? std::chrono::milliseconds(patience).count() : -1;
    for (;;) {
        pollfd readable{socket_.get(), POLLIN, 0};
        if (TEMP_FAILURE_RETRY(::poll(&readable, 1, static_cast<int>(limit))) != 1) {
            give_up(pid_, "does not answer; resume it if it is stopped");
        }
        const auto received = receive_message(socket_);
        if (!received) {
            return std::nullopt;
        }
        if (!received->has_value() || (*received)->header.topic == Topic::notice) {
            continue;
        }
        const Message& reply = **received;
        if (reply.header.status != UCS_OK || reply.files.size() != 1) {
            give_up(pid_,
                    "refused: " + std::string(reinterpret_cast<const char*>(reply.body.data()),
                                              reply.body.size()));
        }
        return parse_status(pid_, std::ifstream(path_of(reply.files[0])));
    }
}

}  // namespace zipc::tool
