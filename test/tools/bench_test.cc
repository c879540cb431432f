// 'zipc bench', and the fuller benchmark of test/bench.

#include "copy/cores.h"
#include "support/shell_test.h"

namespace zipc::test {
namespace {

class Bench : public ShellTest {
protected:
    void SetUp() override
    {
        if (allowed_cores() < 2) {
            GTEST_SKIP() << "each of the two processes needs a core";
        }
    }

    const std::string bench = R"("$ZIPC" bench --ucx "$TOOLS_OF_UCX/ucx_info" --rounds 1 )";
};

TEST_F(Bench, ShowsProgressAndGivesEveryContenderAsJsonAndAsAPlot)
{
    const Output output = shell(bench + R"sh(--max-size 1.5KB --memory Private --json \
            --plot 'a <plot>.svg' >json 2>progress && cat progress && python3 - <<'END'
import json, xml.dom.minidom
rows = json.load(open("json"))["results"]
assert all(row["latency_seconds"] > 0 and row["bytes_per_second"] > 0 for row in rows)
print(sorted({row["transports"] for row in rows}), sorted({row["bytes"] for row in rows}),
      len({(row["transports"], row["operation"], row["bytes"]) for row in rows}))
assert all(sum(other["cores"] == row["cores"] and other["bytes"] == row["bytes"] and
               other["operation"] == row["operation"] for other in rows) == 3 for row in rows)
lines = xml.dom.minidom.parse("a <plot>.svg").getElementsByTagName("polyline")
print(sum(len(line.getAttribute("points").split()) == 5 for line in lines), "curves")
END)sh");
    for (const char* part :
         {"Round 1 of 1: zipc,self sm,self posix,self\n",
          "['posix,self', 'sm,self', 'zipc,self'] [8, 32, 128, 512, 1536] 30\n12 curves\n"}) {
        EXPECT_TRUE(output.has(part)) << output.text;
    }
}

TEST_F(Bench, RefusesBadOptionsAndARunWithoutZipcAndKeepsTheOldPlot)
{
    for (const auto& [script, cause] :
         {std::pair{bench + "--max-size 2g", "--max-size"},
          std::pair{bench + "--max-size big", "--max-size"},
          std::pair{bench + "--memory gpu", "--memory"},
          std::pair{bench + "--plot no/such/place", "cannot write no/such/place"},
          std::pair{bench + "--plot .", "Is a directory"},
          std::pair{bench + "--plot zipc-bench.svg/below", "Not a directory"},
          std::pair{bench + "--plot ''", "name another file"},
          std::pair{"UCX_ZIPC_CACHE=maybe " + bench + "--max-size 1k", "see 'zipc doctor'"}}) {
        const Output output = shell("echo old >zipc-bench.svg; " + script);
        EXPECT_NE(output.exit_code, 0) << script;
        EXPECT_TRUE(output.has(cause)) << output.text;
        EXPECT_FALSE(output.has("Round 1") && output.has("cannot write")) << "refused too late";
        EXPECT_EQ(read_file(scratch() / "zipc-bench.svg"), "old\n");
    }
}

using Benchmark = ShellTest;

TEST_F(Benchmark, RunsAWorkloadBesideStockAndTheBareMachine)
{
    const Output output =
        shell(R"(eval "$BENCHMARK" --rounds 1 --effort 0.01 )"
              R"(--only "'KV put, malloc, polling, 4096'" && cat benchmark.json)");
    EXPECT_EQ(output.exit_code, 0) << output.text;
    for (const char* part : {"| KV put, malloc, polling | 4 KiB |", "batching off", "posix,self",
                             R"("name": "kernel")"}) {
        EXPECT_TRUE(output.has(part)) << part;
    }
}

TEST_F(Benchmark, ReportsRowsAndRefusesARunThatWentAroundZipc)
{
    const std::string benchmark = R"(eval "$BENCHMARK" --rounds 1 --effort 0.001 )";
    const Output output = shell(benchmark + R"(--only "'ucp_get, 65536'" && cat benchmark.json)");
    EXPECT_EQ(output.exit_code, 0) << output.text;
    EXPECT_TRUE(output.has("| ucp_get | 64 KiB |"));
    EXPECT_TRUE(output.has(R"("bare_ratio": )"));

    // On the heap, the bytes take the kernel path, which is not what the row claims to measure.
    const Output around =
        shell("export UCX_ALLOC_PRIO=heap\n" + benchmark + R"(--only "'ucp_get, 65536'")");
    EXPECT_EQ(around.exit_code, 1);
    EXPECT_TRUE(around.has("zipc's mapped_bytes is 0")) << around.text;
}

}  // namespace
}  // namespace zipc::test
