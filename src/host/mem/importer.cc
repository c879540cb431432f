#include "host/mem/importer.h"

#include "host/common/tuning.h"

namespace zipc::host {
namespace {

// Calls use(request) with the request for the kind of memory that the window lies in.
template <typename Use>
auto with_request_for(const RemoteWindow& window, const Use& use)
{
    return window.has_backing()
               ? use(MemoryRequest{window.backing().window, window.key().range.base})
               : use(UserMappingRequest{window.key().window});
}

template <typename Reply>
Result<PeerMapping> mapping_from(const RemoteWindow& window, const Result<Answer<Reply>>& answer)
{
    return answer ? PeerMapping::from(window, *answer) : answer.error();
}

}  // namespace

Importer::Importer(LocalProcess& process, CacheLimits limits)
    : process_(process),
      imports_(process, limits),
      ticks_(process.loop().on_tick([this] { expire(); }))
{
}

Importer::~Importer()
{
    const auto paused = process_.loop().pause();
    requests_.clear();
}

Result<Imports::Lease> Importer::map_and_wait(const RemoteWindow& window)
{
    return map(window, [&] {
        if (auto opened = PeerMapping::open_directly(process_, window)) {
            return std::move(*opened);
        }
        return with_request_for(window, [&](const auto& request) {
            return mapping_from(window, window.owner()->rpc().call(request, process_.timeout()));
        });
    });
}

std::optional<Imports::Lease> Importer::try_map(const RemoteWindow& window)
{
    auto lease = map(window, [&]() -> Result<PeerMapping> {
        if (auto opened = PeerMapping::open_directly(process_, window)) {
            ZIPC_DEBUG("mapping an allocation of pid %d through /proc",
                       window.owner()->rpc().pid());
            return std::move(*opened);
        }
        const Outcome asked = ask(window);
        return asked ? quiet_failure(UCS_ERR_NO_RESOURCE) : asked.error();
    });
    if (!lease) {
        note_failure(window, lease.error());
        return std::nullopt;
    }
    return std::move(*lease);
}

Outcome Importer::ask(const RemoteWindow& window)
{
    const auto paused = process_.loop().pause();
    const auto is_alike = [&](const Request& other) {
        return other.window.backing() == window.backing();
    };
    const auto is_to_owner = [&](const Request& other) {
        return other.window.owner() == window.owner();
    };
    // Half of them at most, so that a stopped peer leaves room for the others.
    if (requests_.size() == max_requests ||
        std::any_of(requests_.begin(), requests_.end(), is_alike) ||
        std::count_if(requests_.begin(), requests_.end(), is_to_owner) == max_requests / 2) {
        return Done{};
    }
    auto socket = with_request_for(
        window, [&](const auto& request) { return window.owner()->rpc().start(request); });
    if (!socket) {
        return socket.error();
    }
    ZIPC_DEBUG("asking pid %d for memory to map", window.owner()->rpc().pid());
    const auto request = requests_.insert(
        requests_.end(), {window, std::move(*socket), Clock::now() + process_.timeout(), {}});
    auto watch = process_.loop().watch(request->socket, [this, request] { take_answer(request); });
    if (!watch) {
        requests_.erase(request);
        return watch.error();
    }
    request->watch = std::move(*watch);
    return Done{};
}

void Importer::take_answer(Requests::iterator request)
{
    Requests answered;
    answered.splice(answered.end(), requests_, request);
    const RemoteWindow& window = request->window;
    auto mapping = with_request_for(window, [&](auto kind) {
        return mapping_from(window, window.owner()->rpc().finish<decltype(kind)>(request->socket));
    });
    if (const auto lease = map(window, [&] { return std::move(mapping); }); !lease) {
        note_failure(window, lease.error());
    }
}

void Importer::expire()
{
    const auto now = Clock::now();
    requests_.remove_if([now](const Request& request) { return request.deadline < now; });
    const std::lock_guard lock(failures_mutex_);
    for (auto entry = next_attempts_.begin(); entry != next_attempts_.end();) {
        entry = entry->second < now ? next_attempts_.erase(entry) : std::next(entry);
    }
    has_failures_ = !next_attempts_.empty();
}

void Importer::note_failure(const RemoteWindow& window, const Error& error)
{
    const Peer& owner = *window.owner();
    if (error.status == UCS_ERR_NO_RESOURCE || !owner.still_offers(window.key().window)) {
        return;
    }
    process_.explain_fallback(std::string("taking the slower ") +
                              (owner.memory() != nullptr ? "kernel" : "served") +
                              " path: " + error.text);
    const std::lock_guard lock(failures_mutex_);
    next_attempts_[window.backing()] = Clock::now() + tuning::pause_after_failed_mapping;
    has_failures_ = true;
}

bool Importer::find_failure(const RemoteWindow& window) noexcept
{
    const std::lock_guard lock(failures_mutex_);
    return next_attempts_.count(window.backing()) != 0;
}

}  // namespace zipc::host
