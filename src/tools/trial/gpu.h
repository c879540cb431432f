#pragma once

#include "base/bytes.h"
#include "tools/common/library.h"

#include <vector>

namespace zipc::tool {

inline constexpr const char* cuda_driver = "libcuda.so.1";

// One device of the CUDA driver, current on this thread. Failures throw std::runtime_error, as
// everything does if zipc was built without the CUDA Toolkit.
class Gpu {
public:
    struct HandleKind {
        const char* name;
        bool is_usable;
    };

    static int count();
    explicit Gpu(int device = 0);

    [[nodiscard]] std::string name() const;

    // Allocates memory of each kind that zipc_cuda shares, and tries to export it.
    [[nodiscard]] std::vector<HandleKind> handle_kinds() const;

    // It lasts as long as the process.
    [[nodiscard]] Bytes allocate(std::size_t size) const;
    void copy(std::byte* to, ConstBytes from) const;

private:
    Library driver_{cuda_driver};
    int device_;
};

}  // namespace zipc::tool
