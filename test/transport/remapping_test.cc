// A buffer's address comes to mean other memory, in ways that UCX's hooks do not see. Its
// registration stays in UCP's cache, and peers have mapped the old pages.

#include "support/fixture.h"
#include "support/restrictions.h"
#include "support/ucp_session.h"
#include "support/user_memory.h"

#include <sys/mman.h>
#include <sys/syscall.h>

namespace zipc::test {
namespace {

constexpr std::size_t remapped_size = 2 * MiB;

struct Replacement {
    const char* name;
    void (*apply)(Bytes bytes, int file);
};

void move_onto(Bytes bytes, MemorySource source)
{
    UserMemory(source, bytes.size).move_onto(bytes.data);
}

void map_directly(Bytes bytes, int sharing, int file, std::size_t offset)
{
    ASSERT_NE(::syscall(SYS_mmap, bytes.data, bytes.size, PROT_READ | PROT_WRITE,
                        sharing | MAP_FIXED, file, offset),
              -1);
}

const std::array replacements{
    Replacement{"another_file", [](Bytes bytes, int) { move_onto(bytes, MemorySource::memfd); }},
    Replacement{"private_pages",
                [](Bytes bytes, int) { move_onto(bytes, MemorySource::anonymous); }},
    Replacement{"one_page", [](Bytes bytes,
                               int) { move_onto(bytes.slice(MiB, 4 * KiB), MemorySource::memfd); }},
    Replacement{"private_view",
                [](Bytes bytes, int file) { map_directly(bytes, MAP_PRIVATE, file, 0); }},
    Replacement{"other_offset",
                [](Bytes bytes, int file) { map_directly(bytes, MAP_SHARED, file, bytes.size); }}};

enum class Original { users_file, allocation };
using RemappingCase = std::tuple<Original, Replacement, std::optional<Linux>>;

class Remapping : public ProcessTest, public testing::WithParamInterface<RemappingCase> {
protected:
    static constexpr std::uint64_t rounds_before = 8;

    // The side that changes its buffer is the one that packs keys: the sender for a get, and the
    // receiver for a put.
    void exchange(const char* scheme, bool owner_sends) const
    {
        const auto play = [&](const Wire& wire, bool is_owner) {
            const auto& [original, replacement, release] = GetParam();
            set_variable("UCX_RNDV_SCHEME", scheme);
            set_variable("UCX_ZIPC_OWNER_PARTS", "n");  // The owner's own parts would be right.
            if (release) {
                imitate(*release);
            }
            const UcpSession session;
            ucp_ep_h ep = session.pair_up(wire);
            const UserMemory file(is_owner ? MemorySource::memfd : MemorySource::anonymous,
                                  2 * remapped_size);
            std::optional<UcpWindow> allocation;
            const Bytes bytes =
                is_owner && original == Original::allocation
                    ? allocation.emplace(session, Bytes{nullptr, remapped_size}, true).bytes()
                    : file.bytes().slice(0, remapped_size);
            for (std::uint64_t round = 1; round < rounds_before + 3; ++round) {
                if (is_owner && round == rounds_before) {
                    replacement.apply(bytes, file.file());
                }
                if (is_owner == owner_sends) {
                    fill(bytes, round);
                    session.send(ep, bytes);
                } else {
                    session.receive(bytes);
                    EXPECT_TRUE(holds(bytes, round)) << scheme << " in round " << round;
                }
                session.meet(wire);
            }
        };
        run_pair([&](const Wire& wire) { play(wire, true); },
                 [&](const Wire& wire) {
                     play(wire, false);
                     // An older UCP registers anew for each message, so no window is reused.
                     if (ucx_minor() >= 16) {
                         EXPECT_GE(counters().at("mapped_bytes"), remapped_size) << scheme;
                     }
                     EXPECT_GE(counters().at("kernel_bytes"), 3 * remapped_size) << scheme;
                 });
    }
};

std::vector<RemappingCase> remapping_cases()
{
    std::vector<RemappingCase> cases;
    for (const Replacement& replacement : replacements) {
        cases.emplace_back(Original::users_file, replacement, std::nullopt);
    }
    cases.emplace_back(Original::users_file, replacements[2], Linux::v4_18);
    cases.emplace_back(Original::allocation, replacements[0], std::nullopt);
    cases.emplace_back(Original::allocation, replacements[2], Linux::v5_14);
    return cases;
}

INSTANTIATE_TEST_SUITE_P(, Remapping, testing::ValuesIn(remapping_cases()), [](const auto& info) {
    return std::string(std::get<0>(info.param) == Original::allocation ? "allocation_to_" : "") +
           std::get<1>(info.param).name + (std::get<2>(info.param) ? "_on_older_linux" : "");
});

TEST_P(Remapping, NextMessageHasTheNewBytes)
{
    exchange("get_zcopy", true);
    exchange("put_zcopy", false);
}

}  // namespace
}  // namespace zipc::test
