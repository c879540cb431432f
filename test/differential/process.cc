// A rank's life, and the steps that change its memory.

#include "differential/process.h"

#include "support/observe.h"
#include "support/pattern.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <utility>

namespace zipc::test::differential {

std::uint64_t digest_of(Bytes bytes)
{
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data), bytes.size});
}

Process::Process(const Program& program, Rank rank, SharedState& shared)
    : program_(program),
      rank_(rank),
      state_(shared),
      session_(UCS_THREAD_MODE_SINGLE,
               UCP_FEATURE_AM |
                   (program.handles_peer_failure ? 0 : UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64))
{
    session_.error_mode =
        program.handles_peer_failure ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE;
    for (unsigned index = 0; index < regions_per_rank; ++index) {
        regions_[index].emplace(session_, program.first_kinds.at(rank * regions_per_rank + index),
                                region_size);
    }
    shared.addresses.at(rank).write(session_.address());
    barrier();
    for (Rank peer = 0; peer < program.ranks; ++peer) {
        endpoints_.push_back(peer == rank ? nullptr
                                          : session_.connect(shared.addresses[peer].blob()));
    }
    barrier();
}

Process::~Process()
{
    end_child();
}

std::uint64_t Process::perform(const Step& step)
{
    digest_ = 0;
    std::visit([this](const auto& kind) { perform(kind); }, step);
    barrier();
    return digest_;
}

void Process::perform(const Reallocation& step)
{
    if (rank_ == step.region.rank) {
        regions_.at(step.region.region).emplace(session_, step.kind, region_size);
    }
}

void Process::perform(const Remapping& step)
{
    if (rank_ == step.start.rank) {
        region(step.start).remap(step);
    }
}

// While the child lives, the rank's private pages are copied when they are written.
void Process::perform(const Fork& step)
{
    if (rank_ != step.rank) {
        return;
    }
    end_child();
    child_ = ::fork();
    require(child_ >= 0, "fork succeeds");
    if (child_ == 0) {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        ::sleep(patience().count());
        ::_exit(0);
    }
}

void Process::end_child()
{
    if (child_ > 0) {
        ::kill(child_, SIGKILL);
        ::waitpid(std::exchange(child_, 0), nullptr, 0);
    }
}

void Process::progress_until(const std::function<bool()>& done)
{
    spin_until([&] {
        if (state_.has_failed) {
            throw Abandoned();
        }
        ucp_worker_progress(session_.worker);
        if (other_worker_ != nullptr) {
            ucp_worker_progress(other_worker_);
        }
        return done();
    });
}

ucs_status_t Process::finish(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        progress_until([&] { return ucp_request_check_status(request) != UCS_INPROGRESS; });
    }
    return session_.finish(request);
}

void Process::barrier()
{
    ++state_.arrivals;
    const std::uint64_t all = ++barriers_ * program_.ranks;
    progress_until([&] { return state_.arrivals >= all; });
}

void Process::require(bool condition, const char* what) const
{
    if (!condition) {
        throw std::runtime_error(std::string("not true: ") + what);
    }
}

void Process::note(Bytes bytes)
{
    digest_ = mix(digest_, digest_of(bytes));
}

}  // namespace zipc::test::differential
