#include "differential/program.h"

#include "base/ids.h"
#include "support/ucp_session.h"
#include "uct/abi.h"

#include <algorithm>
#include <random>

namespace zipc::test::differential {
namespace {

class Generator {
public:
    explicit Generator(std::uint64_t seed) : random_(seed) {}

    Program program() &&
    {
        choose_surroundings();
        while (program_.first_kinds.size() < std::size_t{program_.ranks} * regions_per_rank) {
            program_.first_kinds.push_back(memory_kind());
        }
        constexpr std::size_t most_added_at_once = 3;
        for (const std::size_t length = 6 + below(max_steps / 2 - most_added_at_once);
             program_.steps.size() < length;) {
            add_steps();
        }
        return std::move(program_);
    }

private:
    // Not the standard distributions, which differ between libraries.
    std::size_t below(std::size_t limit) { return random_() % limit; }
    bool one_in(std::size_t cases) { return below(cases) == 0; }

    template <typename T>
    T one_of(std::initializer_list<T> choices)
    {
        return choices.begin()[below(choices.size())];
    }

    void maybe_set(const char* name, std::initializer_list<const char*> values)
    {
        if (one_in(3)) {
            program_.settings.emplace_back(name, one_of(values));
        }
    }

    void choose_surroundings()
    {
        program_.ranks = one_of<Rank>({2, 2, 3, max_ranks});
        program_.handles_peer_failure = one_in(3);
        program_.has_nic = !program_.handles_peer_failure && one_in(4);
        program_.forbids_the_kernel_path = !program_.has_nic && one_in(8);
        program_.has_older_kernel = one_in(5);
        program_.selects_only_zipc = !program_.has_nic && one_in(2);
        if (ucx_minor() >= 16) {
            maybe_set("UCX_FENCE_MODE", {"weak", "strong"});
            if (one_in(4)) {
                program_.settings.emplace_back("UCX_PROTO_ENABLE", "n");
                has_one_sided_ = ucx_minor() < 22;  // Its older protocols carry only messages.
            }
        }
        maybe_set("UCX_RNDV_SCHEME", {"put_zcopy", "put_zcopy", "get_zcopy"});
        program_.settings.emplace_back("UCX_ZIPC_CORE_DISTANCE",
                                       one_of({"auto", "near", "medium", "far"}));
        maybe_set("UCX_RNDV_THRESH", {"1k", "32k"});
    }

    MemorySource mapped_source()
    {
        return one_of({MemorySource::memfd, MemorySource::memfd, MemorySource::named_shm,
                       MemorySource::unlinked_shm, MemorySource::system_v, MemorySource::tmpfs_file,
                       MemorySource::anonymous, MemorySource::private_file});
    }

    MemoryKind memory_kind()
    {
        if (one_in(2)) {
            return mapped_source();
        }
        return one_of({Allocator::malloc, Allocator::malloc, Allocator::ucx, Allocator::ucx,
                       Allocator::ucx_at_fixed_address});
    }

    // Every power of two is as likely as the next, and its neighbours are likelier than the rest.
    std::size_t length_up_to(std::size_t limit)
    {
        const std::size_t power = std::size_t{1} << below(22);
        return std::min(limit, one_in(2) ? power - 1 + below(3) : power + below(power));
    }

    Place place(Rank rank, std::size_t length)
    {
        const auto region = static_cast<unsigned>(below(regions_per_rank));
        return {rank, region, one_in(3) ? 0 : below(region_size - length + 1)};
    }

    std::pair<Rank, Rank> two_ranks()
    {
        const auto first = static_cast<Rank>(below(program_.ranks));
        return {first, (first + 1 + below(program_.ranks - 1)) % program_.ranks};
    }

    Message message(std::size_t length)
    {
        using Api = Message::Api;
        const auto [from, to] = two_ranks();
        return {place(from, length),
                place(to, length),
                length,
                one_of({Api::tag, Api::tag, Api::synchronous_tag, Api::scattered_tag, Api::active}),
                one_in(2),
                one_in(4),
                one_of({1U, 1U, 6U})};
    }

    Access access(std::size_t room, std::size_t windows, const std::vector<Access>& earlier)
    {
        using Verb = Access::Verb;
        const bool is_atomic = !program_.handles_peer_failure && one_in(3);
        const Verb verb =
            is_atomic ? one_of({Verb::add, Verb::fetch_and_add, Verb::swap, Verb::compare_and_swap})
                      : one_of({Verb::put, Verb::get});
        const std::size_t length = is_atomic ? one_of<std::size_t>({4, 8}) : length_up_to(room / 2);
        const std::size_t offset =
            std::min(earlier.empty() || one_in(2) ? below(region_size)
                                                  : earlier[below(earlier.size())].offset,
                     region_size - length);
        return {verb, is_atomic ? offset / length * length : offset, length,
                static_cast<unsigned>(below(windows))};
    }

