// Stock ucx_perftest, through the launcher.

#include "support/shell_test.h"

namespace zipc::test {
namespace {

struct PerftestRun {
    std::string test;
    std::string layout;  // None for UCP.
    std::vector<std::size_t> sizes;
};

class Perftest : public ManyProcessesTest, public testing::WithParamInterface<PerftestRun> {};

constexpr std::size_t largest = 256 * MiB;
const std::vector<PerftestRun> perftest_runs{{"put_bw", "short", {8, MiB}},
                                             {"put_bw", "bcopy", {8, 64 * KiB}},
                                             {"put_bw", "zcopy", {8, largest}},
                                             {"put_lat", "short", {8, MiB}},
                                             {"put_lat", "bcopy", {8, 64 * KiB}},
                                             {"put_lat", "zcopy", {8, largest}},
                                             {"get", "bcopy", {8, 64 * KiB}},
                                             {"get", "zcopy", {8, largest}},
                                             {"am_lat", "short", {8, 120}},
                                             {"am_lat", "shortiov", {8, 120}},
                                             {"am_lat", "bcopy", {8, 16 * KiB}},
                                             {"am_lat", "zcopy", {8, 16 * KiB}},
                                             {"am_bw", "short", {8, 120}},
                                             {"am_bw", "shortiov", {8, 120}},
                                             {"am_bw", "bcopy", {8, 16 * KiB}},
                                             {"am_bw", "zcopy", {8, 16 * KiB}},
                                             {"ucp_put_bw", "", {8, 64 * KiB, largest}},
                                             {"ucp_get", "", {8, 64 * KiB, largest}},
                                             {"tag_lat", "", {8, 4 * KiB, largest}},
                                             {"tag_bw", "", {8, 4 * KiB, largest}}};

INSTANTIATE_TEST_SUITE_P(, Perftest, testing::ValuesIn(perftest_runs), [](const auto& info) {
    return info.param.test + (info.param.layout.empty() ? "" : '_' + info.param.layout);
});

TEST_P(Perftest, PassesAndZipcCarriesTheBytes)
{
    const PerftestRun& run = GetParam();
    for (const std::size_t size : run.sizes) {
        const std::size_t iterations = size == largest ? 2 : 100;
        const std::string options =
            "-t " + run.test + " -s " + std::to_string(size) + " -w 1 -n " +
            std::to_string(iterations) +
            (run.layout.empty() ? "" : " -x zipc -d memory -D " + run.layout);
        const CounterValues values = run_perftest(scratch(), "zipc,self", options);
        EXPECT_GE(values.at("mapped_bytes") + values.at("am_bytes"), size * iterations) << options;
    }
}

}  // namespace
}  // namespace zipc::test
