#include "tools/launch/supervisor.h"

#include "base/descriptor.h"
#include "tools/common/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <system_error>

namespace zipc::tool {
namespace {

sigset_t only(int signal)
{
    sigset_t set;
    ::sigemptyset(&set);
    ::sigaddset(&set, signal);
    return set;
}

bool take_pending(int signal, timespec patience)
{
    const sigset_t wanted = only(signal);
    return ::sigtimedwait(&wanted, nullptr, &patience) == signal;
}

// The other end of a pipe must see when the job closes its end. If either stream was closed from
// the start, its number may be that of a socket of ours.
void close_input_and_output()
{
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) {
        if (::fcntl(stream, F_GETFD) != FD_CLOEXEC) {
            ::close(stream);
        }
    }
}

// A terminal, 'timeout' or a batch system signals a whole group of processes, and then the job has
// had the signal already. A second one would make mpiexec abort. The receiver of a signal cannot
// see whether it went to a group, so this idle member of the group is asked whether it had it too.
class GroupMember {
public:
    GroupMember()
    {
        std::array<int, 2> ends{};
        if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
            throw std::system_error(errno, std::generic_category(), "cannot create a socket");
        }
        pid_ = fork_dependant();
        if (pid_ == 0) {
            answer_on(ends[1]);
        }
        ::close(ends[1]);
        socket_ = Descriptor(ends[0]);
    }
    GroupMember(const GroupMember&) = delete;
    GroupMember& operator=(const GroupMember&) = delete;
    ~GroupMember()
    {
        ::kill(pid_, SIGKILL);
        ::waitpid(pid_, nullptr, 0);
    }

    [[nodiscard]] bool also_had(int signal) const
    {
        bool had = false;
        return ::send(socket_.get(), &signal, sizeof(signal), MSG_NOSIGNAL) > 0 &&
               ::recv(socket_.get(), &had, sizeof(had), 0) > 0 && had;
    }

private:
    [[noreturn]] static void answer_on(int socket)
    {
        // Otherwise 'pkill zipc' would look like a signal to the group.
        ::prctl(PR_SET_NAME, "signal-witness");
        std::memset(program_invocation_name, ' ', std::strlen(program_invocation_name));
        close_input_and_output();
        for (int signal = 0; ::recv(socket, &signal, sizeof(signal), 0) > 0;) {
            constexpr timespec time_to_signal_all{0, 50'000'000};
            const bool had = take_pending(signal, time_to_signal_all);
            ::send(socket, &had, sizeof(had), MSG_NOSIGNAL);
        }
        ::_exit(0);
    }

    pid_t pid_ = 0;
    Descriptor socket_;
};

void take_default_action(int signal)
{
    const sigset_t set = only(signal);
    ::raise(signal);
    ::sigprocmask(SIG_UNBLOCK, &set, nullptr);
    ::sigprocmask(SIG_BLOCK, &set, nullptr);
}

}  // namespace

WaitStatus supervise(const std::function<int()>& become_job)
{
    sigset_t all;
    sigset_t inherited_mask;
    ::sigfillset(&all);
    ::sigprocmask(SIG_BLOCK, &all, &inherited_mask);
    const auto inherited_handler = std::signal(SIGCHLD, SIG_DFL);
    const GroupMember member;
    const pid_t job = fork_dependant();
    if (job == 0) {
        std::signal(SIGCHLD, inherited_handler);
        ::sigprocmask(SIG_SETMASK, &inherited_mask, nullptr);
        ::_exit(become_job());
    }
    close_input_and_output();
    int status = 0;
    while (::waitpid(job, &status, WNOHANG) != job) {
        siginfo_t origin{};
        const int signal = ::sigwaitinfo(&all, &origin);
        if (signal < 0 || signal == SIGCHLD) {
            continue;
        }
        if (!member.also_had(signal) || ::getpgid(job) != ::getpgrp()) {
            // What the job sends to its parent is meant for ours, if we have one.
            const bool is_from_job = origin.si_code <= SI_USER && origin.si_pid == job;
            if (const pid_t receiver = is_from_job ? ::getppid() : job; receiver != 0) {
                ::kill(receiver, signal);
            }
        } else if (signal < SIGRTMIN && take_pending(signal, {})) {
            // 'timeout' signals this process and then its group, which the job takes as one signal.
            static_cast<void>(member.also_had(signal));
        }
        if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) {
            take_default_action(signal);
        }
    }
    return WaitStatus{status};
}

void end_like(WaitStatus status)
{
    const int code = static_cast<int>(status);
    if (WIFSIGNALED(code)) {
        ::prctl(PR_SET_DUMPABLE, 0);  // A second core would overwrite the job's.
        std::signal(WTERMSIG(code), SIG_DFL);
        take_default_action(WTERMSIG(code));
    }
    // The first process of a container ignores its own signal.
    std::exit(WIFSIGNALED(code) ? 128 + WTERMSIG(code) : WEXITSTATUS(code));
}

}  // namespace zipc::tool
