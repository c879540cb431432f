// Each fault gives an error and writes nothing. Each cause gives one log line.

#include "support/fixture.h"
#include "support/logs.h"
#include "support/uct_session.h"

#include <sys/mman.h>

namespace zipc::test {
namespace {

using BadInput = ProcessTest;
class BadAccess : public ProcessTest, public testing::WithParamInterface<Backing> {};
INSTANTIATE_TEST_SUITE_P(, BadAccess, testing::Values(Backing::allocated, Backing::registered),
                         [](const auto& info) { return info.index == 0 ? "mapped" : "kernel"; });

void expect_refusals(const UctRemote& remote, std::size_t size, std::int64_t offset,
                     ucs_status_t status)
{
    Blob local = pattern(size, 77);
    for (const Layout layout : all_layouts) {
        SCOPED_TRACE(testing::Message() << size << " at " << offset << ", layout " << raw(layout));
        EXPECT_EQ(remote.put(all_of(local), offset, layout), status);
        EXPECT_EQ(remote.get(all_of(local), offset, layout), status);
        EXPECT_TRUE(holds(all_of(local), 77));
    }
}

TEST_P(BadAccess, OutOfBounds)
{
    static constexpr std::int64_t size = 100000;
    const auto owner = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        const UctWindow block(session, GetParam(), Guarded::space_for(size));
        const Guarded target(block.bytes().data, 3, size);
        target.arm(1);
        const UctWindow window(session, target.inner);
        window.offer().send(wire);
        wire.wait();
        EXPECT_TRUE(target.has_only(1));
    };
    run_pair(owner, [](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote remote(session, ep, Offer::receive(wire));
        ASSERT_TRUE(remote.holds_pattern(size, 1));
        const auto to_the_top = -static_cast<std::int64_t>(remote.address) - 4;
        for (const auto& [length, offset] : std::vector<std::pair<std::size_t, std::int64_t>>{
                 {1, -1}, {1, size}, {8, size - 7}, {60000, size - 59999}, {8, to_the_top}}) {
            expect_refusals(remote, length, offset, UCS_ERR_INVALID_ADDR);
        }
        const std::array<uct_iov_t, 2> wrapping{
            {{&session, SIZE_MAX, nullptr, 0, 1}, {&session, 2, nullptr, 0, 1}}};
        EXPECT_EQ(
            uct_ep_put_zcopy(ep, wrapping.data(), 2, remote.address, remote.key.rkey, nullptr),
            UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(logged_once("out of bounds"));
        EXPECT_EQ(remote.put({nullptr, 8}), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("null local buffer"));
        wire.signal();
    });
}

TEST_P(BadAccess, WindowFreedAndMadeAnewAtTheSameAddress)
{
    static constexpr std::size_t size = 64 * KiB;
    const auto owner = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        Blob heap(size);
        for (std::uint64_t round = 1; round <= 4; ++round) {
            const auto window = GetParam() == Backing::allocated
                                    ? std::make_unique<UctWindow>(session, GetParam(), size)
                                    : std::make_unique<UctWindow>(session, all_of(heap));
            fill(window->bytes(), round);
            window->offer().send(wire);
            wire.wait();
            EXPECT_TRUE(holds(window->bytes(), round));
        }
    };
    run_pair(owner, [](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        std::unique_ptr<UctRemote> old;
        Offer old_offer{};
        int same_address = 0;
        for (std::uint64_t round = 1; round <= 4; ++round) {
            const Offer offer = Offer::receive(wire);
            auto fresh = std::make_unique<UctRemote>(session, ep, offer);
            EXPECT_TRUE(fresh->holds_pattern(size, round));
            if (old) {
                same_address += old->address == fresh->address ? 1 : 0;
                expect_refusals(*old, 8, 0, UCS_ERR_INVALID_PARAM);
                expect_refusals({session, ep, old_offer}, 8, 0, UCS_ERR_INVALID_PARAM);
                EXPECT_TRUE(logged_once("stale"));
            }
            old = std::move(fresh);
            old_offer = offer;
            wire.signal();
        }
        EXPECT_GT(same_address, 0);
    });
}

TEST_P(BadAccess, OwnerHasCrashed)
{
    const auto owner = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        const UctWindow window(session, GetParam(), KiB);
        fill(window.bytes(), 1);
        window.offer().send(wire);
        wire.wait();
        crash();
    };
    run_pair(owner, [](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote remote(session, ep, Offer::receive(wire));
        EXPECT_TRUE(remote.holds_pattern(KiB, 1));
        wire.signal();
        wire.wait_for_exit();
        expect_refusals(remote, 8, 0, UCS_ERR_CONNECTION_RESET);
        EXPECT_TRUE(logged_once("has exited"));
        spin_until([] { return count_mappings("zipc-memory") == 0; });
    });
}

