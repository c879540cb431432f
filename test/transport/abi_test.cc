// The mirrored private ABI, against the real library: each of libuct's own wrappers must reach the
// slot that is meant, and read or write the fields that are meant.

#include "support/fixture.h"
#include "support/ucp_session.h"
#include "support/uct_session.h"
#include "support/uct_v2.h"
#include "window/key.h"

namespace zipc::test {
namespace {

using Abi = ProcessTest;

TEST_F(Abi, BaseObjectsFitAndLibuctFillsTheFieldsThatWeRead)
{
    run_alone([] {
        UctSession session;
        EXPECT_EQ(abi::uct_base_iface_t_class.size, 1280);
        const auto& iface = *static_cast<abi::BaseIface*>(session.iface);
        EXPECT_EQ(iface.md, reinterpret_cast<abi::Md*>(session.md));
        EXPECT_EQ(iface.worker, session.worker);
        EXPECT_EQ(iface.am[UctSession::message_id].argument, &session);
        EXPECT_EQ(session.connect(session.address())->iface, session.iface);
    });
}

// libuct's own component shows where the fields really are, which ours could not.
TEST_F(Abi, StockComponentReadsCorrectlyThroughOurMirror)
{
    run_alone([] {
        const auto& self = *reinterpret_cast<abi::Component*>(find_component("self"));
        EXPECT_STREQ(self.md_config.prefix, "SELF_");
        EXPECT_STREQ(self.cm_config.prefix, "");
        uct_component_attr_t attributes{};
        attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_FLAGS;
        must(uct_component_query(find_component("self"), &attributes));
        EXPECT_EQ(self.flags, attributes.flags);
        const auto& transport = *ucs_container_of(self.tl_list.next, abi::Tl, list);
        EXPECT_STREQ(transport.name.data(), "self");
        EXPECT_STREQ(transport.config.prefix, "SELF_");
    });
}

TEST_F(Abi, DomainAndDeviceDescribeThemselves)
{
    run_alone([] {
        const UctSession session;
        uct_md_attr_t domain;
        std::memset(&domain, 0xee, sizeof(domain));
        must(uct_md_query(session.md, &domain));
        const std::uint64_t host = UCS_BIT(UCS_MEMORY_TYPE_HOST);
        EXPECT_STREQ(domain.component_name, "zipc");
        EXPECT_EQ((std::array{domain.cap.reg_mem_types, domain.cap.alloc_mem_types,
                              domain.cap.access_mem_types, domain.cap.detect_mem_types}),
                  (std::array<std::uint64_t, 4>{host, host, host, 0}));
        EXPECT_EQ(domain.rkey_packed_size, 72);
        EXPECT_EQ(domain.reg_cost.c, abi::ucp_goes_by_registration_cost ? 5e-6 : 60e-9);

        uct_tl_resource_desc_t* resources = nullptr;
        unsigned count = 0;
        must(uct_md_query_tl_resources(session.md, &resources, &count));
        ASSERT_EQ(count, 1);
        EXPECT_STREQ(resources->tl_name, "zipc");
        EXPECT_STREQ(resources->dev_name, "memory");
        uct_release_tl_resource_list(resources);
    });
}

TEST_F(Abi, WhatIsNotOfferedIsRefused)
{
    run_alone([] {
        UctSession session;
        const UctWindow window(session, Backing::allocated, KiB);
        uct_ep_h ep = session.connect(session.address());
        ucs_memory_type_t type{};
        uct_md_mem_attr_t memory{};
        std::array<std::uint64_t, 64> attributes{};
        EXPECT_EQ(uct_md_detect_memory_type(session.md, &type, 1, &type), UCS_ERR_UNSUPPORTED);
        EXPECT_EQ(uct_md_mem_query(session.md, &type, 1, &memory), UCS_ERR_UNSUPPORTED);
        EXPECT_EQ(uct_md_mem_advise(session.md, window.handle(), window.bytes().data, 1,
                                    UCT_MADV_WILLNEED),
                  UCS_ERR_UNSUPPORTED);
        EXPECT_EQ(abi::uct_ep_query(ep, attributes.data()), UCS_ERR_UNSUPPORTED);
        EXPECT_EQ(uct_ep_tag_eager_short(ep, 0, nullptr, 0), UCS_ERR_UNSUPPORTED);
    });
}

// Stock posix answers through the same structure, so its known figures vouch for our layout.
TEST_F(Abi, EstimatesFillJustTheFieldsAskedFor)
{
    using Field = abi::PerfAttr::Field;
    const auto ask = [](uct_iface_h iface, abi::Operation operation) {
        abi::PerfAttr attributes{};
        attributes.operation = operation;
        attributes.recv_overhead = -1;
        for (const Field field : {Field::operation, Field::send_pre_overhead, Field::bandwidth,
                                  Field::latency, Field::max_inflight_eps}) {
            attributes.field_mask |= UCS_BIT(raw(field));
        }
        must(abi::uct_iface_estimate_perf(iface, &attributes));
        EXPECT_EQ(attributes.recv_overhead, -1);
        EXPECT_EQ(attributes.max_inflight_eps, SIZE_MAX);
        return attributes;
    };
    run_alone([&] {
        const UctSession stock("posix");
        const UctSession ours;
        for (const UctSession* session : {&stock, &ours}) {
            const abi::PerfAttr answer = ask(session->iface, abi::Operation::am_short);
            EXPECT_EQ(answer.latency.c, session->attributes.latency.c);
            EXPECT_EQ(answer.bandwidth.dedicated, session->attributes.bandwidth.dedicated);
        }
        EXPECT_GT(ask(ours.iface, abi::Operation::get_zcopy).send_pre_overhead,
                  ask(ours.iface, abi::Operation::am_short).send_pre_overhead);
    });
}

TEST_F(Abi, EmptyWindowIsAWindow)
{
    run_alone([] {
        UctSession session;
        uct_ep_h ep = session.connect(session.address());
        Blob local = pattern(1, 1);
        for (std::byte* base : {static_cast<std::byte*>(nullptr), local.data()}) {
            const EmptyWindow window(session, base);
            const UctRemote remote(session, ep, window.offer());
            for (const Layout layout :
                 {Layout::short_, Layout::bcopy, Layout::zcopy, Layout::iov}) {
                for (const Bytes nothing : {Bytes{}, Bytes{local.data(), 0}}) {
                    EXPECT_EQ(remote.put(nothing, 0, layout), UCS_OK);
                    EXPECT_EQ(remote.get(nothing, 99, layout), UCS_OK);
                }
                EXPECT_EQ(remote.put(all_of(local), 0, layout), UCS_ERR_INVALID_ADDR);
            }
            EXPECT_TRUE(logged_once("out of bounds"));
            EXPECT_EQ(uct_ep_flush(ep, 0, nullptr), UCS_OK);
        }
        EXPECT_EQ(count_mappings("zipc-memory"), 0);
    });
}

TEST_F(Abi, InvalidatingDeregistrationCompletesBeforeItReturns)
{
    run_alone([] {
        const UctSession session;
        Blob memory(8);
        uct_mem_h handle = nullptr;
        must(uct_md_mem_reg(session.md, memory.data(), memory.size(), UCT_MD_MEM_ACCESS_ALL,
                            &handle));
        uct_completion_t done{nullptr, 2, UCS_OK};
        const abi::DeregParams without_completion{3, abi::DeregParams::invalidate, handle, nullptr};
        EXPECT_EQ(abi::uct_md_mem_dereg_v2(session.md, &without_completion), UCS_ERR_INVALID_PARAM);
        const abi::DeregParams params{7, abi::DeregParams::invalidate, handle, &done};
        EXPECT_EQ(abi::uct_md_mem_dereg_v2(session.md, &params), UCS_OK);
        EXPECT_EQ(done.count, 1);
    });
}

#if ZIPC_SINCE(16)

TEST_F(Abi, NewerQueriesAreAnswered)
{
    run_alone([] {
        const UctSession session;
        abi::MdAttr domain{};
        domain.field_mask = UINT64_MAX;
        must(abi::uct_md_query_v2(session.md, &domain));
        EXPECT_EQ(domain.cap.cache_mem_types, domain.cap.reg_mem_types);
        EXPECT_EQ(domain.reg_alignment, 1);
        EXPECT_STREQ(domain.component_name.data(), "zipc");
#if ZIPC_SINCE(22)
        // The mask, then the counts for puts and, from 1.23, for gets, then the flags.
        using Words = std::array<std::uint64_t, 8>;
        const bool has_gets = ucx_minor() >= 23;
        Words iface{has_gets ? 7U : 3U, 99, 99, 99, 99};
        must(abi::uct_iface_query_v2(session.iface, iface.data()));
        EXPECT_EQ(iface, (has_gets ? Words{7, 1024, 1024, 3, 99} : Words{3, 1024, 1, 99, 99}));
#endif
    });
}

#if ZIPC_SINCE(22)
TEST_F(Abi, SlotsThatCameWith1_23AreFilled)
{
    if (abi::uct_ep_get_sgl_zcopy == nullptr) {
        GTEST_SKIP() << "needs UCX 1.23";
    }
    for (const Backing backing : {Backing::allocated, Backing::registered}) {
        run_alone([backing] {
            UctSession session;
            uct_ep_h ep = session.connect(session.address());
            EXPECT_EQ(abi::uct_ep_outstanding_purge(ep, nullptr), UCS_ERR_UNSUPPORTED);

            const UctWindow window(session, backing, 8 * KiB);
            fill(window.bytes(), 1);
            const UctRemote remote(session, ep, window.offer());
            Blob local(8 * KiB);
            const std::array<void*, 2> buffers{&local[5000], local.data()};
            const std::array<std::uint64_t, 2> remotes{remote.address + 5000, remote.address};
            const std::array<std::size_t, 2> lengths{8 * KiB - 5000, 5000};
            const std::array<uct_rkey_t, 2> keys{remote.key.rkey, remote.key.rkey};
            EXPECT_FALSE(UCS_STATUS_IS_ERR(abi::uct_ep_get_sgl_zcopy(
                ep, buffers.data(), lengths.data(), nullptr, remotes.data(), keys.data(), nullptr,
                nullptr, 2, nullptr)));
            must(remote.flush());
            EXPECT_TRUE(holds(all_of(local), 1) && holds(window.bytes(), 1));
        });
    }
}
#endif

TEST_F(Abi, KeysNarrowToWhatWasPackedAndCompare)
{
    run_alone([] {
        UctSession session;
        uct_ep_h ep = session.connect(session.address());
        const UctWindow window(session, Backing::allocated, KiB);
        const Bytes part = window.bytes().slice(100, 50);
        fill(part, 1);
        Offer offer{raw(address_of(part.data)), Blob(sizeof(PackedKey))};
        const abi::PackParams plain{};
        must(abi::uct_md_mkey_pack_v2(session.md, window.handle(), part.data, part.size, &plain,
                                      offer.key.data()));
        const UctRemote narrow(session, ep, offer);
        EXPECT_TRUE(narrow.holds_pattern(50, 1));
        EXPECT_FALSE(narrow.holds_pattern(51, 1));
        EXPECT_TRUE(logged_once("out of bounds"));

        const auto order = [&](const UctRemote& left, const UctRemote& right) {
            const abi::CompareParams params{};
            int result = 99;
            must(abi::uct_rkey_compare(session.component, left.key.rkey, right.key.rkey, &params,
                                       &result));
            return result;
        };
        const UctRemote whole(session, ep, window.offer());
        EXPECT_EQ(order(narrow, {session, ep, offer}), 0);
        EXPECT_LT(order(whole, narrow), 0);
        EXPECT_GT(order(narrow, whole), 0);
    });
}

TEST_F(Abi, ReachabilityGivesItsReasonAndEndpointsKnowTheirPeer)
{
    run_alone([] {
        UctSession session;
        const UctSession sibling;
        uct_ep_h ep = session.connect(session.address());
        std::array<char, 200> reason{};
        const auto about = [&](const UctAddress& peer) {
            return abi::ReachableParams{0xf, peer.device_addr(), peer.iface_addr(), reason.data(),
                                        reason.size()};
        };
        UctAddress own = session.address();
        const UctAddress other = sibling.address();
        const abi::ReachableParams own_params = about(own);
        const abi::ReachableParams other_params = about(other);
        EXPECT_TRUE(abi::uct_ep_is_connected(ep, &own_params));
        EXPECT_FALSE(abi::uct_ep_is_connected(ep, &other_params));
        EXPECT_TRUE(abi::uct_iface_is_reachable_v2(session.iface, &other_params));

        own.device.back() ^= std::byte{1};
        EXPECT_FALSE(abi::uct_iface_is_reachable_v2(session.iface, &own_params));
        EXPECT_STREQ(reason.data(), "the peer is on another host");
    });
}

#endif

}  // namespace
}  // namespace zipc::test
