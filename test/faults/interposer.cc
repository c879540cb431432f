#include "faults/interposer.h"

#include <linux/filter.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <system_error>
#include <thread>

namespace zipc::test {
namespace {

std::atomic<int> notifications{-1};

[[noreturn]] void sit_in_judgement(const Judge& judge)
{
    while (notifications < 0) {
        std::this_thread::yield();
    }
    for (;;) {
        seccomp_notif call{};
        if (::ioctl(notifications, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) {
            const int code = judge(call.data);
            seccomp_notif_resp verdict{call.id, 0, -code, 0};
            verdict.flags = code == 0 ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0;
            ::ioctl(notifications, SECCOMP_IOCTL_NOTIF_SEND, &verdict);
        }
    }
}

}  // namespace

void interpose(const std::vector<long>& calls, Judge judge)
{
    std::vector<sock_filter> steps{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (const long call : calls) {
        steps.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<__u32>(call), 0, 1));
        steps.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF));
    }
    steps.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    std::thread(sit_in_judgement, std::move(judge)).detach();
    const sock_fprog filter{static_cast<unsigned short>(steps.size()), steps.data()};
    ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    notifications = static_cast<int>(
        ::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter));
    if (notifications < 0) {
        throw std::system_error(errno, std::generic_category(), "seccomp");
    }
}

bool is_probe(const seccomp_data& call)
{
    const auto* remote = reinterpret_cast<const iovec*>(call.args[3]);
    return call.args[4] == 2 && remote[0].iov_base == remote[1].iov_base;
}

}  // namespace zipc::test
