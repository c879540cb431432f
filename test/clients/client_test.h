#pragma once

#include "base/shared_heap.h"
#include "support/fixture.h"
#include "support/shell.h"

#include <cstdlib>
#include <regex>

// Packaged programs, run unmodified through the launcher. 'make check' supplies the variables that
// name them, empty for those that are not installed.

namespace zipc::test {

// The other clients are packaged only with UCX 1.22.
constexpr bool debian_clients_only = std::string_view(ZIPC_UCX_RELEASE) == "1.13";

struct ClientRun {
    Output output;
    CounterValues counters;  // Summed over the processes.
    std::size_t processes;   // That had zipc open.
};

// What a job may have around zipc. The words go to `env`, before the program of each process.
struct Surroundings {
    const char* name;
    std::string words;
    bool has_nic = false;

    // From 1.22, UCP's older protocols carry only messages.
    [[nodiscard]] bool has_one_sided() const
    {
        return debian_clients_only || words.find("PROTO_ENABLE") == std::string::npos;
    }
};

// UCX 1.13 has no other fence, and so no such setting.
inline const std::string weak_fence = debian_clients_only ? "" : " UCX_FENCE_MODE=weak";

// Before 1.22, the launcher has preloaded a library of its own.
inline const std::string preload_stand_in =
    R"( sh -c 'LD_PRELOAD="$LD_PRELOAD $STAND_IN_MODULE" exec "$@"' sh)";

inline const std::array all_surroundings{
    Surroundings{"every_transport", "-u UCX_TLS"},
    Surroundings{"weak_fence", "-u UCX_TLS" + weak_fence},
    Surroundings{"older_protocols", "-u UCX_TLS UCX_PROTO_ENABLE=n"},
    Surroundings{"nic", "-u UCX_TLS" + weak_fence + preload_stand_in, true}};

class ClientTest : public ProcessTest {
protected:
    // For SetUp(), so that a skip keeps the test's body from running.
    void needs(const char* variable, const char* client) const
    {
        const char* path = std::getenv(variable);
        if (path == nullptr || *path == '\0') {
            GTEST_SKIP() << client << " is missing; run contrib/clients.sh, and configure again";
        }
        if (const Output probe = run_shell(scratch(), "\"$SOURCE/contrib/loopback.sh\" true");
            probe.exit_code != 0) {
            GTEST_SKIP() << "there is no network namespace to be had: " << probe.text;
        }
    }

    // The script calls `on_loopback COMMAND...`, and must succeed with no complaint from UCX,
    // except for those that stock UCX makes too.
    [[nodiscard]] ClientRun run_client(const std::string& script,
                                       const std::string& stock_complaint = "") const
    {
        // When these tests have the shared heap, so have the clients.
        const bool has_heap = SharedHeap::loaded() != nullptr;
        ClientRun run{
            run_shell(scratch(), std::string(has_heap ? "heap=--shared-heap" : "heap=") + R"sh(
            rm -rf reports && mkdir reports
            export UCX_TLS=zipc,self UCX_ZIPC_REPORT="$PWD/reports/%p.json"
            on_loopback() { "$SOURCE/contrib/loopback.sh" timeout -k 5 100 ${heap:+"$ZIPC" run $heap env -u UCX_PLUGIN_PATH} "$@" </dev/null; }
            )sh" + script),
            {},
            0};
        const std::string rest =
            std::regex_replace(run.output.text, std::regex(stock_complaint), "");
        EXPECT_TRUE(run.output.exit_code == 0 &&
                    !std::regex_search(rest, std::regex("UCX  (WARN|ERROR)")))
            << script << "\nended with " << run.output.exit_code << ":\n"
            << run.output.text;
        for (const auto& report : std::filesystem::directory_iterator(scratch() / "reports")) {
            ++run.processes;
            for (const auto& [name, value] : read_counters(report)) {
                run.counters[name] += value;
            }
        }
        EXPECT_EQ(run.counters["refused_operations"], 0U);
        EXPECT_EQ(run.counters["heap_peak_bytes"] != 0, has_heap);
        return run;
    }
};

}  // namespace zipc::test
