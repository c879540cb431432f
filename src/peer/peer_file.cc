#include "peer/peer_file.h"

#include "base/ids.h"

#include <array>

namespace zipc {
namespace {

bool leads_to_memfd(const std::string& link, const std::string& label)
{
    std::array<char, 128> target{};
    return ::readlink(link.c_str(), target.data(), target.size() - 1) > 0 &&
           "/memfd:" + label + " (deleted)" == target.data();
}

}  // namespace

// The label is read first, since opening could disturb another kind of file.
Descriptor open_peer_memfd(pid_t pid, FileNumber number, const std::string& label)
{
    if (pid <= 0 || number == FileNumber::none) {
        return {};
    }
    const std::string link = "/proc/" + std::to_string(pid) + "/fd/" + std::to_string(raw(number));
    if (!leads_to_memfd(link, label)) {
        return {};
    }
    return Descriptor(::open(link.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
}

Descriptor open_own_memfd(FileNumber number, const std::string& label)
{
    const std::string link = "/proc/thread-self/fd/" + std::to_string(raw(number));
    Descriptor copy(leads_to_memfd(link, label)
                        ? ::fcntl(static_cast<int>(raw(number)), F_DUPFD_CLOEXEC, 0)
                        : -1);
    return copy.valid() && has_label(copy, label) ? std::move(copy) : Descriptor();
}

bool has_label(const Descriptor& memfd, const std::string& label)
{
    return leads_to_memfd("/proc/thread-self/fd/" + std::to_string(memfd.get()), label);
}

}  // namespace zipc
