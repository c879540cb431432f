#pragma once

#include "base/fork.h"
#include "base/result.h"

#include <memory>
#include <mutex>

namespace zipc {

// The one T that all of a process's UCX contexts share. It ends with its last user.
template <typename T>
class SharedInstance {
public:
    // The live instance, or else the Result<std::shared_ptr<T>> of `make`.
    template <typename Make>
    static Result<std::shared_ptr<T>> get_or(const Make& make)
    {
        auto& self = per_process<SharedInstance>();
        const std::lock_guard lock(self.mutex_);
        if (auto live = self.instance_.lock()) {
            return live;
        }
        Result<std::shared_ptr<T>> made = make();
        if (made) {
            self.instance_ = *made;
        }
        return made;
    }

private:
    std::mutex mutex_;
    std::weak_ptr<T> instance_;
};

}  // namespace zipc
