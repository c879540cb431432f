#include "window.h"

#include "support/pattern.h"

namespace zipc::soak {

Window::Window(Incarnation self, Api api, Memory memory, Transport& transport, Random& random)
    : self_(self),
      api_(api),
      memory_(memory),
      transport_(transport),
      random_(random),
      info_(shared().transport(rank_of(self), api).windows[raw(memory)])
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
    for (WindowPart& part : info_.parts) {
        holds_all = try_to_take(part) && holds_all;
    }
    if (!holds_all) {
        return false;
    }
    for (unsigned part = 0; is_open() && part < info_.parts_in_use; ++part) {
        if (info_.parts[part].audit == 0) {
            check(part);
        }
    }
    store_.reset();
    if (is_wanted) {
        open();
    }
    return true;
}

bool Window::try_to_take(WindowPart& part) const
{
    Incarnation holder = part.holder;
    const bool is_free = holder == Incarnation::none || shared().has_ended(holder);
    if (holder != self_ && !(is_free && part.holder.compare_exchange_strong(holder, self_))) {
        check_patience(closing_time_, "a part held by", api_, holder);
        return false;
    }
    const MessageHeader awaited{part.audit};
    if (is_open() && awaited.word != 0 && !shared().has_ended(awaited.sender())) {
        check_patience(closing_time_, "a message from", api_, awaited.sender());
        return false;
    }
    return true;
}

void Window::open()
{
    using namespace std::chrono_literals;
    info_.parts_in_use = part_count - (random_.one_in(4) ? 0 : 1);
    store_ =
        std::make_unique<BackingMemory>(transport_, memory_, start_of_part(info_.parts_in_use));
    const Bytes bytes = store_->bytes();
    test::fill(bytes, random_.word());
    std::copy(bytes.begin(), bytes.end(), info_.mirror.begin());
    const Offer offer = store_->offer();
    info_.owner = self_;
    ++info_.edition;
    info_.address = offer.address;
    info_.key.write(offer.key);
    for (WindowPart& part : info_.parts) {
        part.audit = 0;
        part.holder = Incarnation::none;
    }
    closing_time_ = Clock::now() + random_.up_to(6s);
    ++shared().totals(api_).windows;
}

void Window::audit(MessageHeader label)
{
    for (unsigned part = 0; is_open() && part < info_.parts_in_use; ++part) {
        if (info_.parts[part].audit == label.word) {
            check(part);
            info_.parts[part].audit = 0;
        }
    }
}

void Window::check(unsigned part) const
{
    for (const auto& [start, size] :
         {std::pair{start_of_part(part), part_sizes[part]}, {part, 1}}) {
        const std::string wrong =
            difference(store_->bytes().slice(start, size), &info_.mirror[start]);
        if (!wrong.empty()) {
            fault(std::string(name_of(api_)) + ": at " + std::to_string(start) + " in its own " +
                  name_of(memory_) + " window, " + wrong);
        }
    }
    ++shared().totals(api_).audits;
}

// An initiator's atomic that was not atomic would undo this, or be undone by it.
void Window::update_common_word()
{
    constexpr std::size_t own = common_word_size - 1;
    constexpr unsigned shift = 8 * own;
    const std::uint64_t change = random_.word() >> shift;
    const std::uint64_t before = __atomic_fetch_xor(
        reinterpret_cast<std::uint64_t*>(store_->bytes().data), change << shift, __ATOMIC_SEQ_CST);
    if (static_cast<std::byte>(before >> shift) != info_.mirror[own]) {
        fault(std::string(name_of(api_)) + ": a peer's atomic undid the owner's");
    }
    info_.mirror[own] ^= static_cast<std::byte>(change);
}

}  // namespace zipc::soak
