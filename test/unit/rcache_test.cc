#include "rcache/cache.h"
#include "support/fixture.h"

#include <random>
#include <set>
#include <thread>

namespace zipc::test {
namespace {

using Name = unsigned;
using Names = std::vector<Name>;
constexpr Name key_count = 12;

constexpr std::size_t size_of(Name key)
{
    return 1 + key % 5;
}

// How many regions of each key are open.
using OpenCounts = std::array<std::atomic<int>, key_count>;

class FakeRegion {
public:
    FakeRegion(OpenCounts& open, Name key)
        : open_(&open[key]), contents_(std::make_unique<Name>(key))
    {
        ++*open_;
    }

    [[nodiscard]] std::size_t size() const { return size_of(key()); }

    // On the heap, so that sanitizers see any use after closing.
    [[nodiscard]] Name key() const { return *contents_; }

private:
    struct Close {
        void operator()(std::atomic<int>* open) const { --*open; }
    };
    std::unique_ptr<std::atomic<int>, Close> open_;
    std::unique_ptr<Name> contents_;
};

struct ConstantHash {
    std::size_t operator()(Name /*key*/) const { return 42; }
};

// The cache's rules, with no regard for cost.
class Model {
public:
    struct Entry {
        Name key;
    };
    using Lease = std::shared_ptr<Entry>;

    explicit Model(CacheLimits limits) : limits_(limits) {}

    Lease acquire(Name key)
    {
        Lease lease = find(key) ? find(key) : std::make_shared<Entry>(Entry{key});
        lru_.remove(lease);
        lru_.push_back(lease);
        evict();
        return lease;
    }

    void release(Lease lease)
    {
        if (lease.use_count() == 2 && find(lease->key) == lease) {
            lru_.remove(lease);
            lru_.push_back(lease);
        }
        lease.reset();
        evict();
    }

    void visit(Name key)
    {
        if (lru_.size() >= limits_.entries / 2 || bytes() >= limits_.bytes / 2) {
            acquire(key);
        }
    }

    void invalidate(Name key) { lru_.remove(find(key)); }

    [[nodiscard]] Lease find(Name key) const
    {
        for (const Lease& entry : lru_) {
            if (entry->key == key) {
                return entry;
            }
        }
        return nullptr;
    }

    [[nodiscard]] Names keys() const
    {
        Names keys;
        for (const Lease& entry : lru_) {
            keys.push_back(entry->key);
        }
        return keys;
    }

private:
    [[nodiscard]] std::size_t bytes() const
    {
        std::size_t sum = 0;
        for (const Lease& entry : lru_) {
            sum += size_of(entry->key);
        }
        return sum;
    }

    void evict()
    {
        for (auto entry = lru_.begin(); entry != lru_.end();) {
            const bool over = lru_.size() > limits_.entries || bytes() > limits_.bytes;
            entry = over && entry->use_count() == 1 ? lru_.erase(entry) : std::next(entry);
        }
    }

    CacheLimits limits_;
    std::list<Lease> lru_;
};

template <typename Hash>
class Cache : public testing::Test {
protected:
    using Subject = MappingCache<Name, FakeRegion, Hash>;
    using Lease = typename Subject::Lease;
    using Visit = typename Subject::Visit;

    Lease acquire(Subject& cache, Name key)
    {
        return std::move(*cache.acquire(key, [&] { return Result(FakeRegion(open_, key)); }));
    }

    std::unique_ptr<Lease> hold(Subject& cache, Name key)
    {
        return std::make_unique<Lease>(acquire(cache, key));
    }

    void use(Subject& cache, Name key) { EXPECT_EQ(acquire(cache, key)->key(), key); }

    static void invalidate(Subject& cache, Name outdated)
    {
        cache.invalidate_if([=](Name key, const FakeRegion&) { return key == outdated; });
    }

    void TearDown() override
    {
        for (const auto& open : open_) {
            EXPECT_EQ(open, 0);
        }
    }

