// What UCP relies on because zipc claims it, where no other file tests that. docs/capabilities.md
// lists every claim with its tests.

#include "support/completion.h"
#include "support/fixture.h"
#include "support/party.h"
#include "support/uct_v2.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>

namespace zipc::test {
namespace {

using Claims = ProcessTest;

// A new claim needs its line in the document, and a test.
TEST_F(Claims, AreTheOnesThatTheDocumentLists)
{
    run_alone([] {
        const UctSession session;
        EXPECT_EQ(session.attributes.cap.flags,
                  UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY |
                      UCT_IFACE_FLAG_GET_SHORT | UCT_IFACE_FLAG_GET_BCOPY |
                      UCT_IFACE_FLAG_GET_ZCOPY | UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY |
                      UCT_IFACE_FLAG_AM_ZCOPY | UCT_IFACE_FLAG_CB_SYNC | UCT_IFACE_FLAG_ATOMIC_CPU |
                      UCT_IFACE_FLAG_PENDING | UCT_IFACE_FLAG_CONNECT_TO_IFACE |
                      UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE | UCT_IFACE_FLAG_EP_CHECK);
        EXPECT_EQ(session.attributes.cap.event_flags, UCT_IFACE_FLAG_EVENT_SEND_COMP |
                                                          UCT_IFACE_FLAG_EVENT_RECV |
                                                          UCT_IFACE_FLAG_EVENT_FD);
        uct_md_attr_t domain{};
        must(uct_md_query(session.md, &domain));
        const bool wants_handles =
            abi::ucp_reads_every_handle || abi::ucp_goes_by_registration_cost;
        EXPECT_EQ(domain.cap.flags, UCT_MD_FLAG_REG | UCT_MD_FLAG_ALLOC | UCT_MD_FLAG_FIXED |
                                        UCT_MD_FLAG_NEED_RKEY | abi::invalidation_flags |
                                        (wants_handles ? UCT_MD_FLAG_NEED_MEMH : 0));
    });
}

TEST_F(Claims, EveryOperationWorksAtItsLargestSizeAndCount)
{
    run_alone([] {
        UctSession session;
        const auto& cap = session.attributes.cap;
        uct_ep_h ep = session.connect(session.address());
        for (const Backing backing : {Backing::allocated, Backing::registered}) {
            const UctWindow window(session, backing, cap.put.max_bcopy);
            const UctRemote remote(session, ep, window.offer());
            Blob local = pattern(cap.put.max_bcopy, 1);
            must(remote.put(all_of(local), 0, Layout::bcopy));
            local.assign(cap.get.max_bcopy, {});
            must(remote.get(all_of(local), 0, Layout::bcopy));
            EXPECT_TRUE(holds(all_of(local), 1));

            fill(all_of(local), 2);
            std::vector<uct_iov_t> pieces;
            for (const std::size_t piece = local.size() / cap.put.max_iov;
                 pieces.size() < cap.put.max_iov;) {
                pieces.push_back({&local[pieces.size() * piece], piece, nullptr, 0, 1});
            }
            session.retry([&] {
                return uct_ep_put_zcopy(ep, pieces.data(), pieces.size(), remote.address,
                                        remote.key.rkey, nullptr);
            });
            must(remote.flush());
            EXPECT_TRUE(holds(window.bytes(), 2));
        }
        Blob header = pattern(cap.am.max_hdr, 3);
        Blob received;
        session.on_message = [&](Bytes message) {
            received.assign(message.begin(), message.end());
        };
        must(uct_ep_am_zcopy(ep, UctSession::message_id, header.data(), header.size(), nullptr, 0,
                             0, nullptr));
        session.progress_until([&] { return !received.empty(); });
        EXPECT_TRUE(received == header);
    });
}

// One system call moves at most 2 GiB. Both sides map one small file over and over.
TEST_F(Claims, OneTransferMayExceedFourGibibytes)
{
    run_alone([] {
        set_variable("UCX_ZIPC_HELPERS", "0");
        set_variable("UCX_ZIPC_OWNER_PARTS", "n");
        constexpr std::size_t period = 4 * MiB;
        constexpr std::size_t size = 1025 * period;
        const auto repeating = [](const UserMemory& file) {
            auto* start =
                static_cast<std::byte*>(::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
            for (std::size_t offset = 0; offset + period < size; offset += period) {
                EXPECT_NE(::mmap(start + offset, period, PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_FIXED, file.file(), 0),
                          MAP_FAILED);
            }
            return Bytes{start, size};
        };
        const UserMemory from_file(MemorySource::memfd, period);
        const UserMemory to_file(MemorySource::memfd, period);
        const Bytes from = repeating(from_file);
        const Bytes to = repeating(to_file);
        fill(from_file.bytes(), 1);
        fill(from.slice(size - period, period), 2);
        UctSession session;
        const UctWindow window(session, to);
        must(UctRemote(session, session.connect(session.address()), window.offer()).put(from));
        EXPECT_TRUE(holds(to_file.bytes(), 1) && holds(to.slice(size - period, period), 2));
    });
}

// UCP registers on demand-paged terms if asked to, and OpenSHMEM asks for whole segments.
TEST_F(Claims, RegisteringAndPackingTouchNoPage)
{
    run_alone([] {
        const UctSession session;
        const UserMemory memory(MemorySource::anonymous, 64 * KiB);
        ASSERT_EQ(::mprotect(memory.bytes().data, memory.bytes().size, PROT_NONE), 0);
        const UctWindow window(session, memory.bytes());
        static_cast<void>(window.offer());
        std::array<unsigned char, 16> resident{};
        ASSERT_EQ(::mincore(memory.bytes().data, memory.bytes().size, resident.data()), 0);
        EXPECT_EQ(resident, decltype(resident){});
    });
}

// UCP's handlers take no lock of their own.
TEST_F(Claims, OnlyAKeysLaterGetsMayEndWithinTheirCalls)
{
    run_alone([] {
        UctSession session;
        const UctWindow window(session, Backing::allocated, KiB);
        fill(window.bytes().slice(0, KiB), 1);
        uct_ep_h ep = session.connect(session.address());
        for (int key = 0; key < 3; ++key) {
            const UctRemote remote(session, ep, window.offer());
            Blob local(KiB);
            std::array<CountedCompletion, 3> endings;
            ASSERT_EQ(remote.start_get(all_of(local), 0, Layout::zcopy, endings.data()),
                      UCS_INPROGRESS);
            session.progress_until([&] { return endings[0].runs != 0; });
            if (remote.start_get(all_of(local), 0, Layout::zcopy, &endings[1]) == UCS_INPROGRESS) {
                session.progress_until([&] { return endings[1].runs != 0; });
            }
            fill(all_of(local), 0);
            EXPECT_EQ(remote.start_get(all_of(local), 0, Layout::zcopy, &endings[2]), UCS_OK);
            EXPECT_TRUE(holds(all_of(local), 1));
        }
    });
}

TEST_F(Claims, HandlersAndCompletionsRunOnlyInsideProgress)
{
    run_alone([] {
        UctSession session;
        unsigned messages = 0;
        session.on_message = [&](Bytes) { ++messages; };
        const UctWindow window(session, Backing::registered, MiB);
        const UctRemote remote(session, session.connect(session.address()), window.offer());
        Blob local(MiB);
        CountedCompletion read;
        must(send_message(remote.ep, all_of(local).slice(0, 8), Layout::short_));
        EXPECT_EQ(remote.start_get(all_of(local), 0, Layout::zcopy, &read), UCS_INPROGRESS);
        must(uct_iface_fence(session.iface, 0));
        must(uct_ep_check(remote.ep, 0, nullptr));
        EXPECT_EQ(uct_ep_flush(remote.ep, 0, nullptr), UCS_INPROGRESS);
        EXPECT_EQ(uct_iface_event_arm(session.iface, UCT_EVENT_RECV), UCS_ERR_BUSY);
        EXPECT_EQ(messages + read.runs, 0U);
        session.progress_until([&] { return messages == 1 && read.came_once_with(UCS_OK); });
    });
}

TEST_F(Claims, NestedProgressEndsNothing)
{
    run_alone([] {
        UctSession session;
        uct_ep_h ep = session.connect(session.address());
        unsigned messages = 0;
        session.on_message = [&](Bytes) {
            const unsigned before = ++messages;
            EXPECT_EQ(uct_worker_progress(session.worker), 0U);
            EXPECT_EQ(messages, before);
        };
        Blob message(8);
        for (int sent = 0; sent < 3; ++sent) {
            must(send_message(ep, all_of(message), Layout::short_));
        }
        session.progress_until([&] { return messages == 3; });
    });
}

// zipc never lends its buffers, so UCP must align and keep the data itself.
TEST_F(Claims, UcpsActiveMessagesAreAlignedAndMayBeKept)
{
    run_alone([this] {
        {
            UcpSession receiver(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_AM);
            const UcpSession sender(UCS_THREAD_MODE_SINGLE, UCP_FEATURE_AM);
            constexpr std::size_t alignment = 256;
            ucp_worker_params_t aligned{};
            aligned.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT;
            aligned.am_alignment = alignment;
            ucp_worker_destroy(receiver.worker);
            must(ucp_worker_create(receiver.context, &aligned, &receiver.worker));

            std::vector<Bytes> kept;
            ucp_am_handler_param_t handler{};
            handler.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                                 UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
            handler.flags = UCP_AM_FLAG_PERSISTENT_DATA;
            handler.arg = &kept;
            handler.cb = [](void* all, const void*, std::size_t, void* data, std::size_t size,
                            const ucp_am_recv_param_t*) {
                static_cast<std::vector<Bytes>*>(all)->push_back(
                    {static_cast<std::byte*>(data), size});
                return UCS_INPROGRESS;
            };
            must(ucp_worker_set_am_recv_handler(receiver.worker, &handler));
            ucp_ep_h ep = sender.connect(receiver.address());
            const ucp_request_param_t plain{};
            for (std::size_t size = 1; size < 16 * KiB; size += 53) {
                Blob message = pattern(size, size);
                const std::size_t before = kept.size();
                auto* request = ucp_am_send_nbx(ep, 0, nullptr, 0, message.data(), size, &plain);
                spin_until([&] {
                    ucp_worker_progress(sender.worker);
                    ucp_worker_progress(receiver.worker);
                    return kept.size() != before;
                });
                must(sender.finish(request));
            }
            for (const Bytes message : kept) {
                EXPECT_TRUE(raw(address_of(message.data)) % alignment == 0 &&
                            holds(message, message.size));
                ucp_am_data_release(receiver.worker, message.data);
            }
        }
        EXPECT_GT(counters().at("am_received_bytes"), 2 * MiB);
    });
}

// A peer is trusted with the whole allocation, and with any kind of access.
TEST_F(Claims, AccessFlagsAreNotEnforcedAndAMappingShowsTheWholeAllocation)
{
    run_alone([] {
        UctSession session;
        const UctWindow allocation(session, Backing::allocated, 64 * KiB);
        fill(allocation.bytes(), 1);
        struct ReadOnlyWindow : UctWindow {
            ReadOnlyWindow(uct_md_h md, Bytes bytes) : UctWindow(md, bytes)
            {
                must(uct_md_mem_reg(md, bytes.data, bytes.size, UCT_MD_MEM_ACCESS_REMOTE_GET,
                                    &allocation_.memh));
            }
        } window(session.md, allocation.bytes().slice(0, 8));
        UctRemote remote(session, session.connect(session.address()), window.offer());
        std::byte* pointer = nullptr;
        must(remote.pointer(0, &pointer));
        EXPECT_TRUE(holds({pointer, 64 * KiB}, 1));
        Blob local = pattern(8, 2);
        must(remote.put(all_of(local)));
        EXPECT_TRUE(holds(window.bytes(), 2));
    });
}

// What the manual says that zipc cannot catch fails on stock too.
class NotCaught : public ProcessTest {
protected:
    // Whether the put succeeds, and no process is ended by a signal.
    static bool succeeds(const char* transports, WindowKind kind,
                         const std::function<void(Party::Window&)>& spoil_window,
                         const std::function<void(const UserMemory&)>& spoil_buffer)
    {
        static constexpr std::size_t size = 4 * KiB;
        const auto start = [&](const Wire& wire) {
            set_variable("UCX_TLS", transports);
            for (const int signal : {SIGSEGV, SIGBUS}) {
                std::signal(signal, SIG_DFL);
            }
            const rlimit no_core{};
            ::setrlimit(RLIMIT_CORE, &no_core);
            auto party = std::make_unique<UcpParty>();
            party->pair_up(wire);
            return party;
        };
        Job job;
        job.spokes = 1;
        job.spoke = [&](const Wire& wire, std::size_t) {
            const auto party = start(wire);
            const auto window = party->expose(kind, size);
            window->offer.send(wire);
            party->session.wait(wire);
            spoil_window(*window);
            wire.signal();
            spin_until([&] { return party->progress(), wire.has_input(); });
            ::_exit(0);
        };
        job.hub = [&](const std::vector<Wire>& wires) {
            const auto party = start(wires[0]);
            const Offer offer = Offer::receive(wires[0]);
            const UcpRemote remote(party->session, party->ep, offer);
            const UserMemory local(MemorySource::anonymous, size);
            std::byte* pointer = nullptr;
            static_cast<void>(remote.pointer(&pointer));
            must(remote.put(local.bytes()));
            party->session.meet(wires[0]);
            spoil_buffer(local);
            set_variable("TEST_PATIENCE", "2");  // For a flush to a target that has crashed.
            ::_exit(remote.put(local.bytes().slice(0, 8)) == UCS_OK ? EXIT_SUCCESS : EXIT_FAILURE);
        };
        return job.run().empty();
    }

    static constexpr const char* stock = "sm,self";
    static constexpr const char* zipc = "zipc,self";
    static constexpr auto nothing = [](const auto&) {};
};

TEST_F(NotCaught, InvalidLocalBufferOnTheMappedPath)
{
    const auto protect = [](const UserMemory& local) {
        ::mprotect(local.bytes().data, local.bytes().size, PROT_NONE);
    };
    for (const char* transports : {stock, zipc}) {
        EXPECT_TRUE(succeeds(transports, WindowKind::allocated, nothing, nothing));
        EXPECT_FALSE(succeeds(transports, WindowKind::allocated, nothing, protect)) << transports;
    }
}

TEST_F(NotCaught, SharedFileThatShrinksUnderAKey)
{
    const auto shrink = [](Party::Window& window) {
        ASSERT_EQ(::ftruncate(window.memory->file(), 0), 0);
    };
    for (const char* transports : {stock, zipc}) {
        EXPECT_FALSE(succeeds(transports, WindowKind::user_shared, shrink, nothing)) << transports;
    }
}

TEST_F(NotCaught, ProtectionThatChangesUnderAKey)
{
    const auto protect = [](Party::Window& window) {
        ::mprotect(window.bytes.data, window.bytes.size, PROT_READ);
    };
    EXPECT_FALSE(succeeds(stock, WindowKind::user_shared, protect, nothing));
    EXPECT_TRUE(succeeds(zipc, WindowKind::user_shared, protect, nothing));
}

}  // namespace
}  // namespace zipc::test
