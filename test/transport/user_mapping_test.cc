// Windows in memory that the application mapped: which of them peers map, and for how long.

#include "support/fixture.h"
#include "support/party.h"
#include "support/restrictions.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <ucs/config/global_opts.h>

namespace zipc::test {
namespace {

class UserMapping : public ProcessTest {
protected:
    static constexpr std::size_t size = 300001;
    static constexpr std::size_t space = 512 * KiB;

    static Guarded odd_range_in(Bytes bytes) { return {bytes.data, 70001, size}; }

    static bool reads(Party::Remote& remote, std::uint64_t seed)
    {
        Blob local(size);
        return remote.get(all_of(local), 0) == UCS_OK && holds(all_of(local), seed);
    }

    static ucs_status_t write(Party::Remote& remote, std::uint64_t seed)
    {
        Blob local = pattern(size, seed);
        return remote.put(all_of(local), 0);
    }

    static void reuse_until_mapped(Party::Remote& remote, const std::string& label)
    {
        const std::size_t before = count_mappings(label);
        const std::size_t descriptors = count_descriptors();
        spin_until([&] {
            EXPECT_TRUE(reads(remote, 1));
            return count_mappings(label) > before || HasFailure();
        });
        // The socket of the request closes once the mapping is in the cache.
        spin_until([&] { return count_descriptors() <= descriptors; });
        EXPECT_TRUE(reads(remote, 1));
    }

    // Plays a scene against an owner, and gives the initiator's counters.
    CounterValues visit(const Wire& wire, const std::function<void(Party::Remote&)>& scene,
                        Api api = Api::uct) const
    {
        {
            const auto party = Party::through(api);
            party->pair_up(wire);
            scene(*party->reach(Offer::receive(wire)));
        }
        wire.signal();
        return counters();
    }

