#include "rcache/barrier.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace zipc {
namespace {

bool membarrier(membarrier_cmd command) noexcept
{
    return ::syscall(SYS_membarrier, command, 0, 0) == 0;
}

}  // namespace

AsymmetricBarrier::AsymmetricBarrier() noexcept
    : expedited_(membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
{
}

bool AsymmetricBarrier::heavy() const noexcept
{
    full_fence();
    return !expedited_ || membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

}  // namespace zipc
