#include "support/namespaces.h"

#include "support/fixture.h"
#include "support/restrictions.h"

#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

namespace zipc::test {
namespace {

void must_succeed(int result, const char* call)
{
    if (result != 0) {
        throw std::system_error(errno, std::generic_category(), call);
    }
}

void enter(int kinds)
{
    const uid_t user = ::geteuid();
    const gid_t group = ::getegid();
    kinds |= user != 0 && kinds != 0 ? CLONE_NEWUSER : 0;
    must_succeed(::unshare(kinds), "unshare");
    if ((kinds & CLONE_NEWUSER) != 0) {
        std::ofstream("/proc/self/setgroups") << "deny";
        std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
        std::ofstream("/proc/self/gid_map") << "0 " << group << " 1";
    }
    if ((kinds & CLONE_NEWNET) != 0) {
        ::unsetenv("UCX_NET_DEVICES");  // There are none.
    }
    if ((kinds & CLONE_NEWNS) != 0) {
        must_succeed(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount");
    }
}

}  // namespace

bool has_namespaces()
{
    Job job;
    job.hub = [](const std::vector<Wire>&) {
        become_an_ordinary_user();
        run_in_namespaces(CLONE_NEWNS | CLONE_NEWNET, [] { mount_tmpfs("/dev/shm", MiB); });
    };
    static const bool allowed = job.run().empty();
    return allowed;
}

void run_in_namespaces(int kinds, const std::function<void()>& body)
{
    enter(kinds);
    // Only a child is in the new PID namespace.
    if (const pid_t inside = (kinds & CLONE_NEWPID) != 0 ? ::fork() : 0; inside != 0) {
        int status = -1;
        ::waitpid(inside, &status, 0);
        EXPECT_EQ(status, 0);
    } else {
        ::prctl(PR_SET_PDEATHSIG, SIGKILL);
        EXPECT_NO_THROW(body());
    }
    leave();
}

void mount_tmpfs(const std::filesystem::path& where, std::size_t size)
{
    const std::string options = "size=" + std::to_string(size);
    must_succeed(::mount("none", where.c_str(), "tmpfs", 0, options.c_str()), "mount");
}

void mount_over(const std::filesystem::path& where, const std::filesystem::path& what)
{
    must_succeed(::mount(what.c_str(), where.c_str(), nullptr, MS_BIND, nullptr), "mount");
}

}  // namespace zipc::test
