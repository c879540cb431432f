// Batches on the kernel path, and the parts of large copies that a polling owner takes.

#include "copy/cores.h"
#include "support/completion.h"
#include "support/fixture.h"
#include "support/party.h"
#include "support/uct_session.h"
#include "support/uct_v2.h"

#include <sys/mman.h>

#include <csignal>
#include <thread>

namespace zipc::test {
namespace {

using Batching = ProcessTest;

constexpr std::size_t block_size = 32 * KiB + 8;  // Too long to be served.

// Private memory that this process reaches through an endpoint to itself.
struct BlockPool {
    explicit BlockPool(std::size_t blocks)
        : window(session, Backing::registered, blocks * block_size),
          remote(session, session.connect(session.address()), window.offer()),
          local(pattern(blocks * block_size, 1))
    {
    }

    ucs_status_t put(std::size_t from, std::size_t to, CountedCompletion* ending = nullptr)
    {
        return remote.start_put(all_of(local).slice(from * block_size, block_size),
                                static_cast<std::int64_t>(to * block_size), Layout::zcopy, ending);
    }

    [[nodiscard]] bool shows(std::size_t from, std::size_t at) const
    {
        return std::memcmp(&local[from * block_size], window.bytes().data + at * block_size,
                           block_size) == 0;
    }

    // It uses blocks 0 and 1.
    void open_a_batch()
    {
        EXPECT_GE(put(0, 0), UCS_OK);
        EXPECT_EQ(put(1, 1), UCS_INPROGRESS);
    }

