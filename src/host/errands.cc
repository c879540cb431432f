#include "host/errands.h"

#include "host/runtime.h"

namespace zipc::host {
namespace {

using namespace std::chrono_literals;

// As many polls as fit between changes shown: MPI libraries take up to microseconds for one.
constexpr int fewest_polls_per_beat = 4;
constexpr int most_polls_per_beat = 64;

// Each change costs every initiator a cache miss.
constexpr auto least_change_shown = Bell::pulse_lasts / 4;

// A quiet line is marked as not polled, and polled for a while longer, for work that crossed with
// the mark.
constexpr auto quiet_before_marking = 2ms;
constexpr auto quiet_before_leaving = 3ms;

}  // namespace

Errands::Errands(Runtime& runtime, IfaceId iface, SharedMemory bell)
    : runtime_(runtime),
      iface_(iface),
      bell_(std::move(bell)),
      listed_(runtime.desk.add(iface, bell_.file))
{
}

Errands::~Errands()
{
    stop_pulse();
}

void Errands::stop_pulse() noexcept
{
    shown_beat_ = {};
    bell().heartbeat.store({}, std::memory_order_relaxed);
}

void Errands::answer_bell()
{
    for (auto pressed = bell().door.pressed.exchange(0); pressed != 0; pressed &= pressed - 1) {
        const Doorbell::Button button{static_cast<std::uint32_t>(__builtin_ctzll(pressed))};
        for (auto& client : runtime_.desk.clients_at(iface_, button)) {
            const auto is_it = [&](const Regular& regular) { return regular.client == client; };
            if ((client->has_request() || client->has_offer()) &&
                std::none_of(regulars_.begin(), regulars_.end(), is_it)) {
                client->layout().polled = true;
                regulars_.push_back({std::move(client), {}, {}});
            }
        }
    }
}

// Requests often come in chains, each sent when the last is answered. Staying for the next saves
// checking its pages again, which takes longer than the round trip. A stay in vain delays the
// application, so many chances are then passed up.
unsigned Errands::serve_chain(Client& client, const std::function<bool()>& has_mail)
{
    constexpr unsigned longest_chain = 32;
    constexpr auto longest_gap = 1500ns;
    constexpr auto longest_stay = 15us;
    const auto start = Clock::now();
    unsigned links = 0;
    const auto await_next = [&] {
        const auto deadline = std::min(Clock::now() + longest_gap, start + longest_stay);
        for (unsigned turn = 1; !client.has_request(); ++turn) {
            if (has_mail() || client.has_offer() ||
                bell().door.pressed.load(std::memory_order_relaxed) != 0 ||
                (turn % 16 == 0 && Clock::now() > deadline)) {
                return false;
            }
        }
        return ++links != 0;
    };
    const unsigned served =
        client.serve(runtime_.own_windows, longest_chain, std::cref(await_next));
    chains_to_pass_up_ = links == 0 ? most_chains_passed_up : 0;
    return served;
}

void Errands::attend_to(Regular& regular, const std::function<bool()>& has_mail)
{
    constexpr unsigned max_requests = 8;
    constexpr int polls_per_request = most_polls_per_beat / max_requests;
    Client& client = *regular.client;
    regular.has_had_work = true;
    if (client.has_request()) {
        chains_to_pass_up_ -= chains_to_pass_up_ != 0 ? 1 : 0;
        const bool stays =
            has_mail && is_spinning_ && chains_to_pass_up_ == 0 && regulars_.size() == 1;
        const unsigned served = stays ? serve_chain(client, has_mail)
                                      : client.serve(runtime_.own_windows, max_requests);
        // Serving takes time too, and the pulse must not fade meanwhile.
        polls_until_beat_ -= polls_per_request * static_cast<int>(served);
    } else if (is_spinning_) {
        // An application that calls progress only now and then has other uses for its core.
        const auto start = Clock::now();
        regular.volunteer.lend_a_hand(runtime_, client);
        const auto end = Clock::now();
        last_beat_ += end - start;
        show_pulse(end);
    }
}

void Errands::beat()
{
    const auto now = Clock::now();
    const auto elapsed = now - std::exchange(last_beat_, now);
    polls_per_beat_ =
        std::clamp(elapsed < least_change_shown ? polls_per_beat_ * 2 : polls_per_beat_ / 2,
                   fewest_polls_per_beat, most_polls_per_beat);
    polls_until_beat_ = polls_per_beat_;
    is_spinning_ = elapsed < Bell::pulse_lasts;
    if (is_spinning_) {
        show_pulse(now);
    }
    regulars_.remove_if([now](Regular& regular) {
        std::atomic<bool>& polled = regular.client->layout().polled;
        if (std::exchange(regular.has_had_work, false)) {
            regular.last_seen = now;
        }
        const auto quiet = now - regular.last_seen;
        if (const bool wanted = quiet < quiet_before_marking; polled != wanted) {
            polled = wanted;
            return false;
        }
        return quiet > quiet_before_leaving;
    });
}

void Errands::show_pulse(Clock::time_point now) noexcept
{
    if (now - shown_beat_ > least_change_shown) {
        shown_beat_ = now;
        bell().heartbeat.store(now, std::memory_order_relaxed);
    }
}

}  // namespace zipc::host
