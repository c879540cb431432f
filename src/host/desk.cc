#include "host/desk.h"

#include "base/thread.h"

namespace zipc::host {
namespace {

using namespace std::chrono_literals;

// A posted request waits this long at most, if the owner stops polling just as it arrives and the
// initiator makes no further call. After the last request the rounds go on for 100 ms.
constexpr auto round_period = 10ms;
constexpr unsigned idle_rounds_before_unwatching = 10;

// Requests often come in chains, such as lock, get, unlock. This time is the application's, though.
constexpr auto wait_for_next_request = 5us;
constexpr auto longest_stay = 80us;

}  // namespace

Desk::Desk(Node& node, OwnWindows& windows, Alarm timer)
    : node_(node), windows_(windows), timer_(std::move(timer))
{
}

Outcome Desk::open()
{
    auto rounds = node_.loop().watch(timer_.file(), [this] { make_round(); });
    if (!rounds) {
        return rounds.error();
    }
    Server& server = node_.server();
    services_.push_back(std::move(*rounds));
    services_.push_back(server.on_departure([this] { review_all(); }));
    services_.push_back(server.on_busy_spell([this] { review_all(); }));
    services_.push_back(server.serve<LineRequest>(
        [this](const LineRequest& request, Server::Call& call) { return admit(request, call); }));
    services_.push_back(server.serve<Summons>([this](const Summons& summons, Server::Call&) {
        answer(summons);
        return Done{};
    }));
    return Done{};
}

Desk::~Desk()
{
    services_.clear();
    for (const auto& [place, client] : clients_) {
        client->layout().owner_closed = true;
    }
}

Subscription Desk::add(IfaceId iface, const Descriptor& bell)
{
    Subscription listed([this, iface] {
        const std::lock_guard lock(mutex_);
        bells_.erase(iface);
    });
    const std::lock_guard lock(mutex_);
    bells_[iface] = &bell;
    return listed;
}

std::vector<std::shared_ptr<Client>> Desk::clients_at(IfaceId iface, Doorbell::Button button) const
{
    std::vector<std::shared_ptr<Client>> found;
    const std::lock_guard lock(mutex_);
    const auto end = clients_.upper_bound({iface, button, UINT64_MAX});
    for (auto entry = clients_.lower_bound({iface, button, 0}); entry != end; ++entry) {
        found.push_back(entry->second);
    }
    return found;
}

Outcome Desk::admit(const LineRequest& request, Server::Call& call)
{
    auto memory = SharedMemory::make("zipc-line", sizeof(LineLayout));
    if (!memory) {
        return memory.error();
    }
    const std::lock_guard lock(mutex_);
    const auto bell = bells_.find(request.iface);
    if (bell == bells_.end()) {
        return destroyed_worker();
    }
    const LineName name{request.iface, lines_made_++};
    clients_[place_of(name)] =
        std::make_shared<Client>(std::move(memory->mapping), request, call.pid(), call.presence());
    Outcome answered = call.answer(LineRequest::Reply{name}, {&memory->file, bell->second});
    if (!answered) {
        clients_.erase(place_of(name));
    }
    return answered;
}

void Desk::answer(const Summons& summons)
{
    const Place place = place_of(summons.line);
    std::unique_lock lock(mutex_);
    const auto found = clients_.find(place);
    if (found == clients_.end()) {
        return;
    }
    const std::shared_ptr<Client> client = found->second;
    lock.unlock();

    stay_with(*client);
    if (client->is_spent()) {
        forget(place);
    } else {
        watch(place, client);
    }
    if (client->is_pulling()) {
        timer_.sound();
    }
}

void Desk::stay_with(Client& client)
{
    constexpr unsigned between_looks_at_the_clock = 16;
    const auto start = Clock::now();
    for (auto now = start, last_request = start - wait_for_next_request / 2;
         now < last_request + wait_for_next_request && now < start + longest_stay;
         now = Clock::now()) {
        if (client.has_request() && client.serve(windows_, between_looks_at_the_clock) != 0) {
            last_request = Clock::now();
        }
    }
    // Whoever posted before this line counted on us; whoever posts after it summons again.
    client.layout().summoned = false;
    client.serve(windows_, RequestRing::slot_count);
}

void Desk::watch(const Place& place, const std::shared_ptr<Client>& client)
{
    if (watched_.empty()) {
        timer_.sound_after(round_period);
    }
    if (watched_.try_emplace(place, Watch{client, client->requests_served(), 0}).second ||
        !client->layout().watched) {
        client->layout().watched = true;
        watched_.at(place).idle_rounds = 0;
    }
}

// A line gets one more round after it is marked, for a request that crossed with the mark.
void Desk::make_round()
{
    bool is_pulling = false;
    for (auto next = watched_.begin(); next != watched_.end();) {
        const auto entry = next++;
        Watch& watch = entry->second;
        Client& client = *watch.client;
        is_pulling |= client.serve(windows_, RequestRing::slot_count) != 0 && client.is_pulling();
        const std::uint32_t served = client.requests_served();
        if (client.is_spent()) {
            forget(Place(entry->first));
        } else if (std::exchange(watch.served_at_last_round, served) != served ||
                   client.has_request()) {
            watch.idle_rounds = 0;
            client.layout().watched = true;
        } else if (++watch.idle_rounds == idle_rounds_before_unwatching) {
            client.layout().watched = false;
        } else if (watch.idle_rounds > idle_rounds_before_unwatching) {
            watched_.erase(entry);
        }
    }
    if (watched_.empty()) {
        timer_.silence();
    } else if (is_pulling) {
        timer_.sound();
    } else {
        timer_.sound_after(round_period);
    }
    if (++rounds_made_ % idle_rounds_before_unwatching == 0) {
        review_all();
    }
}

// Finds what no summons announced: a killed peer's lines, and a summons lost to a full socket.
void Desk::review_all()
{
    std::unique_lock lock(mutex_);
    const auto clients = clients_;
    lock.unlock();
    for (const auto& [place, client] : clients) {
        // One look at the requests, for progress may serve them between two.
        const bool has_left = client->has_left();
        if (client->has_request()) {
            watch(place, client);
        } else if (has_left) {
            forget(place);
        }
    }
}

void Desk::forget(const Place& place)
{
    watched_.erase(place);
    const std::lock_guard lock(mutex_);
    clients_.erase(place);
}

}  // namespace zipc::host
