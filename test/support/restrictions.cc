#include "support/restrictions.h"

#include <dlfcn.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <system_error>
#include <vector>

namespace zipc::test {

namespace {

// Fails one system call, perhaps only where the low half of one argument has a value.
struct Denial {
    struct Argument {
        unsigned index;
        std::uint32_t value;
    };

    long call;
    int code;
    std::optional<Argument> only_with = std::nullopt;
};

void deny(const std::vector<Denial>& denials)
{
    std::vector<sock_filter> steps;
    for (const auto& [call, code, argument] : denials) {
        const std::uint8_t to_skip = argument ? 3 : 1;
        steps.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)));
        steps.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<__u32>(call), 0, to_skip));
        if (argument) {
            const __u32 offset = offsetof(seccomp_data, args) + argument->index * sizeof(__u64);
            steps.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset));
            steps.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, argument->value, 0, 1));
        }
        steps.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<__u32>(code)));
    }
    steps.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    const sock_fprog filter{static_cast<unsigned short>(steps.size()), steps.data()};
    if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
        throw std::system_error(errno, std::generic_category(), "seccomp");
    }
}

}  // namespace

void forbid_the_kernel_path()
{
    deny({{SYS_process_vm_readv, EPERM}, {SYS_process_vm_writev, EPERM}});
}

void hide_peers_files()
{
#ifdef SYS_readlink
    deny({{SYS_readlink, EACCES}});
#endif
    deny({{SYS_readlinkat, EACCES}});
}

void imitate(Linux release)
{
    constexpr std::uint32_t procmap_query = 0xc0686611;  // From 6.11.
    std::vector<Denial> denials{{SYS_ioctl, ENOTTY, {{1, procmap_query}}}};

    // From 5.1, new calls have the same numbers on every architecture.
    constexpr long first_of_5_1 = 424;
    constexpr long first_of_5_15 = 448;
    constexpr long past_the_newest = 512;
    for (long call = release == Linux::v4_18 ? first_of_5_1 : first_of_5_15; call < past_the_newest;
         ++call) {
        denials.push_back({call, ENOSYS});
    }
    if (release == Linux::v4_18) {
        for (const std::uint32_t populate : {22, 23}) {  // MADV_POPULATE_READ and _WRITE.
            denials.push_back({SYS_madvise, EINVAL, {{2, populate}}});
        }
    }
    deny(denials);
}

void imitate_dockers_filter()
{
    constexpr long clone3 = 435;  // Old headers lack it. It is the same on every processor.
    deny({{SYS_unshare, EPERM}, {clone3, ENOSYS}});
}

void become_an_ordinary_user()
{
    become_user(nobody - 1);  // Nobody is also how a user from another namespace appears.
}

void become_user(uid_t user)
{
    if (::geteuid() != 0) {
        return;
    }
    // The user may be unable to read the build tree. Asking UCX to load it would start CUDA's
    // threads.
    if (const char* module = std::getenv("MODULE")) {
        ::dlopen(module, RTLD_LAZY);
    }
    if (::setgroups(0, nullptr) != 0 || ::setgid(user) != 0 || ::setuid(user) != 0) {
        throw std::system_error(errno, std::generic_category(), "setuid");
    }
    // The change of user has cleared both.
    ::prctl(PR_SET_DUMPABLE, 1);
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
}

}  // namespace zipc::test
