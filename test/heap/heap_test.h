#pragma once

#include "base/shared_heap.h"
#include "support/shell_test.h"

#include <sys/stat.h>
#include <sys/wait.h>

#include <cstdlib>
#include <memory>

// This program runs under 'zipc run --shared-heap'. Each test's processes are forked, and so start
// with a heap that has no segment of its own.

namespace zipc::test {

inline bool is_shared(Bytes bytes)
{
    return SharedHeap::loaded()->segment_holding({address_of(bytes.data), bytes.size}).id !=
           HeapSegmentId::none;
}

// A block from malloc or one of its family.
class Block {
public:
    explicit Block(std::size_t size) : Block(std::malloc(size), size) {}
    Block(void* block, std::size_t size) : block_(static_cast<std::byte*>(block)), size_(size) {}

    static Block filled(std::size_t size, std::uint64_t seed)
    {
        Block block(size);
        fill(block.bytes(), seed);
        return block;
    }

    [[nodiscard]] Bytes bytes() const { return {block_.get(), size_}; }
    [[nodiscard]] std::byte* data() const { return block_.get(); }

    void resize(std::size_t size)
    {
        block_.reset(static_cast<std::byte*>(std::realloc(block_.release(), size)));
        size_ = size;
    }

private:
    struct Free {
        void operator()(std::byte* block) const { std::free(block); }
    };

    std::unique_ptr<std::byte, Free> block_;
    std::size_t size_;
};

inline bool is_zero(Bytes bytes)
{
    return bytes.size == 0 || (bytes.data[0] == std::byte{} &&
                               std::memcmp(bytes.data, bytes.data + 1, bytes.size - 1) == 0);
}

// The memory that the kernel holds for this process's segments, whoever has them mapped.
inline std::size_t bytes_in_segments()
{
    std::size_t total = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code closed;
        struct stat facts {};
        if (std::filesystem::read_symlink(entry, closed).string().find("zipc-heap") !=
                std::string::npos &&
            ::stat(entry.path().c_str(), &facts) == 0) {
            total += facts.st_blocks * 512;
        }
    }
    return total;
}

// Gives the wait status of a child that exits with 0 if the body gives true.
inline int status_of_child(
    const std::function<bool()>& body, const std::function<void()>& meanwhile = [] {})
{
    const pid_t child = ::fork();
    if (child == 0) {
        ::_exit(body() ? 0 : 1);
    }
    meanwhile();
    int status = -1;
    ::waitpid(child, &status, 0);
    return status;
}

class HeapTest : public ShellTest {
protected:
    void SetUp() override
    {
        if (has_sanitizer) {
            GTEST_SKIP() << "a sanitizer has its own malloc";
        }
        ASSERT_NE(SharedHeap::loaded(), nullptr) << "run it with 'zipc run --shared-heap'";
    }
};

}  // namespace zipc::test
