#pragma once

namespace zipc::cuda {

// zipc's own threads hold one while they call the driver, whose exit handlers must not run under
// them. `exit` waits for all that are held, but only briefly: a call that waits for one of the
// application's kernels may never return.
class ExitGuard {
public:
    // Call it after CUDA has been initialised, so that our handler runs before the driver's.
    static void install() noexcept;

    ExitGuard();
    ExitGuard(const ExitGuard&) = delete;
    ExitGuard& operator=(const ExitGuard&) = delete;
    ~ExitGuard();

    // False once the process has begun to exit. The driver then cleans up by itself.
    explicit operator bool() const noexcept { return is_held_; }

private:
    bool is_held_;
};

}  // namespace zipc::cuda