    UctSession session;
    UctWindow window;
    UctRemote remote;
    Blob local;
};

TEST_F(Batching, LoneOperationIsNotDelayed)
{
    run_alone([] {
        BlockPool pool(30);
        for (std::size_t block = 0; block < 30; ++block) {
            EXPECT_EQ(pool.put(block, block), UCS_OK);
            EXPECT_TRUE(pool.shows(block, block));
            if (block % 2 == 0) {
                must(pool.remote.flush());
            } else {
                uct_worker_progress(pool.session.worker);
            }
        }
    });
}

TEST_F(Batching, ProgressFlushFenceArmAndDestructionEachSubmitTheBatch)
{
    const std::vector<std::function<void(BlockPool&)>> triggers{
        [](BlockPool& pool) { uct_worker_progress(pool.session.worker); },
        [](BlockPool& pool) { uct_ep_flush(pool.remote.ep, 0, nullptr); },
        [](BlockPool& pool) { uct_iface_flush(pool.session.iface, 0, nullptr); },
        [](BlockPool& pool) { uct_ep_fence(pool.remote.ep, 0); },
        [](BlockPool& pool) { uct_iface_fence(pool.session.iface, 0); },
        [](BlockPool& pool) { uct_iface_event_arm(pool.session.iface, UCT_EVENT_SEND_COMP); },
        [](BlockPool& pool) { pool.session.disconnect(pool.remote.ep); }};
    run_alone([&] {
        for (const auto& trigger : triggers) {
            CountedCompletion ending;
            BlockPool pool(3);
            pool.open_a_batch();
            EXPECT_EQ(pool.put(2, 2, &ending), UCS_INPROGRESS);
            EXPECT_FALSE(pool.shows(2, 2));
            trigger(pool);
            EXPECT_TRUE(pool.shows(2, 2)) << &trigger - triggers.data();
            pool.session.progress_until([&] { return ending.runs != 0; });
            EXPECT_TRUE(ending.came_once_with(UCS_OK));
        }
    });
}

TEST_F(Batching, RunsOfEveryLengthTakeFewSystemCallsUnlessTurnedOff)
{
    for (const bool batches : {true, false}) {
        run_alone([this, batches] {
            set_variable("UCX_ZIPC_BATCH", batches ? "Yes" : "N");
            set_variable("UCX_ZIPC_HELPERS", "0");  // Each of their parts is a call.
            std::size_t pieces = 0;
            for (const std::size_t count :
                 {31, 32, 33, 64, 65, 255, 256, 257, 1023, 1024, 1025, 2500}) {
                BlockPool pool(count);
                for (std::size_t block = 0; block < count; ++block, ++pieces) {
                    ASSERT_GE(pool.put(block * 37 % count, block * 37 % count), 0);
                }
                must(pool.remote.flush());
                ASSERT_TRUE(holds(pool.window.bytes(), 1)) << count;
            }
            const CounterValues values = counters();
            EXPECT_EQ(values.at("kernel_bytes"), pieces * block_size);
            EXPECT_EQ(values.at("batches") != 0, batches);
            EXPECT_EQ(values.at("kernel_calls") < pieces / 4, batches) << values.at("kernel_calls");
        });
    }
}

TEST_F(Batching, LongRunOfSmallPiecesLeavesAPollingOwnerForTheKernel)
{
    if (allowed_cores() < 2) {
        GTEST_SKIP() << "the owner needs a core of its own";
    }
    constexpr std::size_t piece = 4 * KiB;
    constexpr std::size_t size = 2000 * piece;
    const auto owner = [](const Wire& wire) {
        UctParty party;
        party.pair_up(wire);
        const UctWindow window(party.session, Backing::registered, size);
        window.offer().send(wire);
        party.spin_for(wire);
        EXPECT_TRUE(holds(window.bytes(), 1));
    };
    const auto report = scratch() / "initiator.json";
    const auto initiator = [&](const Wire& wire) {
        set_variable("UCX_ZIPC_REPORT", report);
        {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            const UctRemote remote(session, ep, Offer::receive(wire));
            Blob stale = pattern(size, 2);
            Blob fresh = pattern(size, 1);
            for (std::size_t at = 0; at < 2 * size; at += piece) {
                const Bytes part = all_of(at < size ? stale : fresh).slice(at % size, piece);
                session.retry([&] {
                    return remote.start_put(part, static_cast<std::int64_t>(at % size),
                                            Layout::zcopy, nullptr);
                });
            }
            must(remote.flush());
        }
        wire.signal();
    };
    // Only served bytes show that the owner had a core, and was seen to poll.
    CounterValues values;
    spin_until([&] {
        run_pair(owner, initiator);
        values = read_counters(report);
        return HasFailure() || values.at("served_bytes") != 0;
    });
    EXPECT_GT(values.at("batches"), 0U);
    EXPECT_GT(values.at("kernel_bytes"), size);
    EXPECT_EQ(values.at("put_bytes"), 2 * size);
}

// The owner never polls and there are no helpers, so only the bulk loop is a reason to batch.
TEST_F(Batching, MappedPiecesAreBatchedOnlyInARunThatOutgrowsTheCache)
{
    constexpr std::size_t piece = 4 * KiB + 24;
    const auto batches_after = [this](std::size_t places, std::size_t pieces) {
        {
            UctSession session;
            const UctWindow window(session, Backing::allocated, places * piece);
            const UctRemote remote(session, session.connect(session.address()), window.offer());
            Blob local = pattern(places * piece, 1);
            for (std::size_t count = 0; count < pieces; ++count) {
                const std::size_t at = count * 37 % places * piece;
                EXPECT_GE(remote.start_put(all_of(local).slice(at, piece),
                                           static_cast<std::int64_t>(at), Layout::zcopy, nullptr),
                          0);
            }
            must(remote.flush());
            EXPECT_TRUE(holds(window.bytes(), 1));
        }
        return counters().at("batches");
    };
    run_alone([&] {
        set_variable("UCX_ZIPC_BULK_THRESH", "1m");
        set_variable("UCX_ZIPC_HELPERS", "0");
        EXPECT_EQ(batches_after(200, 200), 0);

        // Once a batch has met a rewrite, the run has to outgrow the cache again.
        const std::uint64_t of_rewrites = batches_after(8, 2000);
        EXPECT_LE(of_rewrites, (2000 - 2 * (MiB / piece)) / 8 + 1);
        EXPECT_GT(batches_after(3000, 3000), of_rewrites);
    });
}

TEST_F(Batching, OverwritesAndReadsKeepTheirOrder)
{
    run_alone([] {
        BlockPool pool(5);
        pool.open_a_batch();
        Blob back(block_size);
        ASSERT_GE(pool.put(3, 2), 0);
        ASSERT_GE(pool.put(4, 2), 0);
        must(pool.remote.get(all_of(back), 2 * block_size));
        EXPECT_TRUE(pool.shows(4, 2));
        EXPECT_EQ(std::memcmp(back.data(), &pool.local[4 * block_size], block_size), 0);
    });
}

TEST_F(Batching, OneBadPieceFailsOnlyItsOwnOperation)
{
    run_alone([] {
        BlockPool pool(5);
        std::array<CountedCompletion, 3> endings;
        pool.open_a_batch();
        EXPECT_EQ(pool.put(2, 2, endings.data()), UCS_INPROGRESS);
        const Bytes unmapped{reinterpret_cast<std::byte*>(4 * KiB), block_size};
        EXPECT_EQ(pool.remote.start_put(unmapped, 3 * block_size, Layout::zcopy, &endings[1]),
                  UCS_INPROGRESS);
        EXPECT_EQ(pool.put(4, 4, &endings[2]), UCS_INPROGRESS);
        must(pool.remote.flush());
        EXPECT_TRUE(logged_once("unmapped or protected"));
        EXPECT_TRUE(endings[0].came_once_with(UCS_OK) && endings[2].came_once_with(UCS_OK));
        EXPECT_TRUE(endings[1].came_once_with(UCS_ERR_INVALID_ADDR));
        EXPECT_TRUE(pool.shows(2, 2) && pool.shows(4, 4));
    });
}

#if ZIPC_SINCE(22)
TEST_F(Batching, ScatterListSpansWindowsAndMovesNothingIfOnePieceIsRefused)
{
    run_alone([this] {
        constexpr std::size_t count = 100;
        set_variable("UCX_ZIPC_HELPERS", "0");
        {
            BlockPool pool(count);
            const UctWindow window(pool.session, Backing::allocated, count * block_size);
            const UctRemote mapped(pool.session, pool.remote.ep, window.offer());
            std::vector<void*> buffers;
            std::vector<std::uint64_t> remotes;
            std::vector<uct_rkey_t> keys;
            for (const UctRemote* remote : {&std::as_const(pool.remote), &mapped}) {
                for (std::size_t block = 0; block < count; ++block) {
                    buffers.push_back(&pool.local[block * 37 % count * block_size]);
                    remotes.push_back(remote->address + block * 37 % count * block_size);
                    keys.push_back(remote->key.rkey);
                }
            }
            std::vector<std::size_t> lengths(2 * count, block_size);
            const auto put_all = [&] {
                return abi::uct_ep_put_sgl_zcopy(mapped.ep, buffers.data(), lengths.data(), nullptr,
                                                 remotes.data(), keys.data(), nullptr, nullptr,
                                                 2 * count, nullptr);
            };
            lengths.back() = count * block_size;
            EXPECT_EQ(put_all(), UCS_ERR_INVALID_ADDR);
            EXPECT_TRUE(logged_once("out of bounds"));
            EXPECT_FALSE(pool.shows(0, 0));
            lengths.back() = block_size;
            must(put_all());
            EXPECT_TRUE(holds(pool.window.bytes(), 1) && holds(window.bytes(), 1));
        }
        EXPECT_EQ(counters().at("kernel_calls"), 1);
        EXPECT_EQ(counters().at("mapped_bytes"), count * block_size);
    });
}
#endif

class OwnerParts : public ProcessTest {
protected:
    static constexpr std::size_t size = 16 * MiB + 4099;
    using Body = std::function<void(UctSession&, const UctRemote&, pid_t owner)>;

