// A forked child copies the shared heap to private memory while its parent waits.

#include "heap/heap.h"
#include "heap/kernel.h"
#include "heap/next.h"

#include <sys/shm.h>
#include <ucontext.h>

#include <ctime>
#include <utility>

namespace zipc::heap {
namespace {

// Holds the parent until the child has its copy, or has died, or turns out not to exist.
class ChildWait {
public:
    void prepare() noexcept
    {
        if (::syscall(SYS_pipe2, pipe_.data(), O_CLOEXEC) == 0) {
            return;
        }
        // With no descriptor left, the count of a System V segment's attachments serves as well.
        pipe_ = {-1, -1};
        segment_ = ::shmget(IPC_PRIVATE, 1, S_IRUSR | S_IWUSR);
        attachment_ = ::syscall(SYS_shmat, segment_, nullptr, SHM_RDONLY);
        ::shmctl(segment_, IPC_RMID, nullptr);
        if (attachment_ == -1) {
            complain(
                "a child of pid %d may see its parent's later writes, for no file descriptor "
                "is left; raise the limit with 'ulimit -n'",
                ::getpid());
        }
    }

    // The byte is for the case that another thread's child holds the pipe open. The child keeps
    // the reading end until then, so that a parent which has died raises no SIGPIPE.
    void end_in_child() noexcept
    {
        ::syscall(SYS_write, pipe_[1], "", 1);
        release();
    }

    void wait_in_parent() noexcept
    {
        kernel::close(std::exchange(pipe_[1], -1));
        std::byte done{};
        kernel::read(pipe_[0], {&done, 1});
        constexpr timespec pause{0, 200'000};
        for (shmid_ds facts{}; attachment_ != -1 && ::shmctl(segment_, IPC_STAT, &facts) == 0 &&
                               facts.shm_nattch > 1;) {
            ::syscall(SYS_nanosleep, &pause, nullptr);
        }
        release();
    }

private:
    void release() noexcept
    {
        kernel::close(pipe_[0]);
        kernel::close(pipe_[1]);
        if (attachment_ != -1) {
            ::syscall(SYS_shmdt, attachment_);
        }
        *this = {};
    }

    std::array<int, 2> pipe_{-1, -1};
    int segment_ = -1;
    long attachment_ = -1;
};

ChildWait child_wait;  // Guarded by the heap's lock.

// A coroutine or a signal handler may run on a stack from malloc. Parent and child would both go on
// using that, so it is made private first, from another stack.
void unshare_own_stack() noexcept
{
    [[gnu::tls_model("initial-exec")]] static thread_local Address own_stack;
    own_stack = address_of(__builtin_frame_address(0));
    if (Heap::instance().first_shared_in({own_stack, 1}).length == 0) {
        return;
    }
    struct Detour {
        ucontext_t caller;
        ucontext_t callee;
        std::array<std::byte, 64 * KiB> stack;
    };
    std::byte* memory =
        kernel::map({nullptr, sizeof(Detour)}, kernel::read_write, kernel::private_memory);
    if (auto* detour = reinterpret_cast<Detour*>(memory)) {
        ::getcontext(&detour->callee);
        detour->callee.uc_stack = {detour->stack.data(), 0, detour->stack.size()};
        detour->callee.uc_link = &detour->caller;
        ::makecontext(
            &detour->callee, [] { Heap::instance().unshare_block(own_stack); }, 0);
        ::swapcontext(&detour->caller, &detour->callee);
        kernel::unmap({memory, sizeof(Detour)});
    }
}

void before_fork() noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    unshare_own_stack();
    Heap::instance().before_fork();
    if (Heap::instance().has_shared_blocks()) {
        child_wait.prepare();
    }
}

void after_fork_in_parent() noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    child_wait.wait_in_parent();
    Heap::instance().after_fork_in_parent();
}

void after_fork_in_child() noexcept
{
    const kernel::ErrnoKeeper keeps_errno;
    Heap::instance().after_fork_in_child();
    child_wait.end_in_child();
}

// The first handlers to be registered run closest to the fork. Any that ran closer could write to
// the parent's blocks from the child, or wait for the heap's lock.
[[gnu::constructor]] void register_fork_handlers() noexcept
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    ::pthread_once(&once, [] {
        next_register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, nullptr);
    });
}

}  // namespace

// Each pthread_atfork comes here.
ZIPC_INTERPOSE int __register_atfork(ForkHandler prepare, ForkHandler parent, ForkHandler child,
                                     void* library) noexcept
{
    register_fork_handlers();
    return next_register_atfork(prepare, parent, child, library);
}

// glibc keeps its list of threads in their stacks, and a child edits that before any handler runs.
ZIPC_INTERPOSE int pthread_attr_setstack(pthread_attr_t* attributes, void* stack,
                                         std::size_t size) noexcept
{
    Heap::instance().unshare_block(address_of(stack));
    return next_attr_setstack(attributes, stack, size);
}

}  // namespace zipc::heap