    // UCP leaves the order of accesses open, unless a fence or a flush lies between them.
    OneSided one_sided()
    {
        using Verb = Access::Verb;
        const auto [initiator, target] = two_ranks();
        OneSided step{place(initiator, region_size), place(target, region_size), {}, {}};
        for (std::size_t left = below(OneSided::max_windows), end = 0; left != 0; --left) {
            step.window_ends.push_back(end += 8 * (1 + below(region_size / 8 / 3)));
        }
        step.window_ends.push_back(region_size);
        std::vector<Access> unordered;
        for (std::size_t left = 1 + below(one_in(4) ? 200 : 12), room = region_size;
             left != 0 && room >= page; --left) {
            const Access next = access(room, step.window_ends.size(), step.accesses);
            const auto conflicts = [&next](const Access& other) {
                return (next.verb != Verb::get || other.verb != Verb::get) &&
                       Range{Address{next.offset}, next.length}.overlaps(
                           {Address{other.offset}, other.length});
            };
            if (one_in(16) || std::any_of(unordered.begin(), unordered.end(), conflicts)) {
                step.accesses.push_back({one_of({Verb::fence, Verb::flush})});
                unordered.clear();
            }
            step.accesses.push_back(unordered.emplace_back(next));
            room -= round_up(next.length, sizeof(std::uint64_t));
        }
        return step;
    }

    // In memory that UCP has mapped, the request needs its handle in order to end; see
    // docs/capabilities.md.
    ForcedClose forced_close(Rank sender, Rank receiver)
    {
        const MemoryKind kind = memory_kind();
        const bool is_mapped = kind == MemoryKind(Allocator::ucx) ||
                               kind == MemoryKind(Allocator::ucx_at_fixed_address);
        // If the receiver closes, the sender's UCX 1.13 may fail an assertion, on stock too.
        const bool sender_closes = one_in(2) || !ZIPC_SINCE(14);
        return {sender,
                receiver,
                sender_closes,
                kind,
                (1 + below(16)) * MiB,
                one_in(3) || is_mapped,
                std::chrono::microseconds(below(1000))};
    }

    // It hits the pages at that place, unless it is to hit all.
    Step memory_change(Place at)
    {
        using Way = Remapping::Way;
        const Place region{at.rank, at.region, 0};
        if (one_in(4)) {
            return Reallocation{region, memory_kind()};
        }
        const std::size_t start =
            one_in(2) ? 0 : std::min(at.offset / page * page, region_size - page);
        const std::size_t pages = (region_size - start) / page;
        return Remapping{{at.rank, at.region, start},
                         page * (start == 0 ? pages : 1 + below(pages)),
                         mapped_source(),
                         one_of({Way::mmap, Way::mremap, Way::mremap, Way::discard})};
    }

    // Transports cache what they learn of a buffer, so the same use comes before and after a
    // change.
    void add_reuse()
    {
        Message sent = message(region_size / 8 + below(region_size / 2));
        sent.repeats = 6;
        const OneSided accessed = one_sided();
        const bool is_message = !one_in(3) || !has_one_sided_;
        const Step use = is_message ? Step(sent) : Step(accessed);
        const Place place = is_message ? one_of({sent.from, sent.from, sent.to})
                                       : one_of({accessed.remote, accessed.remote, accessed.local});
        program_.steps.insert(program_.steps.end(), {use, memory_change(place), use});
    }

    void add_steps()
    {
        const auto [first, second] = two_ranks();
        const std::size_t length = length_up_to(region_size);
        std::vector<Step>& steps = program_.steps;
        switch (below(10)) {
        case 0:
        case 1:
            return add_reuse();
        case 2:
            steps.emplace_back(CancelledReceive{place(first, length), place(second, length), length,
                                                static_cast<unsigned>(below(40))});
            return;
        case 3:
            steps.push_back(one_in(2) ? Fork{first} : memory_change(place(first, page)));
            return;
        case 4:
        case 5:
            if (program_.handles_peer_failure) {
                steps.emplace_back(forced_close(first, second));
            } else if (has_one_sided_) {
                const Place word = place(first, page);
                steps.emplace_back(Contention{{word.rank, word.region, word.offset / 8 * 8},
                                              static_cast<unsigned>(1 + below(50))});
            }
            return;
        case 6:
        case 7:
            steps.push_back(has_one_sided_ ? Step(one_sided()) : Step(message(length)));
            return;
        default:
            steps.emplace_back(message(length));
        }
    }

    std::mt19937_64 random_;
    Program program_;
    bool has_one_sided_ = true;
};

}  // namespace

Program generate(std::uint64_t seed)
{
    return Generator(seed).program();
}

}  // namespace zipc::test::differential
