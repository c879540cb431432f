#pragma once

#include <ucs/type/status.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

namespace zipc::test {

// Throws unless the status is UCS_OK.
void must(ucs_status_t status, const char* file = __builtin_FILE(), int line = __builtin_LINE());

void set_variable(const std::string& name, const std::string& value);
std::string read_file(const std::filesystem::path& path);

using CounterValues = std::map<std::string, std::uint64_t>;

// Throws unless the file is one flat JSON object of integers.
CounterValues read_counters(const std::filesystem::path& report);

// Lines of /proc/self/maps that hold the text, such as a memfd's label.
std::size_t count_mappings(const std::string& text);

// Mappings of zipc's connections, whether to this process or from it.
std::size_t count_connections();

std::size_t count_descriptors();
std::size_t count_threads(const std::string& name);
std::size_t count_wakeups(const std::string& thread_name);
std::size_t resident_bytes();

// Resident bytes, with each shared page divided among the processes that map it.
std::size_t proportional_bytes();

// A directory that is removed when the process that made it is done with it.
class ScratchDirectory {
public:
    ScratchDirectory();
    ScratchDirectory(const ScratchDirectory&) = delete;
    ScratchDirectory& operator=(const ScratchDirectory&) = delete;
    ~ScratchDirectory();

    [[nodiscard]] const std::filesystem::path& path() const { return path_; }

private:
    std::filesystem::path path_;
};

}  // namespace zipc::test
