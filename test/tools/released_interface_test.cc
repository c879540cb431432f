// What job scripts and programs may rely on. A release may add to these lists, but never take from
// them or change what an entry means.

#include "support/shell_test.h"
#include "support/uct_session.h"

#include <sys/resource.h>

namespace zipc::test {
namespace {

using Names = std::vector<std::string>;

class Released : public ManyProcessesTest {
protected:
    // The script prints one name to a line.
    void expect_among(const std::string& script, const Names& names) const
    {
        const Output output = shell(script);
        EXPECT_EQ(output.exit_code, 0) << output.text;
        for (const std::string& name : names) {
            EXPECT_NE(('\n' + output.text).find('\n' + name + '\n'), std::string::npos)
                << name << " is not in:\n"
                << output.text;
        }
    }

    // Prints the path of each key in the JSON on standard input, and the name of each check.
    static constexpr const char* json_keys = R"sh( | python3 -c '
import json, sys
def show(value, path):
    if isinstance(value, list):
        for each in value:
            show(each, path)
    elif isinstance(value, dict):
        for key, each in value.items():
            print(path + key + ("=" + each if key == "check" else ""))
            show(each, path + key + ".")
show(json.load(sys.stdin), "")')sh";

    const Names counter_names{"put_bytes",         "get_bytes",
                              "mapped_bytes",      "kernel_bytes",
                              "served_bytes",      "kernel_calls",
                              "batches",           "am_bytes",
                              "am_received_bytes", "atomics",
                              "served_atomics",    "service_wakeups",
                              "cuda_put_bytes",    "cuda_get_bytes",
                              "cuda_batches",      "cuda_staged_bytes",
                              "cache_regions",     "cache_bytes",
                              "cache_hits",        "cache_misses",
                              "cache_evictions",   "cache_invalidations",
                              "split_copies",      "helper_bytes",
                              "owner_bytes",       "refused_operations"};
};

TEST_F(Released, VariablesKeepTheirNamesAndDefaults)
{
    Names settings{"CACHE=y",
                   "CACHE_MAX_REGIONS=auto",
                   "CACHE_MAX_SIZE=auto",
                   "COPY_LOOP=auto",
                   "BULK_THRESH=auto",
                   "HELPERS=auto",
                   "SPLIT_THRESH=auto",
                   "BATCH=y",
                   "OWNER_PARTS=y",
                   "DIR=",
                   "TIMEOUT=10000000.00us",
                   "REPORT=",
                   "ALLOC=md,mmap,heap",
                   "FAILURE=DIAG",
                   "MAX_NUM_EPS=inf",
                   "SET_PTRACER=y",
                   "HUGETLB_MODE=try"};
#if ZIPC_HAVE_CUDA
    settings.insert(settings.end(), {"CUDA_BATCH=n", "CUDA_KERNEL=n", "CUDA_SPLIT=n",
                                     "CUDA_SPLIT_THRESH=auto", "CUDA_STREAMS=auto",
                                     "CUDA_DEFER_CLOSE=n", "CUDA_SAME_PROCESS=n", "CUDA_BW=auto"});
#endif
    expect_among(R"("$ZIPC" run "$TOOLS_OF_UCX/ucx_info" -c | sed -n 's/^UCX_ZIPC_//p')", settings);
}

// "auto" may grow, but never falls below what was released. The other defaults have tests of their
// own.
TEST_F(Released, HostCacheHoldsOverFourThousandAndNinetySixMappingsByDefault)
{
    run_alone([this] {
        constexpr std::size_t allocations = 4096 + 4;
        rlimit files{};
        ::getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = files.rlim_max;
        if (::setrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_max < 3 * allocations) {
            GTEST_SKIP() << "'ulimit -Hn' is too low";
        }
        {
            UctSession session;
            uct_ep_h ep = session.connect(session.address());
            Blob local(8);
            for (std::list<UctWindow> all; all.size() < allocations;) {
                const UctWindow& window = all.emplace_back(session, Backing::allocated, 8);
                must(UctRemote(session, ep, window.offer()).get(all_of(local)));
            }
        }
        EXPECT_EQ(counters().at("cache_misses"), allocations);
        EXPECT_EQ(counters().at("cache_evictions"), 0U);
    });
}

TEST_F(Released, TransportsDevicesAndFilesKeepTheirNames)
{
    Names names{"Memory domain: zipc",
                "Component: zipc",
                "Transport: zipc",
                "Device: memory",
                "libuct_zipc.so.0",
                "zipc",
                "ucx.conf"};
    std::string wrapper;
#if ZIPC_HAVE_CUDA
    names.insert(names.end(), {"Memory domain: zipc_cuda", "Transport: zipc_cuda", "Device: cuda"});
    // Where UCX has no CUDA module of its own, zipc_cuda is listed only if it is named.
    wrapper = R"(UCX_TLS=zipc,zipc_cuda "$BUILD/test/fake_cuda/run")";
#endif
    expect_among(wrapper + R"sh( "$ZIPC" run "$TOOLS_OF_UCX/ucx_info" -d | sed 's/^# *//' |
            awk '/^Memory domain/ { is_ours = /zipc/ } is_ours' && find "$STAGE" -printf '%f\n')sh",
                 names);
}

TEST_F(Released, ModuleKeepsItsFunctions)
{
    expect_among(R"(nm -D --defined-only "$MODULE" | cut -d' ' -f3)", {"zipc_cuda_close_deferred"});
}

TEST_F(Released, CommandsKeepTheirFlags)
{
    expect_among(R"sh(
        "$ZIPC" --version >/dev/null && "$ZIPC" --help >/dev/null || exit
        for command in run env adopt doctor stat bench; do
            "$ZIPC" $command --help | grep -oE '(^| |,)--?[a-z][a-z-]*|LIBSDIR|PLUGINDIR|PID' |
                sed "s/^[ ,]*/$command /"
        done)sh",
                 {"run --mpi", "env --mpi", "adopt LIBSDIR", "adopt PLUGINDIR", "doctor --ucx",
                  "doctor --json", "stat PID", "stat -i", "stat --interval", "stat -n",
                  "stat --count", "stat --json", "bench --ucx", "bench --json", "bench --memory",
                  "bench --max-size", "bench --rounds", "bench --plot"});
}

