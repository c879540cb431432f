#pragma once

#include "host/common/tuning.h"

#include <array>
#include <cstdint>

namespace zipc::host {

enum class Path : std::uint8_t {
    mapped,  // The initiator copies through a mapping of the target's memory.
    kernel,  // The initiator copies with process_vm_readv or process_vm_writev.
    served,  // The target carries out a request, with the bytes in the request ring.
    pulled,  // The target reads a put's bytes from the initiator with process_vm_readv.
};
inline constexpr std::array<const char*, 4> path_names{"mapped", "kernel", "served", "pulled"};

enum class OperationKind : std::uint8_t {
    zero_copy_put,
    short_put,
    buffered_put,  // It cannot be refused, so it cannot wait for requests to end.
    get,
    short_get,  // It must end in its call.
    atomic
};
inline constexpr std::array<const char*, 6> operation_names{"put", "short put", "buffered put",
                                                            "get", "short get", "atomic"};

struct Operation {
    OperationKind kind;
    std::size_t length;
    std::size_t batch_length;  // Of all that waits to be issued with it.
    bool key_is_revocable;
};

struct TargetState {
    bool is_mapped;
    bool has_kernel_path;
    bool can_pull;
    bool is_polling;
    bool has_requests_in_flight;
    bool suits_pipeline;  // See PipelinePolicy.
};

// Whether serving it beats the kernel at any distance, if the target polls.
constexpr bool is_short_enough_to_serve(const Operation& operation) noexcept
{
    const bool gets = operation.kind == OperationKind::get;
    return operation.length <= (gets ? tuning::max_served_get : tuning::max_served_put) &&
           operation.batch_length <= tuning::max_served_batch;
}

// Many small pieces cost less in one system call, which the target can share.
constexpr bool is_worth_pipelining(const Operation& operation) noexcept
{
    return !is_short_enough_to_serve(operation) && (operation.batch_length <= operation.length ||
                                                    operation.length > tuning::max_served_batch);
}

// The one place where a path is chosen. The mapped and the kernel path have to wait until no
// request is in flight, so that operations take effect in the order of posting.
constexpr Path choose_path(const Operation& operation, const TargetState& target) noexcept
{
    const OperationKind kind = operation.kind;
    const bool is_small = operation.length <= tuning::max_served_get;

    // A store that the initiator has begun cannot be taken back, and the initiator may be stopped
    // for any time. So a target that can revoke a key at once does all the writing through it.
    if (operation.key_is_revocable && kind != OperationKind::get &&
        kind != OperationKind::short_get) {
        return kind == OperationKind::zero_copy_put && !is_small && target.can_pull ? Path::pulled
                                                                                    : Path::served;
    }
    if (kind == OperationKind::buffered_put && target.has_requests_in_flight) {
        return Path::served;
    }
    if (target.is_mapped) {
        return Path::mapped;
    }
    if (kind == OperationKind::atomic || !target.has_kernel_path) {
        return Path::served;
    }
    const bool serving_is_faster = is_short_enough_to_serve(operation)
                                       ? target.is_polling || target.has_requests_in_flight
                                       : target.suits_pipeline && is_worth_pipelining(operation);
    return serving_is_faster && kind != OperationKind::short_get ? Path::served : Path::kernel;
}

}  // namespace zipc::host
