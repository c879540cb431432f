#include "base/shared_heap.h"

#include <dlfcn.h>

namespace zipc {

const SharedHeap* SharedHeap::loaded() noexcept
{
    static const auto* const heap = static_cast<const SharedHeap*>(::dlsym(RTLD_DEFAULT, symbol));
    return heap;
}

}  // namespace zipc
