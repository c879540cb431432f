// The served path: order, cancelling and sleeping while the owner is slow, stopped or dead.

#include "support/completion.h"
#include "support/fixture.h"
#include "support/logs.h"
#include "support/uct_session.h"

#include <csignal>
#include <thread>

namespace zipc::test {
namespace {

using namespace std::chrono_literals;

std::uint64_t word_in(Bytes bytes)
{
    return __atomic_load_n(reinterpret_cast<std::uint64_t*>(bytes.data), __ATOMIC_ACQUIRE);
}

ucs_status_t post_one(const UctRemote& remote)
{
    return uct_ep_atomic64_post(remote.ep, UCT_ATOMIC_OP_ADD, 1, remote.address, remote.key.rkey);
}

ucs_status_t fetch_and_add_one(const UctRemote& remote, std::uint64_t& old,
                               CountedCompletion& ending)
{
    return uct_ep_atomic64_fetch(remote.ep, UCT_ATOMIC_OP_ADD, 1, &old, remote.address,
                                 remote.key.rkey, &ending);
}

class Served : public ProcessTest {
protected:
    struct Stage {
        UctSession& session;
        const UctRemote& counter;  // Private memory, which starts at 0.
        const UctRemote& mapped;
        pid_t owner;
    };

    // The owner never calls progress, and is stopped when the body starts.
    void with_stopped_owner(const std::function<void(const Stage&)>& body) const
    {
        const auto owner = [](const Wire& wire) {
            UctSession session;
            session.pair_up(wire);
            const UctWindow counter(session, Backing::registered, 8);
            const UctWindow mapped(session, Backing::allocated, 8);
            wire.send_value(::getpid());
            counter.offer().send(wire);
            mapped.offer().send(wire);
            wire.wait_for_exit();
        };
        run_pair(owner, [&](const Wire& wire) {
            UctSession session;
            uct_ep_h ep = session.pair_up(wire);
            const auto pid = wire.receive_value<pid_t>();
            const UctRemote counter(session, ep, Offer::receive(wire));
            const UctRemote mapped(session, ep, Offer::receive(wire));
            Blob warm_up(8);
            must(mapped.get(all_of(warm_up)));
            stop_process(pid);
            body({session, counter, mapped, pid});
            ::kill(pid, SIGCONT);
        });
    }
};

TEST_F(Served, NothingOvertakesARequestAndAFenceHoldsMessagesToo)
{
    with_stopped_owner([](const Stage& stage) {
        Blob local(8);
        must(post_one(stage.counter));
        must(send_message(stage.counter.ep, all_of(local), Layout::short_));
        EXPECT_EQ(stage.mapped.start_put(all_of(local), 0, Layout::short_), UCS_ERR_NO_RESOURCE);
        EXPECT_EQ(stage.counter.start_get(all_of(local), 0, Layout::short_), UCS_ERR_NO_RESOURCE);
        CountedCompletion read;
        EXPECT_EQ(stage.counter.start_get(all_of(local), 0, Layout::zcopy, &read), UCS_INPROGRESS);

        must(uct_ep_fence(stage.counter.ep, 0));
        for (const Layout layout : all_layouts) {
            EXPECT_EQ(send_message(stage.counter.ep, all_of(local), layout), UCS_ERR_NO_RESOURCE);
        }
        CountedCompletion flush;
        EXPECT_EQ(uct_ep_flush(stage.counter.ep, 0, &flush), UCS_INPROGRESS);
        EXPECT_EQ(uct_iface_flush(stage.session.iface, 0, nullptr), UCS_INPROGRESS);
        EXPECT_EQ(uct_worker_progress(stage.session.worker), 0);

        ::kill(stage.owner, SIGCONT);
        stage.session.progress_until([&] { return flush.runs != 0; });
        EXPECT_TRUE(flush.came_once_with(UCS_OK) && read.came_once_with(UCS_OK));
        EXPECT_EQ(word_in(all_of(local)), 1);
        EXPECT_EQ(send_message(stage.counter.ep, all_of(local), Layout::short_), UCS_OK);
        EXPECT_EQ(uct_iface_flush(stage.session.iface, 0, nullptr), UCS_OK);
    });
}

TEST_F(Served, WorkersFenceWaitsForAStoppedOwner)
{
    with_stopped_owner([](const Stage& stage) {
        must(post_one(stage.counter));
        std::atomic<bool> is_resumed{false};
        std::thread resumer([&] {
            std::this_thread::sleep_for(50ms);
            is_resumed = true;
            ::kill(stage.owner, SIGCONT);
        });
        must(uct_iface_fence(stage.session.iface, 0));
        EXPECT_TRUE(is_resumed);
        resumer.join();
    });
}

TEST_F(Served, FullRingQueuesRequestsAndASleeperWakesWhenTheyEnd)
{
    with_stopped_owner([](const Stage& stage) {
        std::uint64_t posted = 0;
        while (post_one(stage.counter) == UCS_OK) {
            ++posted;
        }
        struct Fetch : uct_pending_req_t {
            const UctRemote* remote = nullptr;
            std::uint64_t old = 0;
            CountedCompletion ending;
        } fetch{};
        fetch.remote = &stage.counter;
        fetch.func = [](uct_pending_req_t* base) {
            auto& self = *static_cast<Fetch*>(base);
            const ucs_status_t status = fetch_and_add_one(*self.remote, self.old, self.ending);
            self.ending.runs += status == UCS_OK ? 1 : 0;  // The answer came within the call.
            return status == UCS_INPROGRESS ? UCS_OK : status;
        };
        must(uct_ep_pending_add(stage.counter.ep, &fetch, 0));

        // However long the wait, the worker sleeps through nearly all of it.
        std::thread resumer([&] {
            std::this_thread::sleep_for(400ms);
            ::kill(stage.owner, SIGCONT);
        });
        unsigned turns = 0;
        stage.session.sleep_until([&] { return ++turns, fetch.ending.runs != 0; });
        resumer.join();
        EXPECT_LT(turns, 5000);
        EXPECT_EQ(fetch.old, posted);
        EXPECT_GT(posted, 64);
    });
}

// Adds one when it gets its turn, and then runs what a completion callback might.
struct QueuedAdd : uct_pending_req_t {
    explicit QueuedAdd(const UctRemote& target) : uct_pending_req_t{resume, {}}, remote(target) {}

