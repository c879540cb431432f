#include "heap/prefault.h"

#include "heap/kernel.h"

namespace zipc::heap {

bool PrefaultBudget::confirm(const Unconfirmed& entry) noexcept
{
    if (entry.segment->is_closed()) {
        return true;
    }
    if (!entry.segment->seems_written(entry.pages)) {
        return false;
    }
    allowance_ = std::min(limit_, allowance_ + 2 * entry.pages.count * page_size());
    return true;
}

Pages PrefaultBudget::grant(Segment& segment, Pages wanted, Reason reason) noexcept
{
    if (limit_ == 0) {
        return {};
    }
    remove_if([this](const Unconfirmed& entry) { return confirm(entry); });
    std::size_t left =
        std::min(limit_, allowance_ * (reason == Reason::advice ? trust_in_advice : 1)) /
        page_size();
    for (const Unconfirmed& entry : Span<Unconfirmed>{unconfirmed_.data(), count_}) {
        left -= std::min(left, entry.pages.count);
    }
    const Pages granted = wanted.shared_with({wanted.first, left}).inner(pages_per_huge_page());
    Unconfirmed* last = count_ != 0 ? &unconfirmed_[count_ - 1] : nullptr;
    if (granted.count == 0 || (reason == Reason::advice && granted.count != wanted.count)) {
        return {};
    }
    if (count_ < unconfirmed_.size()) {
        unconfirmed_[count_++] = {&segment, granted};
    } else if (last->segment == &segment && last->pages.end() == granted.first) {
        last->pages.count += granted.count;
    } else {
        return {};
    }
    return granted;
}

void PrefaultBudget::settle(Segment& segment, Pages pages) noexcept
{
    remove_if([&](Unconfirmed& entry) {
        if (entry.segment != &segment || entry.pages.shared_with(pages).count == 0) {
            return false;
        }
        if (confirm(entry)) {
            return true;
        }
        // Pages go back from the top down, so those below may still be in use.
        entry.pages = Pages::between(entry.pages.first, pages.first);
        allowance_ = std::min(limit_, std::max(least_allowance, allowance_ / 2));
        return entry.pages.count == 0;
    });
}

// The kernel collapses only a range that has some page already. Both calls came by Linux 6.1.
bool prefault(Bytes bytes) noexcept
{
    constexpr std::size_t step = 16 * huge_page;
    for (std::size_t done = 0; done < bytes.size; done += step) {
        const Bytes part = bytes.slice(done, std::min(step, bytes.size - done));
        for (std::size_t offset = 0; offset < part.size; offset += huge_page) {
            kernel::advise(part.slice(offset, page_size()), kernel::advice_populate_read);
        }
        if (!kernel::advise(part, kernel::advice_collapse) && errno != EAGAIN) {
            return errno != EINVAL;
        }
    }
    return true;
}

}  // namespace zipc::heap
