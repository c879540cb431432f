#include "support/observe.h"

#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <vector>

namespace zipc::test {

namespace fs = std::filesystem;

namespace {

std::vector<fs::path> threads_named(const std::string& name)
{
    std::vector<fs::path> threads;
    for (const auto& task : fs::directory_iterator("/proc/self/task")) {
        if (read_file(task.path() / "comm") == name + '\n') {
            threads.push_back(task.path());
        }
    }
    return threads;
}

std::size_t number_after(const std::string& label, const fs::path& file)
{
    const std::string text = read_file(file);
    return std::stoul(text.substr(text.find(label)).substr(label.size()));
}

}  // namespace

void set_variable(const std::string& name, const std::string& value)
{
    ::setenv(name.c_str(), value.c_str(), 1);
}

std::string read_file(const fs::path& path)
{
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

CounterValues read_counters(const fs::path& report)
{
    std::istringstream json(read_file(report));
    CounterValues values;
    char separator = 0;
    json >> separator;
    for (char opening = '{'; separator == opening; opening = ',') {
        std::string name;
        char colon = 0;
        json >> std::quoted(name) >> colon >> values[name] >> separator;
        separator = json && colon == ':' ? separator : '?';
    }
    if (separator != '}' || json >> separator) {
        throw std::runtime_error("no flat JSON object in " + report.string());
    }
    return values;
}

std::size_t count_mappings(const std::string& text)
{
    std::istringstream maps(read_file("/proc/self/maps"));
    std::size_t count = 0;
    for (std::string line; std::getline(maps, line);) {
        count += line.find(text) == std::string::npos ? 0 : 1;
    }
    return count;
}

// A connection is a file of its own, or a block of a worker's segment past the header.
std::size_t count_connections()
{
    std::istringstream maps(read_file("/proc/self/maps"));
    std::size_t count = 0;
    for (std::string line; std::getline(maps, line);) {
        const auto has = [&line](const char* text) { return line.find(text) != std::string::npos; };
        count += has("zipc-connection") || (has("zipc-worker") && !has("s 00000000 ")) ? 1 : 0;
    }
    return count;
}

std::size_t count_descriptors()
{
    return std::distance(fs::directory_iterator("/proc/self/fd"), {});
}

std::size_t count_threads(const std::string& name)
{
    return threads_named(name).size();
}

std::size_t count_wakeups(const std::string& thread_name)
{
    const std::vector<fs::path> threads = threads_named(thread_name);
    if (threads.size() != 1) {
        throw std::runtime_error("there is no single thread named " + thread_name);
    }
    return number_after("\nvoluntary_ctxt_switches:", threads[0] / "status");
}

// Not from statm, whose counters lag by some pages for each processor.
std::size_t resident_bytes()
{
    return number_after("Rss:", "/proc/self/smaps_rollup") * 1024;
}

std::size_t proportional_bytes()
{
    return number_after("\nPss:", "/proc/self/smaps_rollup") * 1024;
}

ScratchDirectory::ScratchDirectory()
{
    std::string name = "/tmp/zipc-XXXXXX";  // Short, for it may hold sockets.
    if (::mkdtemp(name.data()) == nullptr) {
        throw std::runtime_error("cannot make a scratch directory");
    }
    path_ = name;
}

ScratchDirectory::~ScratchDirectory()
{
    std::error_code ignored;
    fs::remove_all(path_, ignored);
}

}  // namespace zipc::test
