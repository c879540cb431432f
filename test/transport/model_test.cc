// Random operations from several processes and threads, over every path, against a model.
// --gtest_random_seed=N picks other sequences.

#include "support/completion.h"
#include "support/fixture.h"
#include "support/party.h"
#include "support/restrictions.h"

#include <deque>
#include <random>
#include <thread>

namespace zipc::test {
namespace {
namespace model {

constexpr std::size_t processes = 3;
constexpr std::size_t threads_each = 2;
constexpr std::size_t steps_each = 300;
constexpr std::size_t kinds = all_window_kinds.size();

// Each window holds a counter that all threads add to, and then a region for each thread.
constexpr unsigned longest_log2 = 21;
constexpr std::size_t longest = std::size_t{1} << longest_log2;
constexpr std::size_t region_size = longest + 1000;

constexpr std::size_t region_start(std::size_t thread)
{
    return sizeof(std::uint64_t) + thread * region_size;
}

// The owner's threads are ordered by way of another process, which ThreadSanitizer cannot see.
[[gnu::no_sanitize_thread]] std::uint64_t digest(const std::byte* bytes, std::size_t size)
{
    const auto* words = reinterpret_cast<const std::uint64_t*>(bytes);
    std::uint64_t hash = 0;
    for (std::size_t index = 0; index < size / sizeof(hash); ++index) {
        hash = (hash ^ words[index] ^ (hash >> 29U)) * 0x9e3779b97f4a7c15;
    }
    return hash;
}

// A message: what the owner must see in a window by the time it arrives.
struct Claim {
    std::size_t kind;
    std::size_t offset;
    std::size_t size;
    std::uint64_t digest;
};

// What one thread did.
struct Tally {
    std::array<std::uint64_t, kinds> added;
    std::array<std::uint64_t, kinds> digests;
    std::uint64_t claims;
    std::uint64_t put_bytes;
    std::uint64_t get_bytes;
    std::uint64_t abandoned_get_bytes;
    std::uint64_t atomics;
};
using Tallies = std::array<Tally, threads_each>;

class Initiator {
public:
    Initiator(const UctAddress& owner, const std::vector<Offer>& offers, Bytes noise,
              std::size_t thread, std::uint64_t seed)
        : ep_(session_.connect(owner)),
          noise_(noise),
          start_(region_start(thread)),
          random_(mix(seed + 1, thread))
    {
        for (const Offer& offer : offers) {
            remotes_.emplace_back(session_, ep_, offer);
            models_.emplace_back(region_size);
        }
    }

    Tally run()
    {
        for (std::size_t step = 0; step < steps_each && !testing::Test::HasFailure(); ++step) {
            kind_ = below(3) == 0 ? below(kinds) : kind_;
            take_step();
        }
        for (kind_ = 0; kind_ < kinds; ++kind_) {
            claim();
            get(0, region_size, Layout::zcopy);
            tally_.digests[kind_] = digest(models_[kind_].data(), region_size);
        }
        kind_ = 0;
        flush();
        return tally_;
    }

private:
    // A get or a fetch, which is checked at the next flush.
    struct Read {
        Blob expected;
        Blob actual;
        std::size_t kind;
        std::size_t offset;
        CountedCompletion done{};
        bool goes_on = false;
    };

    std::size_t below(std::size_t limit) { return random_() % limit; }

    void take_step()
    {
        const Layout layout = all_layouts[below(all_layouts.size())];
        const std::size_t size_log2 = below(layout == Layout::bcopy    ? 17
                                            : layout == Layout::short_ ? 18
                                                                       : longest_log2 + 1);
        const std::size_t size = 1 + below(std::size_t{1} << size_log2);
        // Most operations overlap the last one, or their order would not matter.
        const std::size_t place = below(4) == 0 ? below(region_size) : last_offset_ + below(16);
        const std::size_t offset = last_offset_ = std::min(place, region_size - size);
        const std::size_t choice = below(100);
        if (choice < 30) {
            put(offset, size, layout);
        } else if (choice < 55) {
            get(offset, size, layout);
        } else if (choice < 70) {
            apply_in_region(offset / 8 * 8);
        } else if (choice < 78) {
            add_to_counter();
        } else if (choice < 82) {
            put_a_run();
        } else if (choice < 87) {
            claim();
        } else if (choice < 91) {
            must(uct_ep_fence(ep_, 0));
        } else if (choice < 95) {
            uct_worker_progress(session_.worker);
        } else {
            flush();
        }
    }

    void post_put(Bytes source, std::size_t offset, Layout layout)
    {
        session_.retry([&] { return remotes_[kind_].start_put(source, start_ + offset, layout); });
    }

    Bytes model_put(std::size_t offset, std::size_t size)
    {
        const Bytes source = noise_.slice(below(noise_.size - size), size);
        std::memcpy(&models_[kind_][offset], source.data, size);
        tally_.put_bytes += size;
        return source;
    }

