// The mapping cache as users see it: by settings, counters and /proc.

#include "support/fixture.h"
#include "support/uct_session.h"

namespace zipc::test {
namespace {

class Mappings : public ProcessTest {
protected:
    static constexpr std::size_t size = MiB;

    // Reads windows 0, 1 and 2 in the given order, holding all three keys throughout.
    void read_in_order(const std::string& setting, const std::string& value,
                       const std::vector<unsigned>& order, std::size_t most_mapped,
                       const CounterValues& expected) const
    {
        const auto owner = [](const Wire& wire) {
            UctSession session;
            session.pair_up(wire);
            std::list<UctWindow> windows;
            for (unsigned seed = 0; seed < 3; ++seed) {
                fill(windows.emplace_back(session, Backing::allocated, size).bytes(), seed);
                windows.back().offer().send(wire);
            }
            wire.wait();
        };
        run_pair(owner, [&](const Wire& wire) {
            set_variable("UCX_ZIPC_" + setting, value);
            {
                UctSession session;
                uct_ep_h ep = session.pair_up(wire);
                const std::array<UctRemote, 3> remotes{{{session, ep, Offer::receive(wire)},
                                                        {session, ep, Offer::receive(wire)},
                                                        {session, ep, Offer::receive(wire)}}};
                for (const unsigned index : order) {
                    EXPECT_TRUE(remotes.at(index).holds_pattern(size, index));
                    EXPECT_LE(count_mappings("zipc-memory"), most_mapped);
                }
            }
            wire.signal();
            EXPECT_EQ(counters().at("mapped_bytes"), order.size() * size);
            for (const auto& [name, count] : expected) {
                EXPECT_EQ(counters().at(name), count) << name;
            }
        });
    }

    const std::vector<unsigned> favouring_the_first_{0, 1, 0, 2, 0, 1};
};

TEST_F(Mappings, AreMadeOnceByDefault)
{
    read_in_order("CACHE", "y", favouring_the_first_, 3,
                  {{"cache_misses", 3}, {"cache_hits", 3}, {"cache_evictions", 0}});
}

TEST_F(Mappings, LeastRecentlyUsedGoesAtTheRegionLimit)
{
    read_in_order("CACHE_MAX_REGIONS", "2", favouring_the_first_, 2,
                  {{"cache_misses", 4}, {"cache_hits", 2}, {"cache_evictions", 2}});
}

TEST_F(Mappings, LeastRecentlyUsedGoesAtTheSizeLimit)
{
    read_in_order("CACHE_MAX_SIZE", "2500KB", favouring_the_first_, 2,
                  {{"cache_misses", 4}, {"cache_hits", 2}, {"cache_evictions", 2}});
}

TEST_F(Mappings, CountWithASuffixIsNotReadAsItsDigits)
{
    read_in_order("CACHE_MAX_REGIONS", "1k", favouring_the_first_, 3, {{"cache_evictions", 0}});
}

TEST_F(Mappings, NoneOutlivesItsOperationWithTheCacheOff)
{
    read_in_order("CACHE", "n", {0, 0, 1}, 0, {{"cache_misses", 3}, {"cache_hits", 0}});
}

TEST_F(Mappings, CloseWhenTheOwnerFreesThoughTheKeyIsHeldAndProgressNeverCalled)
{
    constexpr std::size_t rounds = 12;
    const auto owner = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        for (std::size_t round = 1; round <= rounds; ++round) {
            {
                const UctWindow window(session, Backing::allocated, round * 100 * KiB);
                fill(window.bytes(), round);
                window.offer().send(wire);
                wire.wait();
            }
            wire.wait();
        }
    };
    run_pair(owner, [](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        std::list<UctRemote> keys;
        for (std::size_t round = 1; round <= rounds; ++round) {
            EXPECT_TRUE(keys.emplace_back(session, ep, Offer::receive(wire))
                            .holds_pattern(round * 100 * KiB, round));
            EXPECT_EQ(count_mappings("zipc-memory"), 1);
            wire.signal();
            spin_until([] { return count_mappings("zipc-memory") == 0; });
            wire.signal();
        }
    });
}

}  // namespace
}  // namespace zipc::test
