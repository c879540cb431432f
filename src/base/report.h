#pragma once

#include <string>

namespace zipc {

// Writes the counters to a file when it is destroyed, or when the process exits before that.
class Report {
public:
    // UCX's file name placeholders, such as %p, are expanded. An empty pattern asks for no report.
    explicit Report(const std::string& path_pattern);
    Report(const Report&) = delete;
    Report& operator=(const Report&) = delete;
    ~Report();

private:
    std::string path_;
};

}  // namespace zipc
