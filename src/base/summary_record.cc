#include "base/summary_record.h"

#include "base/counters.h"
#include "base/descriptor.h"
#include "base/fallbacks.h"
#include "base/job.h"
#include "base/log.h"
#include "base/thread.h"

namespace zipc {
namespace {

constexpr std::chrono::milliseconds update_period{100};

// The counters are the process's own, so it has one file however often it opens zipc.
class RecordFile {
public:
    enum class State { running, closed, exited };

    // False if no summary is wanted, or if its directory is out of reach, as on another host.
    bool create()
    {
        const std::lock_guard lock(mutex_);
        if (const char* directory = ::secure_getenv(job::summary_variable);
            directory != nullptr && path_.empty()) {
            std::string path = std::string(directory) + "/process-XXXXXX";
            if (Descriptor(::mkostemp(path.data(), O_CLOEXEC)).valid()) {
                path_ = std::move(path);
            }
        }
        return !path_.empty();
    }

    void write(State state)
    {
        const std::lock_guard lock(mutex_);
        if (path_.empty()) {
            return;
        }
        has_exited_ = has_exited_ || state == State::exited;
        std::string text = totals_and_fallbacks();
        text += has_exited_ || state == State::closed ? "final\n" : "";
        if (text == written_ || !job::may_write(text.size())) {
            return;
        }
        const std::string draft = path_ + ".new";
        const Descriptor file(
            ::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
        if (::write(file.get(), text.data(), text.size()) == static_cast<ssize_t>(text.size()) &&
            ::rename(draft.c_str(), path_.c_str()) == 0) {
            written_ = std::move(text);
        }
    }

private:
    std::mutex mutex_;
    std::string path_;
    std::string written_;
    bool has_exited_ = false;
};

void write_record(RecordFile::State state) noexcept
{
    guarded([state] { per_process<RecordFile>().write(state); });
}

}  // namespace

std::string totals_and_fallbacks()
{
    std::string text;
    for (const auto& [name, value] : total_readings()) {
        text.append("total ").append(name) += ' ' + std::to_string(value) + '\n';
    }
    for (const std::string& reason : fallbacks()) {
        text.append("fallback ").append(reason) += '\n';
    }
    return text;
}

SummaryRecord::SummaryRecord()
{
    if (!per_process<RecordFile>().create()) {
        return;
    }
    [[maybe_unused]] static const int once =
        std::atexit([] { write_record(RecordFile::State::exited); });
    if (auto thread = start_thread("zipc-summary", [this] { update_until_closed(); })) {
        updater_ = std::move(*thread);
    }
}

SummaryRecord::~SummaryRecord()
{
    if (updater_.joinable()) {
        std::unique_lock lock(mutex_);
        is_closing_ = true;
        lock.unlock();
        closing_.notify_one();
        updater_.join();
    }
    write_record(RecordFile::State::closed);
}

void SummaryRecord::update_until_closed()
{
    std::unique_lock lock(mutex_);
    do {
        write_record(RecordFile::State::running);
    } while (!closing_.wait_for(lock, update_period, [this] { return is_closing_; }));
}

}  // namespace zipc
