#include "differential/run.h"

#include "differential/process.h"
#include "support/logs.h"
#include "support/restrictions.h"
#include "support/shared.h"
#include "support/stand_in.h"

#include <fcntl.h>
#include <unistd.h>

namespace zipc::test::differential {
namespace {

void set_up(const Program& program, Transports transports, const std::filesystem::path& reports)
{
    if (transports == Transports::stock) {
        set_variable("UCX_TLS", "^zipc,zipc_cuda");
        set_variable("TEST_PATIENCE", "5");  // It is known to hang in some programs.
        ::dup2(::open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);  // And to abort in some.
    } else if (program.selects_only_zipc) {
        set_variable("UCX_TLS", "zipc,self");
    } else {
        ::unsetenv("UCX_TLS");
    }
    set_variable("UCX_ZIPC_REPORT", reports / "%p.json");
    set_variable("UCX_NET_DEVICES", "lo");
    for (const auto& [name, value] : program.settings) {
        set_variable(name, value);
    }
    if (program.has_nic) {
        load_stand_in("nic");
    }
    if (program.forbids_the_kernel_path) {
        forbid_the_kernel_path();
    }
    if (program.has_older_kernel) {
        imitate(Linux::v4_18);
    }
}

// A legal program gives zipc nothing to say, except that a path is forbidden.
void require_silence(const Program& program)
{
    for (const std::string& line : take_logs()) {
        if (line.rfind("zipc: ", 0) == 0 &&
            !(program.forbids_the_kernel_path &&
              line.find("slower served path") != std::string::npos)) {
            throw std::runtime_error("logged " + line);
        }
    }
}

// The fault of a crash is written beforehand. After a fault nothing is closed, as that could hang.
void run_rank(const Program& program, Rank rank, SharedState& shared)
{
    std::size_t& index = shared.steps_begun.at(rank);
    const auto result = [&]() -> SharedState::Result& { return shared.results.at(index).at(rank); };
    const auto attempt = [&](const std::function<void()>& body) {
        result().fault.write(std::string("the process crashed or hung"));
        try {
            body();
            require_silence(program);
            result().fault.write(std::string());
            return;
        } catch (const Abandoned&) {
            result().fault.write(std::string());
        } catch (const std::exception& error) {
            result().fault.write(std::string(error.what()));
            shared.has_failed = true;
        }
        ::_exit(EXIT_SUCCESS);
    };
    std::optional<Process> process;
    attempt([&] { process.emplace(program, rank, shared); });
    for (; index < program.steps.size(); ++index) {
        attempt([&] { result().digest = process->perform(program.steps[index]); });
    }
    attempt([&] { process.reset(); });
}

}  // namespace

std::string RunResult::first_fault() const
{
    for (std::size_t step = 0; step < steps.size(); ++step) {
        for (std::size_t rank = 0; rank < steps[step].size(); ++rank) {
            if (!steps[step][rank].fault.empty()) {
                return "step " + std::to_string(step) + ", rank " + std::to_string(rank) + ": " +
                       steps[step][rank].fault;
            }
        }
    }
    return "";
}

RunResult run(const Program& program, Transports transports)
{
    const ScratchDirectory reports;
    const Shared<SharedState> shared;
    const Shared<std::array<pid_t, max_ranks>> pids;
    Job job;
    job.spokes = program.ranks;
    job.spoke = [&](const Wire& wire, std::size_t rank) {
        pids->at(rank) = ::getpid();
        set_up(program, transports, reports.path());
        run_rank(program, static_cast<Rank>(rank), *shared);
        wire.signal();
    };
    // A rank that crashes cannot tell the others itself.
    job.hub = [&](const std::vector<Wire>& wires) {
        for (std::vector<Wire> running = wires; !running.empty(); ::usleep(1000)) {
            const auto ended = std::find_if(running.begin(), running.end(),
                                            [](const Wire& wire) { return wire.has_input(); });
            if (ended != running.end()) {
                try {
                    ended->wait();
                } catch (const std::runtime_error&) {
                    shared->has_failed = true;
                }
                running.erase(ended);
            }
        }
    };
    const std::string trouble = job.run();
    std::for_each(pids->begin(), pids->begin() + program.ranks, UserMemory::remove_files_of);

    RunResult result;
    for (std::size_t step = 0; step <= program.steps.size() && result.first_fault().empty();
         ++step) {
        auto& of_step = result.steps.emplace_back();
        for (Rank rank = 0; rank < program.ranks; ++rank) {
            const SharedState::Result& seen = shared->results.at(step).at(rank);
            of_step.push_back({seen.fault.text(), seen.digest});
        }
    }
    if (!trouble.empty() && result.first_fault().empty()) {
        result.steps.back().front().fault = trouble;
    }
    for (const auto& report : std::filesystem::directory_iterator(reports.path())) {
        for (const auto& [name, value] : read_counters(report)) {
            result.counters[name] += value;
        }
    }
    return result;
}

}  // namespace zipc::test::differential
