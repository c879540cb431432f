#include "heap/segment.h"

#include "heap/kernel.h"

#include <array>
#include <utility>

namespace zipc::heap {

Shortage Segment::open(std::size_t size) noexcept
{
    constexpr std::size_t bitmaps = 6;
    const std::size_t pages = size / page_size();
    const std::size_t words = FreePages::words_for(pages);
    tables_.size = words * (bitmaps * sizeof(Bitmap::Word) + 2 * sizeof(FreePages::Runs)) +
                   pages * sizeof(*block_lengths_);
    tables_.data = kernel::map({nullptr, tables_.size}, kernel::read_write, kernel::private_memory);
    if (tables_.data == nullptr) {
        return "there is no memory for its tables; raise the job's memory limits";
    }
    kernel::advise(tables_, MADV_NOHUGEPAGE);
    Bytes bytes{nullptr, size};
    if (const Shortage shortage = file_.create(bytes)) {
        kernel::unmap(tables_);
        return shortage;
    }
    auto* next = reinterpret_cast<Bitmap::Word*>(tables_.data);
    for (Bitmap* bitmap : {&dirty_, &altered, &unshared, &wiped, &deferred}) {
        *bitmap = Bitmap(std::exchange(next, next + words));
    }
    auto* tree = reinterpret_cast<FreePages::Runs*>(next + words);
    free_ = FreePages({next, words}, tree);
    free_.add({0, pages});
    block_lengths_ = reinterpret_cast<std::uint32_t*>(tree + 2 * words);
    is_closed_ = false;
    dirty_count_ = unmapped_count_ = 0;
    start_ = bytes.data;
    size_ = size;
    return nullptr;
}

void Segment::destroy() noexcept
{
    size_ = dirty_count_ = 0;
    file_.close();
    kernel::unmap(tables_);
}

Pages Segment::pages_under(Range addresses) const noexcept
{
    const Range own = range();
    if (own.length == 0 || !own.overlaps(addresses)) {
        return {};
    }
    return Pages::between((std::max(addresses.base, own.base) - own.base) / page_size(),
                          divide_up(std::min(addresses.end(), own.end()) - own.base, page_size()));
}

std::optional<Pages> Segment::find_room(std::size_t count, std::size_t alignment) const noexcept
{
    const auto room = free_.first_fit(count + (alignment - 1) / page_size());
    if (!room) {
        return std::nullopt;
    }
    const std::size_t skipped = -raw(address_of(bytes_of(*room).data)) & (alignment - 1);
    return Pages{room->first + skipped / page_size(), count};
}

bool Segment::is_free(Pages pages) const noexcept
{
    return pages.end() <= all().count && free_.bits().find(false, pages) == pages.end();
}

Segment::Grant Segment::take(Pages pages) noexcept
{
    Grant grant{pages,
                Pages::between(dirty_.find(true, pages), dirty_.find_last(true, pages)),
                dirty_.count(pages),
                {}};
    if (grant.dirty_count != pages.count) {
        const std::size_t unit = pages_per_huge_page();
        const Pages around = pages.outer(unit);
        const Pages free =
            Pages::between(free_.bits().find_last(false, Pages::between(around.first, pages.first)),
                           free_.bits().find(false, Pages::between(pages.end(), around.end())));
        dirty_.for_each_run(false, free, [&](Pages clean) {
            if (clean.inner(unit).count > grant.untouched.count) {
                grant.untouched = clean.inner(unit);
            }
        });
    }
    free_.remove(pages);
    dirty_.clear(pages);
    dirty_count_ -= grant.dirty_count;
    return grant;
}

Pages Segment::block_around(std::size_t page) const noexcept
{
    std::size_t first = page;
    while (first != 0 && block_lengths_[first] == 0) {
        --first;
    }
    return block_at(first).end() > page ? block_at(first) : Pages{};
}

void Segment::give_back(Pages pages, Contents contents) noexcept
{
    free_.add(pages);
    if (contents == Contents::dirty) {
        mark_dirty(pages);
    } else {
        deferred.clear(pages.inner(pages_per_huge_page()));
    }
}

void Segment::mark_dirty(Pages pages) noexcept
{
    free_.bits().for_each_run(true, pages, [this](Pages run) {
        dirty_count_ += run.count - dirty_.count(run);
        dirty_.set(run);
    });
}

void Segment::mark_all_private() noexcept
{
    mark_unshared(all());
    dirty_.clear(all());
    dirty_count_ = 0;
}

// It reads samples through the file, since the program may have protected its mapping.
bool Segment::seems_written(Pages pages) const noexcept
{
    constexpr std::size_t samples = 8;
    constexpr std::array<std::byte, 256> zeros{};
    if (!file_.is_open()) {
        return false;
    }
    std::size_t written = 0;
    for (std::size_t index = 0; index < samples; ++index) {
        const std::size_t page = pages.first + pages.count * (2 * index + 1) / (2 * samples);
        auto sample = zeros;
        kernel::read_all_at(file_.descriptor(), {sample.data(), sample.size()},
                            page * page_size() + index * sample.size());
        written += sample != zeros ? 1 : 0;
    }
    return written >= samples / 2;
}

Pages Segment::last_dirty(Pages within, std::size_t unit) const noexcept
{
    Pages run = dirty_count_ != 0 ? dirty_.last_run(true, within) : Pages{};
    while (run.count != 0 && run.inner(unit).count == 0) {
        run = dirty_.last_run(true, Pages::between(within.first, run.first));
    }
    return run.inner(unit);
}

Pages Segment::first_free_huge_pages(Pages within) const noexcept
{
    Pages run = free_.bits().first_run(true, within);
    while (run.count != 0 && run.inner(pages_per_huge_page()).count == 0) {
        run = free_.bits().first_run(true, Pages::between(run.end(), within.end()));
    }
    return run.inner(pages_per_huge_page());
}

}  // namespace zipc::heap
