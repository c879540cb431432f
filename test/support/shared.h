#pragma once

#include <sys/mman.h>

#include <new>

namespace zipc::test {

// A value that processes forked afterwards share, for signals that must not go through a system
// call or through UCX.
template <typename T>
class Shared {
public:
    Shared()
    {
        auto* memory =
            ::mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) {
            throw std::bad_alloc();
        }
        value_ = new (memory) T{};
    }
    Shared(const Shared&) = delete;
    Shared& operator=(const Shared&) = delete;
    ~Shared() { ::munmap(value_, sizeof(T)); }

    T& operator*() const { return *value_; }
    T* operator->() const { return value_; }

private:
    T* value_;
};

}  // namespace zipc::test