TEST_F(BadInput, UnmappedOrReadOnlyMemoryFailsTheOperationAndNotTheOwner)
{
    const auto page = static_cast<std::int64_t>(::getpagesize());
    const auto owner = [=](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        auto* pages = static_cast<std::byte*>(
            ::mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        const UctWindow window(session, {pages, static_cast<std::size_t>(3 * page)});
        const Offer offer = window.offer();
        ::mprotect(pages + page, page, PROT_READ);
        ::munmap(pages + 2 * page, page);
        offer.send(wire);
        wire.wait();
    };
    run_pair(owner, [=](const Wire& wire) {
        UctSession session;
        uct_ep_h ep = session.pair_up(wire);
        const UctRemote remote(session, ep, Offer::receive(wire));
        Blob local(2 * page);
        EXPECT_EQ(remote.put(all_of(local)), UCS_ERR_INVALID_ADDR);
        EXPECT_EQ(remote.get(all_of(local)), UCS_OK);
        expect_refusals(remote, 8, 2 * page, UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(logged_once("unmapped or protected"));
        wire.signal();
    });
}

TEST_F(BadInput, DamagedKeyOrAnotherVersion)
{
    run_alone([] {
        const UctSession session;
        const UctWindow window(session, Backing::allocated, KiB);
        const Offer offer = window.offer();
        for (std::size_t at = 0; at < offer.key.size(); ++at) {
            Blob key = offer.key;
            key[at] ^= std::byte{0x10};
            uct_rkey_bundle_t unpacked{};
            EXPECT_EQ(uct_rkey_unpack(session.component, key.data(), &unpacked),
                      at == 0 ? UCS_ERR_UNSUPPORTED : UCS_ERR_INVALID_PARAM);
            EXPECT_TRUE(logged_once(at == 0 ? "wire version 22" : "damaged"));
        }
    });
}

TEST_F(BadInput, MissingKeyOrAnotherProcesssKey)
{
    const auto other = [](const Wire& wire) {
        UctSession session;
        session.pair_up(wire);
        wire.wait();
    };
    run_pair(other, [](const Wire& wire) {
        UctSession session;
        const UctWindow own(session, Backing::allocated, KiB);
        UctRemote remote(session, session.pair_up(wire), own.offer());
        expect_refusals(remote, 8, 0, UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("another process"));
        const uct_rkey_t real = remote.key.rkey;
        for (const uct_rkey_t none : {UCT_INVALID_RKEY, uct_rkey_t{0}}) {
            remote.key.rkey = none;
            expect_refusals(remote, 8, 0, UCS_ERR_INVALID_PARAM);
            for (const Layout layout : all_layouts) {
                EXPECT_EQ(remote.put({}, 0, layout), UCS_OK);
                EXPECT_EQ(remote.get({}, 0, layout), UCS_OK);
            }
        }
        EXPECT_TRUE(logged_once("no remote key"));
        remote.key.rkey = real;
        wire.signal();
    });
}

TEST_F(BadInput, MessageTooLongOrWithAnIdOutOfRange)
{
    run_alone([] {
        UctSession session;
        uct_ep_h ep = session.connect(session.address());
        Blob message(session.attributes.cap.am.max_zcopy + 1);
        const Bytes too_long_for_short{message.data(), session.attributes.cap.am.max_short + 1};
        EXPECT_EQ(send_message(ep, too_long_for_short, Layout::short_), UCS_ERR_INVALID_PARAM);
        EXPECT_TRUE(logged_once("out of range"));
        EXPECT_EQ(send_message(ep, all_of(message), Layout::zcopy), UCS_ERR_INVALID_PARAM);
        for (const Layout layout : all_layouts) {
            EXPECT_EQ(send_message(ep, {message.data(), 8}, layout, UCT_AM_ID_MAX),
                      UCS_ERR_INVALID_PARAM);
        }
        EXPECT_EQ(uct_worker_progress(session.worker), 0);
    });
}

TEST_F(BadInput, InvalidSettingIsRefusedByName)
{
    for (const auto& setting :
         std::vector<std::pair<std::string, std::string>>{{"CACHE", "maybe"},
                                                          {"CACHE_MAX_REGIONS", "many"},
                                                          {"CACHE_MAX_REGIONS", "-1k"},
                                                          {"CACHE_MAX_SIZE", "64 bananas"},
                                                          {"CACHE_MAX_SIZE", "1,5g"},
                                                          {"CACHE_MAX_SIZE", "-64m"},
                                                          {"COPY_LOOP", "sse"},
                                                          {"BULK_THRESH", "-5"},
                                                          {"HELPERS", "-1"},
                                                          {"HELPERS", "-2"},
                                                          {"SPLIT_THRESH", "big"},
                                                          {"TIMEOUT", "0"},
                                                          {"TIMEOUT", "nan"},
                                                          {"DIR", "/no/such/directory"},
                                                          {"DIR", '/' + std::string(120, 'd')}}) {
        run_alone([&] {
            SCOPED_TRACE(setting.first + '=' + setting.second);
            set_variable("UCX_ZIPC_" + setting.first, setting.second);
            uct_md_h md = nullptr;
            EXPECT_NE(open_domain(find_component("zipc"), &md), UCS_OK);
            // UCX adds a line of its own after its parser's.
            const std::vector<std::string> lines = take_logs();
            ASSERT_FALSE(lines.empty());
            EXPECT_NE(lines[0].find(setting.first), std::string::npos) << lines[0];
        });
    }
}

TEST_F(BadInput, SettingsAsPeopleTypeThemAreAccepted)
{
    run_alone([] {
        set_variable("UCX_ZIPC_CACHE", "Yes");
        set_variable("UCX_ZIPC_CACHE_MAX_REGIONS", "INF");
        set_variable("UCX_ZIPC_CACHE_MAX_SIZE", "64MB");
        set_variable("UCX_ZIPC_BULK_THRESH", "64m");
        set_variable("UCX_ZIPC_SPLIT_THRESH", "1.5 MiB");
        set_variable("UCX_ZIPC_TIMEOUT", "inf");
        set_variable("UCX_ZIPC_COPY_LOOP", "Portable");
        set_variable("UCX_ZIPC_HELPERS", "Auto");
        set_variable("UCX_DIR", "/where/module/systems/say/that/ucx/is");
        uct_md_h md = nullptr;
        ASSERT_EQ(open_domain(find_component("zipc"), &md), UCS_OK);
        uct_md_close(md);
    });
}

}  // namespace
}  // namespace zipc::test
