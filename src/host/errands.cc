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

void Errands::attend_to(Regular& regular)
{
    constexpr unsigned max_requests = 8;
    constexpr int polls_per_request = most_polls_per_beat / max_requests;
    Client& client = *regular.client;
    regular.has_had_work = true;
    if (client.has_request()) {
        // Serving takes time too, and the pulse must not fade meanwhile.
        polls_until_beat_ -=
            polls_per_request * static_cast<int>(client.serve(runtime_.own_windows, max_requests));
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
