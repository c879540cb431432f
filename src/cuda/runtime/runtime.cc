#include "cuda/runtime/runtime.h"

#include "cuda/driver/exit_guard.h"
#include "cuda/driver/time_limits.h"

namespace zipc::cuda {
namespace {

// For an owner that is not told of its own frees. It makes a driver call for each piece, so a large
// window is validated less often.
bool passes_validation(const RemoteWindow& window, Import& import)
{
    const Clock::time_point due = import.next_validation.load(std::memory_order_relaxed);
    if (likely(due == Clock::time_point::max())) {
        return true;
    }
    RpcClient& rpc = window.owner()->rpc();
    const auto start = Clock::now();
    if (start < due || rpc.is_stalled()) {
        return true;
    }
    const auto answer = rpc.call(ValidationRequest{window.backing().window}, wait_for_validation);
    if (!answer && answer.error().status == UCS_ERR_INVALID_PARAM) {
        return false;
    }
    constexpr std::chrono::microseconds pause_for_each_granule{10};
    const auto granules = static_cast<long>(window.key().range.length / granule);
    import.next_validation =
        start + std::max<Clock::duration>(review_period, granules * pause_for_each_granule);
    return true;
}

}  // namespace

Result<std::shared_ptr<Runtime>> Runtime::start(std::shared_ptr<LocalProcess> process,
                                                CacheLimits limits, const Settings& settings)
{
    ExitGuard::install();
    auto closer = Closer::start("zipc-closer", settings.defers_closes ? Closer::Timing::deferred
                                                                      : Closer::Timing::background);
    auto reaper = Reaper::start();
    if (!closer || !reaper) {
        return closer ? reaper.error() : closer.error();
    }
    return std::make_shared<Runtime>(std::move(process), std::move(*closer), std::move(*reaper),
                                     limits, settings);
}

Runtime::Runtime(std::shared_ptr<LocalProcess> local_process,
                 std::unique_ptr<Closer> started_closer, std::unique_ptr<Reaper> started_reaper,
                 CacheLimits limits, const Settings& chosen)
    : settings(chosen),
      process(std::move(local_process)),
      closer(std::move(started_closer)),
      reaper(std::move(started_reaper)),
      contexts(*closer, settings.uses_kernel),
      opener(process, *closer,
             [this] {
                 imports.drop_outdated();
                 reaper->wake();
             }),
      imports(*process, limits),
      exports(*process, contexts, *reaper, cuda_ipc),
      server(exports, contexts, cuda_ipc),
      revocable_puts(*process),
      // A revoked mapping that copies still hold is the reaper's to watch.
      revocations(process->on_revocation([this] { reaper->wake(); }))
{
}

Result<Imports::Lease> Runtime::map(const RemoteWindow& window,
                                    const std::shared_ptr<Context>& context)
{
    auto lease = imports.map({window.backing(), context->id()}, window,
                             [&] { return opener.open(window, context); });
    if (lease && !passes_validation(window, (*lease)->import())) {
        return freed_memory();
    }
    return lease;
}

void Runtime::explain_detour(const char* detour, const Error& cause) const
{
    process->explain_fallback(detour + (": cannot map GPU memory of a peer: " + cause.text));
}

ucs_status_t Runtime::wait_for_writers()
{
    const Outcome waited = revocable_puts.wait_for_writers();
    return waited ? UCS_OK : report(waited.error());
}

}  // namespace zipc::cuda
