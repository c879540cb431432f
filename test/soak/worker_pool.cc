#include "worker_pool.h"

#include "worker.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace zipc::soak {

WorkerPool::WorkerPool(const Options& options) : options_(options), members_(options.processes)
{
    shared();
    ::setenv("UCX_TLS", "zipc,self", 0);
    test::set_variable("UCX_ZIPC_REPORT", scratch_.path() / "%p.json");
    if (options.socket_files) {
        test::set_variable("UCX_ZIPC_DIR", scratch_.path());
    }
}

WorkerPool::~WorkerPool()
{
    // All are stopped first, or the last would report the going of the first.
    for (const int signal : {SIGSTOP, SIGKILL}) {
        for (const Member& member : members_) {
            if (member.pid != 0) {
                ::kill(member.pid, signal);
            }
        }
    }
    while (::wait(nullptr) > 0) {
    }
}

void WorkerPool::start(unsigned rank)
{
    const Incarnation incarnation =
        incarnation_of(rank, generation_of(members_[rank].incarnation) + 1);
    Rank& state = shared().ranks[rank];
    state.order = Command::work;
    state.killed_at[incarnation] = Clock::time_point{};
    state.heartbeat = state.resumed_at = Clock::now();
    std::fflush(nullptr);
    const pid_t pid = ::fork();
    if (pid < 0) {
        throw std::runtime_error("cannot fork");
    }
    if (pid == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        ::prctl(PR_SET_PTRACER, ::getppid());  // Under Yama, siblings may take the kernel path.
        run_worker(incarnation, options_);
    }
    members_[rank] = {pid, incarnation, false, false, {}};
}

bool WorkerPool::kill(unsigned rank)
{
    Member& member = members_[rank];
    if (member.pid == 0 || member.was_killed) {
        return false;
    }
    if (!shared().has_gone(member.incarnation)) {
        shared().ranks[rank].killed_at[member.incarnation] = Clock::now();
    }
    shared().ranks[rank].last_gone = member.incarnation;
    member.was_killed = true;
    return ::kill(member.pid, SIGKILL) == 0;
}

void WorkerPool::order(unsigned rank, Command order)
{
    shared().rank(members_[rank].incarnation).order = order;
}

void WorkerPool::stop(unsigned rank, Clock::duration time)
{
    Member& member = members_[rank];
    if (member.pid != 0) {
        member.is_stopped = true;
        member.resume_time = Clock::now() + time;
        ::kill(member.pid, SIGSTOP);
    }
}

void WorkerPool::watch()
{
    for (Member& member : members_) {
        if (member.pid == 0) {
            continue;
        }
        Rank& state = shared().rank(member.incarnation);
        const auto now = Clock::now();
        if (int status = 0; ::waitpid(member.pid, &status, WNOHANG) == member.pid) {
            reap(member, status);
        } else if (member.is_stopped && now >= member.resume_time) {
            member.is_stopped = false;
            state.resumed_at = now;
            ::kill(member.pid, SIGCONT);
        } else if (now - state.heartbeat.load() > patience * 2 / 3) {
            // This comes before its peers lose patience with it. UCX prints a backtrace.
            ::kill(member.pid, SIGILL);
            std::this_thread::sleep_for(std::chrono::seconds(1));
            throw std::runtime_error(name_of(member.incarnation) + " hangs in a call");
        }
    }
    if (shared().has_fault) {
        throw std::runtime_error("a worker found a fault");
    }
}

void WorkerPool::reap(Member& member, int wait_status)
{
    const auto report = scratch_.path() / (std::to_string(member.pid) + ".json");
    member.pid = 0;
    member.is_stopped = false;
    const bool is_as_meant = wait_status == 0 ? shared().has_gone(member.incarnation)
                                              : member.was_killed && WIFSIGNALED(wait_status) &&
                                                    WTERMSIG(wait_status) == SIGKILL;
    if (!is_as_meant && !shared().has_fault) {
        throw std::runtime_error(name_of(member.incarnation) + " ended with wait status " +
                                 std::to_string(wait_status));
    }
    shared().rank(member.incarnation).last_ended = member.incarnation;
    if (wait_status == 0 && std::filesystem::exists(report)) {
        for (const auto& [name, value] : test::read_counters(report)) {
            counters_[name] += value;
        }
    }
    std::filesystem::remove(report);
}

void WorkerPool::check_for_leftovers() const
{
    for (const auto& entry : std::filesystem::directory_iterator(scratch_.path())) {
        throw std::runtime_error("the workers left " + entry.path().string() + " behind");
    }
}

}  // namespace zipc::soak
