#pragma once

#include "cuda/driver/closer.h"
#include "cuda/driver/driver.h"

#include <uct/api/uct.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace zipc::cuda {

// The driver's id of a context. Unlike its handle, it never comes back.
enum class ContextId : unsigned long long {};

class Context;

// While it lives, a context is current on this thread. Then the thread's own is restored. Scopes
// nest, and the application's code must not run inside one.
class [[nodiscard]] Scope {
public:
    static Result<Scope> push(CUcontext context);

    Scope(Scope&& other) noexcept
        : outer_(std::exchange(other.outer_, std::nullopt)), pushed_(other.pushed_)
    {
    }
    ~Scope();

private:
    friend Context;
    Scope(const Context* entered, bool pushed) noexcept;

    std::optional<const Context*> outer_;  // Empty once moved from.
    const bool pushed_;
};

// A device's primary context, from when zipc retains it until it is reset. All of zipc's streams
// and mappings live in primary contexts: a retained handle stays safe to ask about, whereas the
// application may destroy a context of its own at any time. Copies reach any context's memory.
class Context {
public:
    static Result<std::shared_ptr<Context>> retain(CUdevice device);

    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;
    ~Context();

    [[nodiscard]] CUdevice device() const noexcept { return device_; }
    [[nodiscard]] CUcontext handle() const noexcept { return handle_; }
    [[nodiscard]] ContextId id() const noexcept { return id_; }

    // Null until load_gather_kernel() has succeeded, which may synchronise the device.
    [[nodiscard]] CUfunction gather_kernel() const noexcept { return kernel_; }
    void load_gather_kernel();

    // Costs one driver call if the context is current already, and none inside its own scope. It
    // fails once there was a reset.
    Result<Scope> enter();

    // As far as enter() has seen. A reset has destroyed all that lived in the context.
    [[nodiscard]] bool was_reset() const noexcept { return was_reset_; }

    // Calls release() in the context, unless a reset has done that work already.
    template <typename Release>
    void give_back(const Release& release) noexcept
    {
        if (const auto scope = enter_to_give_back()) {
            const RelaxedCapture relaxed;
            release();
        }
    }

    // Logs a sticky error, the first time only.
    void report_fault(const Error& error) noexcept;

private:
    Context(CUdevice device, CUcontext handle) noexcept : device_(device), handle_(handle) {}
    std::optional<Scope> enter_to_give_back() noexcept;

    const CUdevice device_;
    CUcontext handle_;
    ContextId id_{};
    CUmodule module_ = nullptr;
    std::atomic<CUfunction> kernel_{nullptr};
    std::atomic<bool> was_reset_{false};
    std::atomic<bool> fault_reported_{false};
};

// The live Context of each device that zipc has used.
class Contexts {
public:
    struct Entered {
        std::shared_ptr<Context> context;
        Scope scope;
    };

    Contexts(Closer& closer, bool with_kernel) noexcept : closer_(closer), with_kernel_(with_kernel)
    {
    }
    Contexts(const Contexts&) = delete;
    Contexts& operator=(const Contexts&) = delete;
    ~Contexts();

    // Replaces a context that has been reset.
    Result<Entered> enter(CUdevice device);

    std::optional<CUdevice> device_known_to_ucx_as(ucs_sys_device_t name);

private:
    Result<std::shared_ptr<Context>> latest(CUdevice device);

    Closer& closer_;
    const bool with_kernel_;
    std::mutex mutex_;
    std::map<CUdevice, std::shared_ptr<Context>> by_device_;
    std::map<ucs_sys_device_t, std::optional<CUdevice>> by_ucx_name_;
};

// The device of the calling thread's context, or else the first that the process has in use.
std::optional<CUdevice> device_in_use() noexcept;

}  // namespace zipc::cuda