    static ucs_status_t resume(uct_pending_req_t* base)
    {
        auto& self = *static_cast<QueuedAdd*>(base);
        const ucs_status_t status = post_one(self.remote);
        if (status == UCS_OK) {
            self.has_gone = true;
            self.afterwards();
        }
        return status;
    }

    const UctRemote& remote;
    std::function<void()> afterwards = [] {};
    bool has_gone = false;
};

TEST_F(Served, QueuedRequestsHoldUpFlushesAndCallbacksButNotForUnreadMessages)
{
    with_stopped_owner([](const Stage& stage) {
        Blob local(8);
        while (send_message(stage.counter.ep, all_of(local), Layout::short_) == UCS_OK) {
        }
        std::uint64_t posted = 0;
        while (post_one(stage.counter) == UCS_OK) {
            ++posted;
        }
        QueuedAdd first(stage.counter);
        QueuedAdd second(stage.counter);
        first.afterwards = [&] {
            EXPECT_EQ(post_one(stage.counter), UCS_ERR_NO_RESOURCE);
            EXPECT_EQ(uct_ep_flush(stage.counter.ep, 0, nullptr), UCS_ERR_NO_RESOURCE);
        };
        must(uct_ep_pending_add(stage.counter.ep, &first, 0));
        must(uct_ep_pending_add(stage.counter.ep, &second, 0));

        ::kill(stage.owner, SIGCONT);
        for (int look = 0; look < 50; ++look) {
            std::this_thread::sleep_for(1ms);
            ASSERT_EQ(uct_iface_flush(stage.session.iface, 0, nullptr), UCS_INPROGRESS);
        }
        stage.session.progress_until(
            [&] { return uct_iface_flush(stage.session.iface, 0, nullptr) == UCS_OK; });
        EXPECT_TRUE(first.has_gone && second.has_gone);
        must(stage.counter.get(all_of(local)));
        EXPECT_EQ(word_in(all_of(local)), posted + 2);
    });
}

TEST_F(Served, CancelledOrDestroyedOperationsEndOnceAndLeaveTheirBuffersAlone)
{
    for (const bool destroys : {false, true}) {
        with_stopped_owner([destroys](const Stage& stage) {
            std::uint64_t old = 77;
            CountedCompletion fetch;
            CountedCompletion flush;
            CountedCompletion behind;
            Blob local = pattern(8, 1);
            EXPECT_EQ(fetch_and_add_one(stage.counter, old, fetch), UCS_INPROGRESS);
            EXPECT_EQ(stage.mapped.start_get(all_of(local), 0, Layout::zcopy, &behind),
                      UCS_INPROGRESS);
            if (destroys) {
                stage.session.disconnect(stage.counter.ep);
            } else {
                EXPECT_EQ(uct_ep_flush(stage.counter.ep, UCT_FLUSH_FLAG_CANCEL, &flush),
                          UCS_INPROGRESS);
                stage.session.progress_until([&] { return flush.runs != 0; });
                EXPECT_TRUE(flush.came_once_with(UCS_OK));
            }
            ::kill(stage.owner, SIGCONT);
            if (!destroys) {
                Blob counter(8);
                stage.session.progress_until([&] {
                    return stage.counter.get(all_of(counter), 0, Layout::short_) == UCS_OK;
                });
                EXPECT_EQ(word_in(all_of(counter)), 0);
            }
            EXPECT_TRUE(fetch.came_once_with(UCS_ERR_CANCELED) &&
                        behind.came_once_with(UCS_ERR_CANCELED));
            EXPECT_EQ(old, 77);
            EXPECT_TRUE(holds(all_of(local), 1));
        });
    }
}

TEST_F(Served, OwnersDeathEndsEachRequestOnceAndThenRunsTheErrorHandler)
{
    with_stopped_owner([](const Stage& stage) {
        std::array<std::uint64_t, 3> old{};
        std::array<CountedCompletion, 3> fetches;
        for (std::size_t index = 0; index < old.size(); ++index) {
            EXPECT_EQ(fetch_and_add_one(stage.counter, old[index], fetches[index]), UCS_INPROGRESS);
        }
        unsigned failures = 0;
        stage.session.on_failure = [&](uct_ep_h, ucs_status_t) { ++failures; };
        ::kill(stage.owner, SIGKILL);
        stage.session.sleep_until([&] { return failures != 0; });
        for (const CountedCompletion& fetch : fetches) {
            EXPECT_TRUE(fetch.came_once_with(UCS_ERR_CONNECTION_RESET));
        }
        EXPECT_TRUE(logged_once("has exited"));
        EXPECT_EQ(uct_worker_progress(stage.session.worker), 0);
        EXPECT_EQ(failures, 1);
    });
}

// UCP before 1.16 would never end an atomic that it had to purge.
TEST_F(Served, QueuedAtomicsFailByThemselvesBeforeTheErrorHandlerRuns)
{
    with_stopped_owner([](const Stage& stage) {
        struct Fetch : uct_pending_req_t {
            const UctRemote* remote = nullptr;
            std::uint64_t old = 0;
            CountedCompletion ending;
        };
        while (post_one(stage.counter) == UCS_OK) {
        }
        std::vector<Fetch> fetches(600);
        for (Fetch& fetch : fetches) {
            fetch.remote = &stage.counter;
            fetch.func = [](uct_pending_req_t* request) {
                auto& self = *static_cast<Fetch*>(request);
                const ucs_status_t status = fetch_and_add_one(*self.remote, self.old, self.ending);
                return status == UCS_INPROGRESS ? UCS_OK : status;
            };
            must(uct_ep_pending_add(stage.counter.ep, &fetch, 0));
        }
        bool has_failed = false;
        stage.session.on_failure = [&](uct_ep_h, ucs_status_t) { has_failed = true; };
        ::kill(stage.owner, SIGKILL);
        stage.session.progress_until([&] { return has_failed; });
        for (const Fetch& fetch : fetches) {
            ASSERT_TRUE(fetch.ending.came_once_with(UCS_ERR_CONNECTION_RESET));
        }
        take_logs();
    });
}

// The owner's heartbeat is fresh as each put is posted, but it never calls progress again.
TEST_F(Served, PostedOperationsLandWithNoFurtherCallFromEitherSide)
{
    run_alone([this] {
        {
            UctSession owner;
            UctSession initiator;
            const UctWindow window(owner, Backing::registered, 8);
            const UctRemote remote(initiator, initiator.connect(owner.address()), window.offer());
            for (std::uint64_t round = 1; round <= 20; ++round) {
                for (int poll = 0; poll < 1000; ++poll) {
                    uct_worker_progress(owner.worker);
                }
                must(post_one(remote));
                spin_until([&] { return word_in(window.bytes()) == round; });
            }
            must(remote.flush());
        }
        EXPECT_EQ(counters().at("served_atomics"), 20);
    });
}

// UCP leaves a target's interface disabled until that sends or hears a message.
TEST_F(Served, PollingOwnerServesSmallTransfersEvenOnADisabledInterface)
{
    run_alone([this] {
        {
            UctSession owner;
            UctSession initiator;
            uct_iface_progress_disable(owner.iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
            const UctWindow window(owner, Backing::registered, KiB);
            const UctRemote remote(initiator, initiator.connect(owner.address()), window.offer());
            const auto poll = [&] {
                for (int turn = 0; turn < 130; ++turn) {
                    uct_worker_progress(owner.worker);
                }
            };
            for (std::size_t size = 1; size <= KiB; size += 3) {
                Blob sent = pattern(size, size);
                Blob back(size);
                const Layout layout = all_layouts[size % all_layouts.size()];
                poll();
                ASSERT_GE(remote.start_put(all_of(sent), 0, layout), 0);
                poll();
                must(remote.flush());
                ASSERT_GE(remote.start_get(all_of(back), 0, layout), 0);
                poll();
                must(remote.flush());
                ASSERT_TRUE(holds(window.bytes().slice(0, size), size) && back == sent) << size;
            }
        }
        EXPECT_GT(counters().at("served_bytes"), 0);
    });
}

TEST_F(Served, ServiceThreadOnlyTicksAfterTheLastRequest)
{
    run_alone([] {
        UctSession session;
        const UctWindow window(session, Backing::registered, 8);
        const UctRemote remote(session, session.connect(session.address()), window.offer());
        must(post_one(remote));
        must(remote.flush());
        // It ticks 25 times a second, and wakes no sleeper.
        session.progress_until([&] {
            const std::size_t before = count_wakeups("zipc-service");
            return !session.sleep(300ms) && count_wakeups("zipc-service") <= before + 9;
        });
        EXPECT_EQ(word_in(window.bytes()), 1);
    });
}

}  // namespace
}  // namespace zipc::test