    void SetUp() override
    {
        if (allowed_cores() < 2) {
            GTEST_SKIP() << "the owner needs a core of its own";
        }
    }

    // Gives the initiator's counters. `prepare` runs in the owner, once its window exists.
    CounterValues with_spinning_owner(
        Backing backing, const Body& body, const std::function<void(Bytes)>& prepare = [](Bytes) {})
    {
        const auto owner = [&](const Wire& wire) {
            UctSession session;
            session.pair_up(wire);
            const UctWindow window(session, backing, size);
            prepare(window.bytes());
            wire.send_value(::getpid());
            window.offer().send(wire);
            for (unsigned turn = 1; turn % 65536 != 0 || !wire.has_input(); ++turn) {
                uct_worker_progress(session.worker);
            }
            wire.wait();
        };
        const auto report = scratch() / "initiator.json";
        run_pair(owner, [&](const Wire& wire) {
            set_variable("UCX_ZIPC_REPORT", report);
            set_variable("UCX_ZIPC_HELPERS", "0");
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            const auto pid = wire.receive_value<pid_t>();
            body(session, UctRemote(session, ep, Offer::receive(wire)), pid);
            if (::kill(pid, SIGCONT) == 0 && !has_killed_owner) {
                wire.signal();
            }
        });
        return read_counters(report);
    }

    // Puts until the owner is stopped with a part in hand.
    static void catch_owner_in_a_part(const UctRemote& remote, pid_t owner, Bytes local,
                                      CountedCompletion& ending)
    {
        spin_until([&] {
            ::kill(owner, SIGCONT);
            must(remote.flush());
            ending = {};
            std::thread stopper([owner] {
                std::this_thread::sleep_for(std::chrono::microseconds(700));
                stop_process(owner);
            });
            const ucs_status_t status = remote.start_put(local, 0, Layout::zcopy, &ending);
            stopper.join();
            uct_worker_progress(remote.worker);
            return status == UCS_INPROGRESS && ending.runs == 0;
        });
    }

