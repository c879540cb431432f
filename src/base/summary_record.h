#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace zipc {

// The lines "total NAME VALUE" and "fallback REASON" for this process.
std::string totals_and_fallbacks();

// Under 'zipc run --summary', keeps a file of those lines up to date, so that a process that is
// killed still counts. The line "final" ends it once the process has closed zipc or exited.
class SummaryRecord {
public:
    SummaryRecord();
    SummaryRecord(const SummaryRecord&) = delete;
    SummaryRecord& operator=(const SummaryRecord&) = delete;
    ~SummaryRecord();

private:
    void update_until_closed();

    std::mutex mutex_;
    std::condition_variable closing_;
    bool is_closing_ = false;
    std::thread updater_;
};

}  // namespace zipc
