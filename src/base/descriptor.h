#pragma once

#include "base/fork.h"

#include <unistd.h>

#include <utility>

namespace zipc {

// Owns a file descriptor. A forked child does not keep it.
class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) noexcept : number_(number)
    {
        if (valid()) {
            close_in_children(number_);
        }
    }
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept
    {
        const Descriptor previous(std::move(*this));
        number_ = std::exchange(other.number_, -1);
        return *this;
    }
    ~Descriptor()
    {
        if (valid()) {
            forget_descriptor(number_);
            ::close(number_);
        }
    }

    [[nodiscard]] bool valid() const noexcept { return number_ >= 0; }
    [[nodiscard]] int get() const noexcept { return number_; }

private:
    int number_ = -1;
};

}  // namespace zipc