    bool has_killed_owner = false;
};

TEST_F(OwnerParts, AreTakenOfLargeTransfersAndOfBatchesOnBothPaths)
{
    for (const Backing backing : {Backing::allocated, Backing::registered}) {
        for (const auto& [local_backing, piece] : {std::pair(Backing::allocated, size),
                                                   {Backing::registered, size},
                                                   {Backing::allocated, 32 * KiB + 1},
                                                   {Backing::registered, 32 * KiB + 1}}) {
            const auto put_and_get = [local_backing = local_backing, piece = piece](
                                         UctSession& session, const UctRemote& remote, pid_t) {
                const UctWindow local(session, local_backing, size);
                const auto in_pieces = [&](auto start) {
                    for (std::size_t at = 0; at < size; at += piece) {
                        const Bytes part = local.bytes().slice(at, std::min(piece, size - at));
                        session.retry([&] {
                            return (remote.*start)(part, static_cast<std::int64_t>(at),
                                                   Layout::zcopy, nullptr);
                        });
                    }
                    must(remote.flush());
                };
                for (std::uint64_t seed = 1; seed <= 2; ++seed) {
                    fill(local.bytes(), seed);
                    in_pieces(&UctRemote::start_put);
                    std::memset(local.bytes().data, 0, size);
                    in_pieces(&UctRemote::start_get);
                    ASSERT_TRUE(holds(local.bytes(), seed));
                }
            };
            // On a busy machine the owner may have had no core at the time.
            spin_until([&] {
                const CounterValues values = with_spinning_owner(backing, put_and_get);
                EXPECT_EQ(
                    values.at(backing == Backing::allocated ? "mapped_bytes" : "kernel_bytes"),
                    4 * size);
                return HasFailure() || values.at("owner_bytes") != 0;
            });
        }
    }
}

TEST_F(OwnerParts, AreNotTakenIfTurnedOff)
{
    const auto owner_bytes_with = [this](const char* setting) {
        set_variable("UCX_ZIPC_OWNER_PARTS", setting);
        const CounterValues values = with_spinning_owner(
            Backing::registered, [](UctSession&, const UctRemote& remote, pid_t) {
                Blob local = pattern(size, 1);
                for (int chance = 0; chance < 20; ++chance) {
                    must(remote.put(all_of(local)));
                }
                EXPECT_TRUE(remote.holds_pattern(size, 1));
            });
        ::unsetenv("UCX_ZIPC_OWNER_PARTS");
        return values.at("owner_bytes");
    };
    // The run with the setting on shows that the owner would have taken some.
    spin_until([&] {
        EXPECT_EQ(owner_bytes_with("n"), 0);
        return HasFailure() || owner_bytes_with("y") != 0;
    });
}

TEST_F(OwnerParts, ReadOnlyPagesFailTheTransferAndNotTheOwner)
{
    const auto protect = [](Bytes window) {
        std::byte* page = window.data + (round_up(raw(address_of(window.data)), MiB) -
                                         raw(address_of(window.data)));
        ASSERT_EQ(::mprotect(page, 14 * MiB, PROT_READ), 0);
    };
    const auto put_and_get = [](UctSession& session, const UctRemote& remote, pid_t) {
        const UctWindow local(session, Backing::allocated, size);
        for (int round = 0; round < 20; ++round) {
            EXPECT_EQ(remote.put(local.bytes()), UCS_ERR_INVALID_ADDR);
            must(remote.get(local.bytes()));
        }
        EXPECT_TRUE(logged_once("unmapped or protected"));
    };
    // A run proves something only if the owner was taking parts throughout.
    spin_until([&] {
        const CounterValues values = with_spinning_owner(Backing::registered, put_and_get, protect);
        return HasFailure() || values.at("owner_bytes") > 2 * size;
    });
}

TEST_F(OwnerParts, StoppedOwnerHoldsUpOnlyTheTransferAndEvenCancellingWaits)
{
    with_spinning_owner(
        Backing::registered, [](UctSession& session, const UctRemote& remote, pid_t owner) {
            Blob local = pattern(size, 1);
            CountedCompletion ending;
            CountedCompletion cancelled;
            catch_owner_in_a_part(remote, owner, all_of(local), ending);
            EXPECT_EQ(uct_ep_flush(remote.ep, UCT_FLUSH_FLAG_CANCEL, &cancelled), UCS_INPROGRESS);
            EXPECT_EQ(uct_worker_progress(session.worker), 0);
            ::kill(owner, SIGCONT);
            session.sleep_until([&] { return cancelled.runs != 0; });
            EXPECT_TRUE(ending.came_once_with(UCS_OK));
            EXPECT_TRUE(remote.holds_pattern(size, 1));
        });
}

TEST_F(OwnerParts, OwnerThatDiesInAPartFailsTheTransferOnce)
{
    with_spinning_owner(Backing::allocated,
                        [this](UctSession& session, const UctRemote& remote, pid_t owner) {
                            Blob local(size);
                            CountedCompletion ending;
                            unsigned failures = 0;
                            session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
                            catch_owner_in_a_part(remote, owner, all_of(local), ending);
                            has_killed_owner = ::kill(owner, SIGKILL) == 0;
                            session.progress_until([&] { return failures != 0; });
                            EXPECT_TRUE(ending.came_once_with(UCS_ERR_CONNECTION_RESET));
                            EXPECT_TRUE(logged_once("has exited"));
                        });
}

}  // namespace
}  // namespace zipc::test
