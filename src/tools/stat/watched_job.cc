#include "tools/stat/watched_job.h"

#include "base/log.h"
#include "peer/status.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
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
std::optional<std::string> find_socket_name(pid_t pid)
{
    const std::set<std::string> own = files_open_in(pid);
    std::ifstream sockets(directory_of(pid) / "net/unix");
    for (std::string line; std::getline(sockets, line);) {
        std::istringstream fields(line);
        std::string unused;
        std::string type;
        std::string inode;
        std::string name;
        fields >> unused >> unused >> unused >> unused >> type >> unused >> inode >> std::ws;
        std::getline(fields, name);
        if (std::atoi(type.c_str()) == SOCK_SEQPACKET && own.count("socket:[" + inode + ']') != 0 &&
            name.substr(name.find_last_of("@/") + 1).rfind(socket_name_start, 0) == 0) {
            return name;
        }
    }
    return std::nullopt;
}

std::string socket_name_of(pid_t pid)
{
    if (const auto name = find_socket_name(pid)) {
        return *name;
    }
    give_up(pid,
            "has not opened zipc; name a rank rather than its launcher, as 'zipc stat' lists them");
}

// The descriptor is invalid if nothing listens there.
Descriptor connect_to(const std::string& name)
{
    Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    sockaddr_un address{AF_UNIX, {}};
    const std::size_t length = name.copy(address.sun_path, sizeof(address.sun_path));
    const bool is_connected = ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address),
                                        offsetof(sockaddr_un, sun_path) + length) == 0;
    return is_connected ? std::move(socket) : Descriptor();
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

std::map<pid_t, std::string> processes_with_zipc()
{
    std::map<pid_t, std::string> found;
    for (const fs::path& directory : fs::directory_iterator("/proc")) {
        const pid_t pid = std::atoi(directory.filename().c_str());
        struct stat facts {};
        try {
            if (pid > 0 && ::stat(directory.c_str(), &facts) == 0 && facts.st_uid == ::geteuid() &&
                find_socket_name(pid)) {
                std::getline(std::ifstream(directory / "comm"), found[pid]);
                std::replace_if(found[pid].begin(), found[pid].end(), is_control_character, '?');
            }
        } catch (const std::runtime_error&) {
            // It has ended meanwhile, or lets nobody look at it.
        }
    }
    return found;
}

WatchedJob::WatchedJob(pid_t pid) : pid_(pid), socket_name_(socket_name_of(pid))
{
    if (socket_name_[0] == '@') {
        socket_name_[0] = '\0';
    } else {
        // As the job sees it, and by way of a descriptor, since that path may be too long.
        const fs::path path = directory_of(pid) / (socket_name_[0] == '/' ? "root" : "cwd") /
                              fs::path(socket_name_).relative_path();
        socket_file_ = Descriptor(::open(path.c_str(), O_PATH | O_CLOEXEC));
        socket_name_ = socket_file_.valid() ? path_of(socket_file_) : path;
    }
    if (!connect_to(socket_name_).valid()) {
        give_up(pid, std::string("cannot be reached: ") + std::strerror(errno) +
                         "; run this as the job's user, and in its container");
    }
}

// A busy job may hang up before it has read the request, so that alone does not mean that it is
// gone.
std::optional<Snapshot> WatchedJob::look(Wait wait) const
{
    const auto limit = wait == Wait::briefly ? std::chrono::milliseconds(patience).count() : -1;
    for (;;) {
        const Descriptor socket = connect_to(socket_name_);
        if (!socket.valid()) {
            return std::nullopt;
        }
        // If this fails, what is left to read says why.
        static_cast<void>(send_message(socket, {WireVersion::current, StatusRequest::opcode},
                                       bytes_of(StatusRequest{})));
        pollfd readable{socket.get(), POLLIN, 0};
        if (TEMP_FAILURE_RETRY(::poll(&readable, 1, static_cast<int>(limit))) != 1) {
            give_up(pid_, "does not answer; resume it if it is stopped");
        }
        const auto received = receive_message(socket);
        if (!received || !received->has_value()) {
            continue;
        }
        const Message& reply = **received;
        if (reply.header.version != WireVersion::current) {
            give_up(pid_, "runs another release of zipc; use that release's 'zipc stat'");
        }
        if (reply.header.status != UCS_OK || reply.files.size() != 1) {
            give_up(pid_,
                    "refused: " + std::string(reinterpret_cast<const char*>(reply.body.data()),
                                              reply.body.size()));
        }
        return parse_status(pid_, std::ifstream(path_of(reply.files[0])));
    }
}

}  // namespace zipc::tool
