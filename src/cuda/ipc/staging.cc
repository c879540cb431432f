#include "cuda/ipc/staging.h"

#include "cuda/driver/submit.h"

namespace zipc::cuda {

Outcome copy_through_host(Direction direction, const StagedCopy& copy, RpcClient::Timeout timeout,
                          std::size_t& moved)
{
    // Never reused, since an owner may serve a request after we have given up on it.
    const std::size_t step = std::min(copy.local.length, StagedCopyRequest::max_length);
    const auto buffer = SharedMemory::make("zipc-staging", step);
    if (!buffer) {
        return buffer.error();
    }
    const CUdeviceptr on_host = device_pointer(address_of(buffer->mapping.data()));
    const WindowName window = copy.window->key().window;
    const bool is_put = direction == Direction::put;
    for (std::size_t offset = 0; offset < copy.local.length; offset += step) {
        const std::size_t length = std::min(step, copy.local.length - offset);
        const CUdeviceptr local = device_pointer(copy.local.base + offset);
        Outcome outcome = is_put ? copy_and_wait({on_host, local, length}) : Done{};
        if (outcome) {
            const StagedCopyRequest request{copy.window->backing().window,
                                            window.id,
                                            window.slot,
                                            is_put ? 1U : 0U,
                                            {copy.remote + offset, length}};
            const auto answer = copy.window->owner()->rpc().call(request, timeout, {&buffer->file});
            outcome = !answer  ? answer.error()
                      : is_put ? Outcome(Done{})
                               : copy_and_wait({local, on_host, length});
        }
        if (!outcome) {
            return outcome;
        }
        moved += length;
    }
    return Done{};
}

Outcome serve_staged_copy(const StagedCopyRequest& request, const Message& message)
{
    if (message.files_lost) {
        return system_failure("receive a peer's staging buffer", EMFILE);
    }
    const std::size_t length = request.range.length;
    const auto size = message.files.size() == 1 ? sealed_size(message.files[0]) : std::size_t{0};
    if (!size || length == 0 || length > std::min(*size, StagedCopyRequest::max_length)) {
        return failure(UCS_ERR_INVALID_PARAM, "the peer found our staging buffer malformed");
    }
    const auto buffer = Mapping::of_file(message.files[0], length, Access::read_write);
    if (!buffer) {
        return buffer.error();
    }
    Copy copy{device_pointer(request.range.base), device_pointer(address_of(buffer->data())),
              length};
    if (request.is_put == 0) {
        std::swap(copy.to, copy.from);
    }
    return copy_and_wait(copy);
}

}  // namespace zipc::cuda
