#include "window.h"

#include "support/pattern.h"

namespace zipc::soak {

Window::Window(Life self, Api api, Memory memory, Port& port, Dice& dice)
    : self_(self),
      api_(api),
      memory_(memory),
      port_(port),
      dice_(dice),
      card_(board().port(seat_of(self), api).windows[raw(memory)])
{
}

bool Window::tend(bool is_wanted)
{
    if (is_open()) {
        update_common_word();
    }
    const auto now = Clock::now();
    if (!is_wanted) {
        closing_time_ = is_open() ? std::min(closing_time_, now) : now;
    }
    if (now < closing_time_ || (!is_wanted && !is_open())) {
        return false;
    }
    bool holds_all = true;
    for (Plot& plot : card_.plots) {
        holds_all = try_to_take(plot) && holds_all;
    }
    if (!holds_all) {
        return false;
    }
    for (unsigned plot = 0; is_open() && plot < card_.plots_in_use; ++plot) {
        if (card_.plots[plot].audit == 0) {
            check(plot);
        }
    }
    store_.reset();
    if (is_wanted) {
        open();
    }
    return true;
}

bool Window::try_to_take(Plot& plot) const
{
    Life holder = plot.holder;
    const bool is_free = holder == Life::none || board().has_ended(holder);
    if (holder != self_ && !(is_free && plot.holder.compare_exchange_strong(holder, self_))) {
        check_patience(closing_time_, "a plot held by", api_, holder);
        return false;
    }
    const Label awaited{plot.audit};
    if (is_open() && awaited.word != 0 && !board().has_ended(awaited.sender())) {
        check_patience(closing_time_, "a message from", api_, awaited.sender());
        return false;
    }
    return true;
}

void Window::open()
{
    using namespace std::chrono_literals;
    card_.plots_in_use = plot_count - (dice_.one_in(4) ? 0 : 1);
    store_ = std::make_unique<Store>(port_, memory_, start_of_plot(card_.plots_in_use));
    const Bytes bytes = store_->bytes();
    test::fill(bytes, dice_.word());
    std::copy(bytes.begin(), bytes.end(), card_.mirror.begin());
    const Offer offer = store_->offer();
    card_.owner = self_;
    ++card_.edition;
    card_.address = offer.address;
    card_.key.write(offer.key);
    for (Plot& plot : card_.plots) {
        plot.audit = 0;
        plot.holder = Life::none;
    }
    closing_time_ = Clock::now() + dice_.up_to(6s);
    ++board().tally(api_).windows;
}

void Window::audit(Label label)
{
    for (unsigned plot = 0; is_open() && plot < card_.plots_in_use; ++plot) {
        if (card_.plots[plot].audit == label.word) {
            check(plot);
            card_.plots[plot].audit = 0;
        }
    }
}

void Window::check(unsigned plot) const
{
    for (const auto& [start, size] :
         {std::pair{start_of_plot(plot), plot_sizes[plot]}, {plot, 1}}) {
        const std::string wrong =
            difference(store_->bytes().slice(start, size), &card_.mirror[start]);
        if (!wrong.empty()) {
            fault(std::string(name_of(api_)) + ": at " + std::to_string(start) + " in its own " +
                  name_of(memory_) + " window, " + wrong);
        }
    }
    ++board().tally(api_).audits;
}

// An initiator's atomic that was not atomic would undo this, or be undone by it.
void Window::update_common_word()
{
    constexpr std::size_t own = common_word_size - 1;
    constexpr unsigned shift = 8 * own;
    const std::uint64_t change = dice_.word() >> shift;
    const std::uint64_t before = __atomic_fetch_xor(
        reinterpret_cast<std::uint64_t*>(store_->bytes().data), change << shift, __ATOMIC_SEQ_CST);
    if (static_cast<std::byte>(before >> shift) != card_.mirror[own]) {
        fault(std::string(name_of(api_)) + ": a peer's atomic undid the owner's");
    }
    card_.mirror[own] ^= static_cast<std::byte>(change);
}

}  // namespace zipc::soak