    void put(std::size_t offset, std::size_t size, Layout layout)
    {
        post_put(model_put(offset, size), offset, layout);
    }

    // With nothing between the calls, so that they form a batch.
    void put_a_run()
    {
        const std::size_t size = 1 + below(40 * KiB);
        std::array<Bytes, 12> sources;
        for (std::size_t index = 0; index < sources.size(); ++index) {
            sources[index] = model_put(index * (size + 1), size);
        }
        for (std::size_t index = 0; index < sources.size(); ++index) {
            post_put(sources[index], index * (size + 1), Layout::zcopy);
        }
        last_offset_ = (sources.size() - 1) * size;
    }

    Read& expect_read(std::size_t offset, std::size_t size)
    {
        const std::byte* first = &models_[kind_][offset];
        return reads_.emplace_back(Read{{first, first + size}, Blob(size), kind_, offset});
    }

    void post_read(Read& read, const std::function<ucs_status_t()>& start) const
    {
        session_.retry([&] {
            const ucs_status_t status = start();
            read.goes_on = status == UCS_INPROGRESS;
            return status;
        });
    }

    void get(std::size_t offset, std::size_t size, Layout layout)
    {
        Read& read = expect_read(offset, size);
        post_read(read, [&] {
            const ucs_status_t status =
                remotes_[kind_].start_get(all_of(read.actual), start_ + offset, layout, &read.done);
            // A short get that gives up on a slow target may have moved some of its bytes.
            const bool gave_up = status == UCS_ERR_NO_RESOURCE && layout == Layout::short_;
            tally_.abandoned_get_bytes += gave_up ? size : 0;
            return status;
        });
        tally_.get_bytes += size;
    }

    void apply_in_region(std::size_t offset)
    {
        const auto operation = static_cast<uct_atomic_op_t>(below(UCT_ATOMIC_OP_LAST));
        AtomicCall call{operation, below(2) == 0 ? std::size_t{4} : 8,
                        operation >= UCT_ATOMIC_OP_SWAP || below(2) == 0, random_()};
        std::memcpy(&call.expected, &models_[kind_][offset], call.width);
        call.expected += below(2);
        Read& read = expect_read(offset, call.fetches ? call.width : 0);
        call.model(&models_[kind_][offset]);
        auto* result = reinterpret_cast<std::uint64_t*>(read.actual.data());
        post_read(read,
                  [&] { return call.start(remotes_[kind_], start_ + offset, result, &read.done); });
        ++tally_.atomics;
    }

    void add_to_counter()
    {
        const AtomicCall call{UCT_ATOMIC_OP_ADD, 8, false, random_()};
        session_.retry([&] { return call.start(remotes_[kind_], 0, nullptr, nullptr); });
        tally_.added[kind_] += call.value;
        ++tally_.atomics;
    }

    // The first fence keeps the message behind earlier writes, and the second, later ones behind
    // it.
    void claim()
    {
        const std::size_t offset = last_offset_ / 8 * 8;
        const std::size_t size = std::min(64 * KiB, region_size - offset);
        Claim claim{kind_, start_ + offset, size, digest(&models_[kind_][offset], size)};
        const Layout layout = all_layouts[below(all_layouts.size())];
        must(uct_ep_fence(ep_, 0));
        session_.retry([&] {
            return send_message(ep_, {reinterpret_cast<std::byte*>(&claim), sizeof(claim)}, layout);
        });
        must(uct_ep_fence(ep_, 0));
        ++tally_.claims;
    }

    void flush()
    {
        must(remotes_[kind_].flush());
        for (const Read& read : reads_) {
            EXPECT_EQ(read.done.runs, read.goes_on ? 1 : 0);
            EXPECT_EQ(read.done.status, UCS_OK);
            EXPECT_TRUE(read.actual == read.expected)
                << read.actual.size() << " bytes at " << start_ + read.offset << " of the "
                << name_of(all_window_kinds[read.kind]) << " window";
        }
        reads_.clear();
    }

