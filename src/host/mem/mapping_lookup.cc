#include "host/mem/mapping_lookup.h"

#include "host/common/tuning.h"

namespace zipc::host {

void MappingLookup::Guard::find(MappingLookup& lookup, RemoteKey& key)
{
    const RemoteWindow& window = key.window();
    auto& hint = window.has_backing() && !window.key().is_revocable ? key.fast_path_hint()
                                                                    : key.slow_path_hint();
    if (visit_.emplace(lookup.visitor_, hint, window.backing())) {
        lookup.counters_.add(Counter::cache_hits);
        mapping_ = &**visit_;
        return;
    }
    visit_.reset();
    lease_ = lookup.importer_.try_map(window);
    if (lease_) {
        lease_->remember_in(hint);
        mapping_ = &**lease_;
    }
}

// No single use is enough, however large. An owner that was short of something leaves the question
// open, so it is asked again, ever more seldom.
void MappingLookup::count_use(const RemoteWindow& window, std::size_t length) noexcept
{
    constexpr unsigned most_inquiries_counted = 3;
    const GlobalWindowId id = window.backing();
    History& history = histories_[(raw(id.owner) + raw(id.window)) % histories_.size()];
    if (!(history.window == id)) {
        history = {id, 0, 0};
    }
    history.weight += tuning::weight_of_a_call + std::min(length, tuning::worth_an_inquiry / 2);
    if (history.weight >= tuning::worth_an_inquiry << 4 * history.inquiries) {
        history.weight = 0;
        if (window.owner()->rpc().post(UserMappingInquiry{window.key().window})) {
            history.inquiries = std::min(history.inquiries + 1, most_inquiries_counted);
        }
    }
}

}  // namespace zipc::host
