#include "support/shell.h"

#include "base/descriptor.h"
#include "support/ranks.h"

#include <gtest/gtest.h>
#include <netinet/in.h>
#include <sys/wait.h>

#include <fstream>

namespace zipc::test {
namespace {

// Keeps a port from others while the socket is open. Only a server that asks for it by number and
// allows reuse, as perftest's does, can have it.
in_port_t reserve_port(const Descriptor& socket)
{
    const int yes = 1;
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof(address);
    ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    EXPECT_EQ(::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin_port);
}

}  // namespace

Output run_shell(const std::filesystem::path& directory, const std::string& script)
{
    report_progress();
    std::ofstream(directory / "script") << R"sh(
        unset UCX_PLUGIN_PATH UCX_ALLOC_PRIO UCX_TLS
        export LD_PRELOAD="$SANITIZER_RUNTIME" ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0"
        )sh" << script << '\n';
    const int status =
        std::system(("cd " + directory.string() + " && sh script >output 2>&1").c_str());
    return {WEXITSTATUS(status), read_file(directory / "output")};
}

CounterValues run_perftest(const std::filesystem::path& directory, const std::string& transports,
                           const std::string& options)
{
    const Descriptor holder(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const std::string settings = (transports.empty() ? "" : "export UCX_TLS=" + transports + "; ") +
                                 "options='" + options +
                                 "' port=" + std::to_string(reserve_port(holder));
    const Output output = run_shell(directory, settings + R"sh(
        rm -f ./*.json
        perftest() {
            UCX_ZIPC_REPORT=$1.json timeout "${TEST_PATIENCE:-100}" \
                "$ZIPC" run "$TOOLS_OF_UCX/ucx_perftest" $2 -p "$port" $options
        }
        perftest server & server=$!
        until grep -q ":$(printf %04X "$port") 00000000:0000 0A" /proc/net/tcp; do
            kill -0 $server || exit; sleep 0.01
        done
        perftest client 127.0.0.1; client=$?
        wait $server && exit $client)sh");
    EXPECT_TRUE(output.exit_code == 0 && output.has("Final:") && !output.has("UCX  ERROR") &&
                !output.has("zipc:"))
        << options << '\n'
        << output.text;
    CounterValues sum = read_counters(directory / "client.json");
    for (const auto& [name, value] : read_counters(directory / "server.json")) {
        sum[name] += value;
    }
    return sum;
}

}  // namespace zipc::test
