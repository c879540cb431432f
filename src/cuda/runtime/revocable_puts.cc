#include "cuda/runtime/revocable_puts.h"

#include "cuda/driver/time_limits.h"

#include <thread>

namespace zipc::cuda {

RevocablePuts::Put::Put(RevocablePuts& puts, RemoteWindow window)
    : puts_(puts), window_(std::move(window))
{
    const std::lock_guard lock(puts_.mutex_);
    position_ = puts_.puts_.insert(puts_.puts_.end(), this);
}

RevocablePuts::Put::~Put()
{
    const std::lock_guard lock(puts_.mutex_);
    puts_.puts_.erase(position_);
}

void RevocablePuts::Put::note_submitted(IsRunning is_running)
{
    const std::lock_guard lock(puts_.mutex_);
    is_running_ = std::move(is_running);
}

RevocablePuts::RevocablePuts(LocalProcess& process)
    : process_(process),
      writer_service_(process.server().serve<WriterRequest>(
          [this](const WriterRequest&, RpcServer::Call& call) {
              const std::lock_guard lock(mutex_);
              for (auto entry = writers_.begin(); entry != writers_.end();) {
                  entry = process_.has_exited(*entry) ? writers_.erase(entry) : std::next(entry);
              }
              writers_.insert(call.caller());
              return call.answer(WriterRequest::Reply{});
          })),
      question_service_(process.server().serve<RevokedPutsRequest>(
          [this](const RevokedPutsRequest& request, RpcServer::Call& call) {
              return call.answer(RevokedPutsRequest::Reply{count_revoked(request.owner)});
          }))
{
}

// The owner revokes and then asks, so either its question finds the put, or this finds the key
// gone.
Result<std::unique_ptr<RevocablePuts::Put>> RevocablePuts::begin(const RemoteWindow& window)
{
    if (const Outcome known = introduce_to(window.owner()); !known) {
        return known.error();
    }
    auto put = std::make_unique<Put>(*this, window);
    if (!window.is_current()) {
        return revoked_key();
    }
    return put;
}

Outcome RevocablePuts::introduce_to(const std::shared_ptr<Peer>& owner)
{
    if (const std::lock_guard lock(mutex_); introduced_to_.count(owner) != 0) {
        return Done{};
    }
    if (const auto answer = owner->rpc().call(WriterRequest{}, process_.timeout()); !answer) {
        return answer.error();
    }
    const std::lock_guard lock(mutex_);
    for (auto entry = introduced_to_.begin(); entry != introduced_to_.end();) {
        entry = entry->expired() ? introduced_to_.erase(entry) : std::next(entry);
    }
    introduced_to_.insert(owner);
    return Done{};
}

std::size_t RevocablePuts::count_revoked(ProcessId owner)
{
    const std::lock_guard lock(mutex_);
    return std::count_if(puts_.begin(), puts_.end(), [owner](const Put* put) {
        return put->window_.key().owner == owner && !put->window_.is_current() &&
               (!put->is_running_ || put->is_running_());
    });
}

Outcome RevocablePuts::wait_for_writers()
{
    std::unique_lock lock(mutex_);
    const auto writers = writers_;
    lock.unlock();
    Outcome outcome = Done{};
    for (const ProcessId writer : writers) {
        if (Outcome waited = process_.has_exited(writer) ? Done{} : wait_for(writer); !waited) {
            outcome = std::move(waited);
        }
    }
    return outcome;
}

// A writer that has gone, or has closed its GPU transport, has no copy left.
Outcome RevocablePuts::wait_for(ProcessId writer)
{
    constexpr std::chrono::microseconds pause{100};
    const auto deadline = Clock::now() + process_.timeout();
    const auto peer = process_.peer(writer, wait_for_writer);
    Result<Answer<RevokedPutsRequest::Reply>> answer = quiet_failure(UCS_OK);
    for (; Clock::now() < deadline; std::this_thread::sleep_for(pause)) {
        answer = peer ? (*peer)->rpc().call(RevokedPutsRequest{process_.id()}, wait_for_writer)
                      : peer.error();
        if (!answer || answer->reply.under_way == 0) {
            break;
        }
    }
    const ucs_status_t status = answer ? UCS_OK : answer.error().status;
    if (answer ? answer->reply.under_way == 0
               : status == UCS_ERR_UNREACHABLE || status == UCS_ERR_CONNECTION_RESET) {
        return Done{};
    }
    return failure(
        UCS_ERR_TIMED_OUT, "a peer may yet write to the GPU memory of a cancelled receive: %s",
        answer ? "its copy has not ended; see what holds up its GPU" : answer.error().text.c_str());
}

}  // namespace zipc::cuda