    void check_mapped_until_deregistered(MemorySource source, void (*prepare)()) const
    {
        if (source == MemorySource::hugetlbfs && !UserMemory::has_huge_pages()) {
            GTEST_SKIP() << "no huge page is free; raise vm.nr_hugepages";
        }
        const auto owner = [&](const Wire& wire) {
            prepare();
            UctParty party;
            party.pair_up(wire);
            const UserMemory memory(source, space);
            const Guarded target = odd_range_in(memory.bytes());
            target.arm(1);
            auto window = party.expose(target.inner);
            window->offer.send(wire);
            wire.wait();
            window.reset();
            wire.meet();
            EXPECT_TRUE(target.has_only(2));
        };
        run_pair(owner, [&](const Wire& wire) {
            prepare();
            const std::string label = UserMemory::label(source);
            const CounterValues values = visit(wire, [&](Party::Remote& remote) {
                reuse_until_mapped(remote, label);
                must(write(remote, 2));
                wire.meet();
                spin_until([&] { return count_mappings(label) == 0; });
                EXPECT_EQ(write(remote, 3), UCS_ERR_INVALID_PARAM);
                EXPECT_TRUE(logged_once("stale"));
            });
            EXPECT_GE(values.at("mapped_bytes"), 2 * size);
        });
    }
};

class SharedSource : public UserMapping, public testing::WithParamInterface<MemorySource> {};
constexpr std::array source_names{"memfd",    "named_shm",  "unlinked_shm",
                                  "system_v", "tmpfs_file", "hugetlbfs"};
INSTANTIATE_TEST_SUITE_P(, SharedSource,
                         testing::Values(MemorySource::memfd, MemorySource::named_shm,
                                         MemorySource::unlinked_shm, MemorySource::system_v,
                                         MemorySource::tmpfs_file, MemorySource::hugetlbfs),
                         [](const auto& info) { return source_names.at(info.index); });

TEST_P(SharedSource, IsMappedOnceReusedAndUntilDeregistered)
{
    check_mapped_until_deregistered(GetParam(), [] {});
}

TEST_P(SharedSource, IsMappedForAnOrdinaryUserToo)
{
    std::filesystem::permissions(scratch(), std::filesystem::perms::all);  // For the reports.
    check_mapped_until_deregistered(GetParam(), become_an_ordinary_user);
}

TEST_F(UserMapping, SegmentsOfUcxsOwnDomainsAreMapped)
{
    for (const std::string domain : {"posix", "sysv"}) {
        SCOPED_TRACE(domain);
        const auto configure = [&] {
            set_variable("UCX_TLS", "zipc,posix,sysv,self");
            set_variable("UCX_ALLOC_PRIO", "md:" + domain);
        };
        const auto owner = [&](const Wire& wire) {
            configure();
            UcpParty party;
            party.pair_up(wire);
            const auto window = party.expose(WindowKind::allocated, space);
            const Guarded target = odd_range_in(window->bytes);
            target.arm(1);
            Offer{raw(address_of(target.inner.data)), window->offer.key}.send(wire);
            party.session.wait(wire);
            EXPECT_TRUE(target.has_only(2));
            EXPECT_EQ(count_mappings("zipc-memory"), 0);
        };
        run_pair(owner, [&](const Wire& wire) {
            configure();
            const auto scene = [&](Party::Remote& remote) {
                EXPECT_TRUE(reads(remote, 1));  // UCX has now attached whatever it is going to.
                reuse_until_mapped(remote, domain == "sysv" ? "/SYSV" : "/dev/shm/");
                must(write(remote, 2));
            };
            EXPECT_GE(visit(wire, scene, Api::ucp).at("mapped_bytes"), size);
        });
    }
}

TEST_F(UserMapping, PrivateAndReadOnlyMappingsStayOnTheKernelPath)
{
    static constexpr std::size_t reuses = 10;
    for (const MemorySource source :
         {MemorySource::anonymous, MemorySource::private_file, MemorySource::memfd}) {
        SCOPED_TRACE(raw(source));
        const bool is_read_only = source == MemorySource::memfd;
        const auto owner = [&](const Wire& wire) {
            UctParty party;
            party.pair_up(wire);
            const UserMemory memory(source, space);
            const Guarded target = odd_range_in(memory.bytes());
            target.arm(1);
            ::mprotect(memory.bytes().data, space, PROT_READ | (is_read_only ? 0 : PROT_WRITE));
            const auto window = party.expose(target.inner);
            window->offer.send(wire);
            wire.wait();
            EXPECT_TRUE(target.has_only(is_read_only ? 1 : 2));
        };
        run_pair(owner, [&](const Wire& wire) {
            const CounterValues values = visit(wire, [&](Party::Remote& remote) {
                for (std::size_t round = 0; round < reuses; ++round) {
                    EXPECT_TRUE(reads(remote, 1));
                }
                EXPECT_EQ(remote.map_now(), UCS_ERR_UNREACHABLE);
                EXPECT_EQ(write(remote, 2), is_read_only ? UCS_ERR_INVALID_ADDR : UCS_OK);
                EXPECT_TRUE(!is_read_only || logged_once("unmapped or protected"));
            });
            EXPECT_EQ(values.at("mapped_bytes"), 0);
            EXPECT_EQ(values.at("kernel_bytes"), (reuses + (is_read_only ? 0 : 1)) * size);
        });
    }
}

TEST_F(UserMapping, NewMappingAtTheSameAddressIsWhatTheNextAccessSees)
{
    for (const bool unmaps_first : {true, false}) {
        SCOPED_TRACE(unmaps_first);
        const auto owner = [&](const Wire& wire) {
            UctParty party;
            party.pair_up(wire);
            const UserMemory old(MemorySource::memfd, space);
            const Guarded target = odd_range_in(old.bytes());
            target.arm(1);
            const auto window = party.expose(target.inner);
            window->offer.send(wire);
            wire.wait();
            if (unmaps_first) {
                ::munmap(old.bytes().data, space);
            }
            const UserMemory fresh(MemorySource::memfd, space, old.bytes().data);
            target.arm(2);
            wire.meet();
            EXPECT_TRUE(target.has_only(3));
            Blob old_file(space);
            ASSERT_EQ(::pread(old.file(), old_file.data(), space, 0), space);
            EXPECT_TRUE(odd_range_in(all_of(old_file)).has_only(1));
        };
        run_pair(owner, [&](const Wire& wire) {
            const CounterValues values = visit(wire, [&](Party::Remote& remote) {
                reuse_until_mapped(remote, UserMemory::label(MemorySource::memfd));
                wire.meet();
                EXPECT_TRUE(reads(remote, 2));
                must(write(remote, 3));
            });
            EXPECT_GE(values.at("mapped_bytes"), size);
        });
    }
}

TEST_F(UserMapping, FileShorterThanItsMappingGivesAnErrorAndNoSignal)
{
    const auto owner = [](const Wire& wire) {
        UctParty party;
        party.pair_up(wire);
        const auto window = party.expose(WindowKind::user_shared, 2 * space);
        ASSERT_EQ(::ftruncate(window->memory->file(), space), 0);
        fill(window->bytes.slice(0, size), 1);
        window->offer.send(wire);
        wire.wait();
    };
    run_pair(owner, [this](const Wire& wire) {
        const CounterValues values = visit(wire, [](Party::Remote& remote) {
            const auto expect_fault = [](ucs_status_t status) {
                EXPECT_EQ(status, UCS_ERR_INVALID_ADDR);
            };
            must(remote.map_now());
            for (const std::size_t length : {std::size_t{8}, size}) {
                Blob local(length);
                expect_fault(remote.get(all_of(local), space - 4));
                expect_fault(remote.put(all_of(local), space - 4));
            }
            expect_fault(remote.apply({UCT_ATOMIC_OP_ADD, 8, false, 1}, space, nullptr));
            EXPECT_TRUE(logged_once("unmapped or protected"));
            EXPECT_TRUE(reads(remote, 1));
        });
        EXPECT_EQ(values.at("mapped_bytes"), size);
    });
}

TEST_F(UserMapping, OwnerSaysWhyAFileWithNoNameOrDescriptorIsNotMapped)
{
    run_alone([] {
        UctSession session;
        const UserMemory memory(MemorySource::memfd, space);
        ::dup2(STDIN_FILENO, memory.file());
        const UctWindow window(session, memory.bytes());
        UctRemote remote(session, session.connect(session.address()), window.offer());
        ucs_global_opts.log_component.log_level = UCS_LOG_LEVEL_DIAG;
        testing::internal::CaptureStdout();
        std::byte* pointer = nullptr;
        EXPECT_EQ(remote.pointer(0, &pointer), UCS_ERR_UNREACHABLE);
        ucs_global_opts.log_component.log_level = UCS_LOG_LEVEL_WARN;
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "neither a name nor a descriptor",
                            testing::internal::GetCapturedStdout());
    });
}

TEST_F(UserMapping, NoPointerIsGivenPastTheEndOfTheFile)
{
    run_alone([] {
        UctSession session;
        const UserMemory memory(MemorySource::memfd, space);
        const UctWindow window(session, memory.bytes());
        ASSERT_EQ(::ftruncate(memory.file(), space / 2), 0);
        UctRemote remote(session, session.connect(session.address()), window.offer());
        std::byte* pointer = nullptr;
        EXPECT_EQ(remote.pointer(space / 2 - 1, &pointer), UCS_OK);
        EXPECT_EQ(remote.pointer(space / 2, &pointer), UCS_ERR_INVALID_ADDR);
        EXPECT_TRUE(logged_once("extend the file"));
    });
}

// A process loses its locks on a file when it closes any descriptor of that file.
TEST_F(UserMapping, EachSidesLockOnTheFileSurvives)
{
    const UserMemory memory(MemorySource::tmpfs_file, space);
    const auto lock_on = [&](off_t byte, int command) {
        struct flock lock = {F_WRLCK, SEEK_SET, byte, 1, 0};
        EXPECT_EQ(::fcntl(memory.file(), command, &lock), 0);
        return lock.l_type;
    };
    const auto owner = [&](const Wire& wire) {
        lock_on(0, F_SETLK);
        UctParty party;
        party.pair_up(wire);
        const Bytes bytes = memory.bytes().slice(1, size);
        fill(bytes, 1);
        auto window = party.expose(bytes);
        window->offer.send(wire);
        wire.wait();
        window.reset();
        EXPECT_EQ(lock_on(1, F_GETLK), F_WRLCK) << "the initiator's";
        wire.meet();
    };
    run_pair(owner, [&](const Wire& wire) {
        lock_on(1, F_SETLK);
        const CounterValues values = visit(wire, [&](Party::Remote& remote) {
            reuse_until_mapped(remote, UserMemory::label(MemorySource::tmpfs_file));
            wire.meet();
            EXPECT_EQ(lock_on(0, F_GETLK), F_WRLCK) << "the owner's";
        });
        EXPECT_GE(values.at("mapped_bytes"), size);
    });
}

}  // namespace
}  // namespace zipc::test
