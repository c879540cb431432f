#include "support/observe.h"

#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <sstream>

namespace zipc::test {

namespace fs = std::filesystem;

void must(ucs_status_t status, const char* file, int line)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(file) + ':' + std::to_string(line) + ": " +
                                 ucs_status_string(status));
    }
}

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

std::size_t count_descriptors()
{
    return std::distance(fs::directory_iterator("/proc/self/fd"), {});
}

std::size_t count_threads(const std::string& name)
{
    std::size_t count = 0;
    for (const auto& task : fs::directory_iterator("/proc/self/task")) {
        count += read_file(task.path() / "comm") == name + '\n' ? 1 : 0;
    }
    return count;
}

// Not from statm, whose counters lag by some pages for each processor.
std::size_t resident_bytes()
{
    const std::string rollup = read_file("/proc/self/smaps_rollup");
    const std::string label = "Rss:";
    return std::stoul(rollup.substr(rollup.find(label) + label.size())) * 1024;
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