    std::deque<Read> reads_;  // Outlives the endpoint, which may still complete some.
    UctSession session_;
    uct_ep_h ep_;
    std::deque<UctRemote> remotes_;
    std::vector<Blob> models_;
    Bytes noise_;
    std::size_t start_;
    std::mt19937_64 random_;
    std::size_t kind_ = 0;
    std::size_t last_offset_ = 0;
    Tally tally_{};
};

void own(const std::vector<Wire>& wires)
{
    UctParty party;
    std::vector<std::unique_ptr<Party::Window>> windows;
    windows.reserve(kinds);
    for (const WindowKind kind : all_window_kinds) {
        windows.push_back(party.expose(kind, region_start(processes * threads_each)));
    }
    std::uint64_t claims = 0;
    party.session.on_message = [&](Bytes message) {
        Claim claim{};
        ASSERT_EQ(message.size, sizeof(claim));
        std::memcpy(&claim, message.data, sizeof(claim));
        EXPECT_EQ(digest(windows.at(claim.kind)->bytes.data + claim.offset, claim.size),
                  claim.digest)
            << "at " << claim.offset << " of window " << claim.kind;
        ++claims;
    };
    for (const Wire& wire : wires) {
        static_cast<void>(party.session.swap_addresses(wire));
        for (const auto& window : windows) {
            window->offer.send(wire);
        }
    }
    std::vector<Tally> tallies;
    for (const Wire& wire : wires) {
        for (unsigned round = 0; !wire.has_input(); ++round) {
            for (unsigned turn = 0; turn < 10000; ++turn) {
                party.progress();
            }
            const std::chrono::milliseconds pause{2};
            if (round % 2 == 0) {
                std::this_thread::sleep_for(pause);
            } else {
                static_cast<void>(party.session.sleep(pause));
            }
        }
        const auto theirs = wire.receive_value<Tallies>();
        tallies.insert(tallies.end(), theirs.begin(), theirs.end());
    }
    for (std::size_t kind = 0; kind < kinds; ++kind) {
        std::byte* bytes = windows[kind]->bytes.data;
        std::uint64_t added = 0;
        for (std::size_t thread = 0; thread < tallies.size(); ++thread) {
            added += tallies[thread].added[kind];
            EXPECT_EQ(digest(bytes + region_start(thread), region_size),
                      tallies[thread].digests[kind]);
        }
        EXPECT_EQ(__atomic_load_n(reinterpret_cast<std::uint64_t*>(bytes), __ATOMIC_SEQ_CST),
                  added);
    }
    for (const Tally& tally : tallies) {
        claims -= tally.claims;
    }
    EXPECT_EQ(claims, 0);
}

Tallies initiate(const Wire& wire, std::size_t process, std::uint64_t seed)
{
    // It keeps the process's view of the owner alive, even if the threads do not overlap.
    UctSession keeper;
    const UctAddress owner = keeper.swap_addresses(wire);
    keeper.connect(owner);
    const std::vector offers{Offer::receive(wire), Offer::receive(wire), Offer::receive(wire)};
    Blob noise = pattern(longest + 64 * KiB, process);
    Tallies tallies{};
    std::array<std::thread, threads_each> threads;
    for (std::size_t index = 0; index < threads_each; ++index) {
        threads[index] = std::thread([&, index] {
            const std::size_t thread = process * threads_each + index;
            EXPECT_NO_THROW(tallies[index] =
                                Initiator(owner, offers, all_of(noise), thread, seed).run());
        });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    wire.send_value(tallies);
    return tallies;
}

}  // namespace model

class Model : public ProcessTest {
protected:
    void check(void (*prepare)(), void (*also_check)(const CounterValues&)) const
    {
        const std::uint64_t seed = testing::GTEST_FLAG(random_seed);
        Job job;
        job.spokes = model::processes;
        job.hub = [&](const std::vector<Wire>& wires) {
            prepare();
            model::own(wires);
        };
        job.spoke = [&](const Wire& wire, std::size_t process) {
            prepare();
            CounterValues sums;
            CounterValues allowed_excess;
            for (const model::Tally& tally : model::initiate(wire, process, seed)) {
                sums["put_bytes"] += tally.put_bytes;
                sums["get_bytes"] += tally.get_bytes;
                allowed_excess["get_bytes"] += tally.abandoned_get_bytes;
                sums["atomics"] += tally.atomics;
                sums["am_bytes"] += tally.claims * sizeof(model::Claim);
            }
            const CounterValues values = counters();
            for (const auto& [name, sum] : sums) {
                EXPECT_GE(values.at(name), sum) << name;
                EXPECT_LE(values.at(name), sum + allowed_excess[name]) << name;
            }
            for (const char* name : {"mapped_bytes", "served_bytes", "served_atomics"}) {
                EXPECT_GT(values.at(name), 0) << name;
            }
            also_check(values);
        };
        run(job);
    }
};

TEST_F(Model, ProcessesAndThreadsOnEveryPath)
{
    check([] {},
          [](const CounterValues& values) {
              EXPECT_GT(values.at("kernel_bytes"), 0);
              EXPECT_GT(values.at("batches"), 0);
          });
}

TEST_F(Model, ProcessesAndThreadsWithTracingForbidden)
{
    check(forbid_the_kernel_path, [](const CounterValues& values) {
        EXPECT_EQ(values.at("kernel_bytes"), 0);
        EXPECT_TRUE(logged_once("the kernel forbids access"));
    });
}

}  // namespace
}  // namespace zipc::test
