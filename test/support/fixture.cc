#include "support/fixture.h"

#include "support/logs.h"

#include <unistd.h>

namespace zipc::test {
namespace {

void leave_if_failed()
{
    if (!passed_so_far()) {
        leave();
    }
}

class StrayLogsFail : public testing::EmptyTestEventListener {
    void OnTestEnd(const testing::TestInfo& /*test*/) override { passed_so_far(); }
};

}  // namespace

bool passed_so_far()
{
    for (const std::string& line : take_logs()) {
        ADD_FAILURE() << "unexpected log line: " << line;
    }
    return !testing::Test::HasFailure();
}

testing::AssertionResult logged_once(const std::string& text)
{
    const std::vector<std::string> lines = take_logs();
    if (lines.size() == 1 && lines[0].find(text) != std::string::npos) {
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "wanted one line with '" << text << "', got " << testing::PrintToString(lines);
}

void ProcessTest::run(Job job) const
{
    job.supervise = [this](const std::function<void()>& body) {
        set_variable("UCX_ZIPC_REPORT", scratch() / "%p.json");
        // So that a transfer's path does not depend on where the scheduler has put the processes.
        ::setenv("UCX_ZIPC_CORE_DISTANCE", "medium", 0);
        std::atexit(leave_if_failed);  // For what is logged on the way out, or before std::exit.
        EXPECT_NO_THROW(body());
        return passed_so_far();
    };
    EXPECT_EQ(job.run(), "");
}

void ProcessTest::run_alone(const std::function<void()>& body) const
{
    Job job;
    job.hub = [&](const std::vector<Wire>&) { body(); };
    run(job);
}

void ProcessTest::run_pair(const Role& owner, const Role& initiator) const
{
    Job job;
    job.hub = [&](const std::vector<Wire>& wires) { initiator(wires[0]); };
    job.spoke = [&](const Wire& wire, std::size_t) { owner(wire); };
    job.spokes = 1;
    run(job);
}

CounterValues ProcessTest::counters() const
{
    return read_counters(scratch() / (std::to_string(::getpid()) + ".json"));
}

void leave()
{
    const bool passed = passed_so_far();
    std::fflush(nullptr);
    ::_exit(passed ? EXIT_SUCCESS : EXIT_FAILURE);
}

void crash()
{
    leave_if_failed();
    die();
}

}  // namespace zipc::test

int main(int count, char** words)
{
    testing::InitGoogleTest(&count, words);
    zipc::test::collect_logs();
    testing::UnitTest::GetInstance()->listeners().Append(new zipc::test::StrayLogsFail);
    return RUN_ALL_TESTS();
}
