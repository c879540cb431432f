#include "crew.h"

#include "worker.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace zipc::soak {

Crew::Crew(const Options& options) : options_(options), members_(options.processes)
{
    board();
    ::setenv("UCX_TLS", "zipc,self", 0);
    test::set_variable("UCX_ZIPC_REPORT", scratch_.path() / "%p.json");
    if (options.socket_files) {
        test::set_variable("UCX_ZIPC_DIR", scratch_.path());
    }
}

Crew::~Crew()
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

void Crew::start(unsigned seat)
{
    const Life life = life_of(seat, generation_of(members_[seat].life) + 1);
    Seat& shared = board().seats[seat];
    shared.order = Order::work;
    shared.killed_at[life] = Clock::time_point{};
    shared.heartbeat = shared.resumed_at = Clock::now();
    std::fflush(nullptr);
    const pid_t pid = ::fork();
    if (pid < 0) {
        throw std::runtime_error("cannot fork");
    }
    if (pid == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        ::prctl(PR_SET_PTRACER, ::getppid());  // Under Yama, siblings may take the kernel path.
        live(life, options_);
    }
    members_[seat] = {pid, life, false, false, {}};
}

bool Crew::kill(unsigned seat)
{
    Member& member = members_[seat];
    if (member.pid == 0 || member.was_killed) {
        return false;
    }
    if (!board().has_gone(member.life)) {
        board().seats[seat].killed_at[member.life] = Clock::now();
    }
    board().seats[seat].last_gone = member.life;
    member.was_killed = true;
    return ::kill(member.pid, SIGKILL) == 0;
}

void Crew::order(unsigned seat, Order order)
{
    board().seat(members_[seat].life).order = order;
}

void Crew::stop(unsigned seat, Clock::duration time)
{
    Member& member = members_[seat];
    if (member.pid != 0) {
        member.is_stopped = true;
        member.resume_time = Clock::now() + time;
        ::kill(member.pid, SIGSTOP);
    }
}

void Crew::watch()
{
    for (Member& member : members_) {
        if (member.pid == 0) {
            continue;
        }
        Seat& shared = board().seat(member.life);
        const auto now = Clock::now();
        if (int status = 0; ::waitpid(member.pid, &status, WNOHANG) == member.pid) {
            bury(member, status);
        } else if (member.is_stopped && now >= member.resume_time) {
            member.is_stopped = false;
            shared.resumed_at = now;
            ::kill(member.pid, SIGCONT);
        } else if (now - shared.heartbeat.load() > patience * 2 / 3) {
            // This comes before its peers lose patience with it. UCX prints a backtrace.
            ::kill(member.pid, SIGILL);
            std::this_thread::sleep_for(std::chrono::seconds(1));
            throw std::runtime_error(name_of(member.life) + " hangs in a call");
        }
    }
    if (board().has_fault) {
        throw std::runtime_error("a worker found a fault");
    }
}

void Crew::bury(Member& member, int wait_status)
{
    const auto report = scratch_.path() / (std::to_string(member.pid) + ".json");
    member.pid = 0;
    member.is_stopped = false;
    const bool is_as_meant = wait_status == 0 ? board().has_gone(member.life)
                                              : member.was_killed && WIFSIGNALED(wait_status) &&
                                                    WTERMSIG(wait_status) == SIGKILL;
    if (!is_as_meant && !board().has_fault) {
        throw std::runtime_error(name_of(member.life) + " ended with wait status " +
                                 std::to_string(wait_status));
    }
    board().seat(member.life).last_ended = member.life;
    if (wait_status == 0 && std::filesystem::exists(report)) {
        for (const auto& [name, value] : test::read_counters(report)) {
            counters_[name] += value;
        }
    }
    std::filesystem::remove(report);
}

void Crew::check_for_leftovers() const
{
    for (const auto& entry : std::filesystem::directory_iterator(scratch_.path())) {
        throw std::runtime_error("the workers left " + entry.path().string() + " behind");
    }
}

}  // namespace zipc::soak