TEST_F(Released, CountersKeepTheirNamesInTheReportAndInStat)
{
    expect_among(R"(UCX_TLS=zipc,self UCX_ZIPC_REPORT=report "$ZIPC" run "$TOOLS_OF_UCX/ucx_info" \
                    -p -u r >log && cat report)" +
                     std::string(json_keys),
                 counter_names);
    run_alone([this] {
        UctSession session;
        session.connect(session.address());
        Names keys{"pid", "fallbacks", "peers.id", "peers.pid"};
        for (const std::string& name : counter_names) {
            keys.insert(keys.end(), {"counters." + name, "peers.counters." + name});
        }
        expect_among(R"("$ZIPC" stat --json )" + std::to_string(::getpid()) + json_keys, keys);
    });
}

TEST_F(Released, DoctorKeepsItsKeysAndChecks)
{
    Names keys{"usable", "findings.verdict", "findings.text", "findings.remedy"};
    for (const char* check :
         {"ucx", "module", "mapped-path", "shared-memory", "kernel-path", "served-path",
          "selection", "launcher", "kernel", "ptrace", "namespaces", "limits", "gpu"}) {
        keys.push_back(std::string("findings.check=") + check);
    }
    expect_among(R"(CUDA_VISIBLE_DEVICES= "$ZIPC" doctor --json --ucx "$TOOLS_OF_UCX/ucx_info")" +
                     std::string(json_keys),
                 keys);
}

}  // namespace
}  // namespace zipc::test