    OpenCounts open_{};
};

using Hashes = testing::Types<std::hash<Name>, ConstantHash>;
TYPED_TEST_SUITE(Cache, Hashes);

TYPED_TEST(Cache, PinnedEntryIsPassedOverByEvictionThenInvalidatedByAMissThenReleased)
{
    typename TestFixture::Subject cache({2, SIZE_MAX});
    auto pinned = this->hold(cache, 0);
    this->use(cache, 1);
    this->use(cache, 2);
    EXPECT_EQ(cache.keys_oldest_first(), (Names{0, 2}));
    EXPECT_EQ(cache.first_broken_invariant(), std::nullopt);

    EXPECT_TRUE(cache.acquire(3, [&] {
        this->invalidate(cache, 0);
        return Result(FakeRegion(this->open_, 3));
    }));
    EXPECT_EQ(cache.keys_oldest_first(), (Names{2, 3}));
    EXPECT_EQ(cache.first_broken_invariant(), std::nullopt);
    EXPECT_EQ((*pinned)->key(), 0);
    EXPECT_EQ(this->open_[0], 1);

    pinned.reset();
    EXPECT_EQ(this->open_[0], 0);
    EXPECT_EQ(cache.keys_oldest_first(), (Names{2, 3}));
    EXPECT_EQ(cache.first_broken_invariant(), std::nullopt);
}

TYPED_TEST(Cache, WithNoCapacityOpensOnceAndClosesAfterTheLastLease)
{
    typename TestFixture::Subject cache({0, 0});
    auto first = this->hold(cache, 4);
    auto second = this->hold(cache, 4);
    first.reset();
    EXPECT_EQ(this->open_[4], 1);
    second.reset();
    EXPECT_EQ(this->open_[4], 0);
}

TYPED_TEST(Cache, FailedOpenChangesNothing)
{
    typename TestFixture::Subject cache({1, SIZE_MAX});
    this->use(cache, 0);
    const auto failed =
        cache.acquire(1, []() -> Result<FakeRegion> { return quiet_failure(UCS_ERR_IO_ERROR); });
    EXPECT_EQ(failed.error().status, UCS_ERR_IO_ERROR);
    EXPECT_EQ(cache.keys_oldest_first(), Names{0});
}

TYPED_TEST(Cache, RegionInvalidatedDuringAVisitClosesWhenTheVisitEnds)
{
    typename TestFixture::Subject cache({4, SIZE_MAX});
    typename TestFixture::Subject::Visitor visitor(cache);
    typename TestFixture::Subject::Hint hint;
    this->acquire(cache, 5).remember_in(hint);
    {
        const typename TestFixture::Visit visit(visitor, hint, 5);
        ASSERT_TRUE(visit);
        this->invalidate(cache, 5);
        EXPECT_EQ(this->open_[5], 1);
    }
    EXPECT_EQ(this->open_[5], 0);

    this->use(cache, 6);  // Reuses the entry that the hint points at.
    EXPECT_FALSE(typename TestFixture::Visit(visitor, hint, 5));
}

TYPED_TEST(Cache, FollowsTheModelThroughRandomSteps)
{
    for (unsigned seed = 0; seed < 60; ++seed) {
        std::mt19937 random(seed);
        const CacheLimits limits{random() % 10, random() % 30};
        typename TestFixture::Subject cache(limits);
        typename TestFixture::Subject::Visitor visitor(cache);
        std::array<typename TestFixture::Subject::Hint, key_count> hints;
        Model model(limits);
        std::list<std::pair<typename TestFixture::Lease, Model::Lease>> held;

        for (unsigned step = 0; step < 600; ++step) {
            SCOPED_TRACE(testing::Message() << "seed " << seed << ", step " << step);
            const Name key = random() % key_count;
            const unsigned choice = random() % 10;
            if (choice < 4) {
                held.emplace_back(this->acquire(cache, key), model.acquire(key));
                held.back().first.remember_in(hints[key]);
            } else if (choice < 8 && !held.empty()) {
                const auto chosen = std::next(held.begin(), random() % held.size());
                ASSERT_EQ(chosen->first->key(), chosen->second->key);
                model.release(std::move(chosen->second));
                held.erase(chosen);
            } else if (choice == 8) {
                this->invalidate(cache, key);
                model.invalidate(key);
            } else {
                const typename TestFixture::Visit visit(visitor, hints[key], key);
                ASSERT_EQ(static_cast<bool>(visit), model.find(key) != nullptr);
                if (visit) {
                    ASSERT_EQ(visit->key(), key);
                    model.visit(key);
                }
            }

            ASSERT_EQ(cache.first_broken_invariant(), std::nullopt);
            ASSERT_EQ(cache.keys_oldest_first(), model.keys());
            for (Name each = 0; each < key_count; ++each) {
                std::set<Model::Lease> alive{nullptr, model.find(each)};
                for (const auto& [lease, modelled] : held) {
                    alive.insert(modelled->key == each ? modelled : nullptr);
                }
                ASSERT_EQ(this->open_[each], alive.size() - 1) << "key " << each;
            }
        }
    }
}

TYPED_TEST(Cache, KeepsItsInvariantAndNeverClosesUnderAUserAcrossThreads)
{
    typename TestFixture::Subject cache({4, 12});
    std::array<typename TestFixture::Subject::Hint, key_count> hints;
    const auto hammer = [&](unsigned seed) {
        std::mt19937 random(seed);
        typename TestFixture::Subject::Visitor visitor(cache);
        std::optional<typename TestFixture::Lease> held;
        for (unsigned step = 0; step < 20000; ++step) {
            const Name key = random() % key_count;
            if (random() % 16 == 0) {
                this->invalidate(cache, key);
            } else if (const typename TestFixture::Visit visit{visitor, hints[key], key}) {
                if (random() % 32 == 0) {
                    std::this_thread::yield();
                }
                ASSERT_EQ(visit->key(), key);
                ASSERT_GT(this->open_[key], 0);
            } else {
                held = this->acquire(cache, key);
                held->remember_in(hints[key]);
                ASSERT_EQ((*held)->key(), key);
            }
            ASSERT_EQ(cache.first_broken_invariant(), std::nullopt);
        }
    };
    std::array<std::thread, 4> threads;
    for (unsigned seed = 0; seed < threads.size(); ++seed) {
        threads[seed] = std::thread(hammer, seed);
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    const Names cached = cache.keys_oldest_first();
    for (Name key = 0; key < key_count; ++key) {
        EXPECT_EQ(this->open_[key], std::count(cached.begin(), cached.end(), key));
    }
}

}  // namespace
}  // namespace zipc::test
