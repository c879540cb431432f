#include "fuzz/initiator.h"

#include "host/shm/request_ring.h"

namespace zipc::fuzz {

std::unique_ptr<test::UctRemote> try_unpack(Subject& subject, uct_ep_h ep, const PackedKey& key)
{
    try {
        return std::make_unique<test::UctRemote>(subject.session(), ep,
                                                 test::Offer{0, blob_of(key)});
    } catch (const std::runtime_error&) {
        return nullptr;
    }
}

Operations::~Operations()
{
    require(have_ended(), "each operation completes exactly once");
}

const Operations::Operation& Operations::start(const test::UctRemote& remote, Range range,
                                               Input& input)
{
    using test::Layout;
    const bool is_atomic = range.length >= 8 && raw(range.base) % 8 == 0 && input.one_in(2);
    const bool gets = input.one_in(2);
    Layout layout = input.pick(test::all_layouts);
    if (range.length > host::RequestRing::max_length || (gets && layout == Layout::short_)) {
        layout = Layout::zcopy;
    }
    range.length = is_atomic ? 8 : range.length;

    const auto count_call = [](uct_completion_t* self) {
        --static_cast<Operation*>(self)->calls_due;
    };
    Operation& operation = operations_.emplace_back();
    static_cast<uct_completion_t&>(operation) = {count_call, 1, UCS_OK};
    operation.access = range;
    operation.buffer.resize(range.length);
    const Bytes local = test::all_of(operation.buffer);
    std::memset(local.data, 0xc3, local.size);
    const auto at = static_cast<std::int64_t>(range.base);
    const ucs_status_t status =
        is_atomic ? uct_ep_atomic64_fetch(remote.ep, UCT_ATOMIC_OP_ADD, 1,
                                          reinterpret_cast<std::uint64_t*>(local.data),
                                          raw(range.base), remote.key.rkey, &operation)
        : gets    ? remote.start_get(local, at, layout, &operation)
                  : remote.start_put(local, at, layout, &operation);
    if (status == UCS_INPROGRESS) {
        ++operation.calls_due;
    } else {
        operation.status = status;
    }
    return operation;
}

bool Operations::have_ended() const
{
    return std::all_of(operations_.begin(), operations_.end(),
                       [](const Operation& operation) { return operation.calls_due == 0; });
}

Range part_of(Range range, Input& input)
{
    if (input.one_in(4)) {
        return {range.base + input.up_to(range.length / 8 - 1) * 8, 8};
    }
    const std::size_t length = 1 + input.up_to(range.length - 1);
    return {range.base + input.up_to(range.length - length), length};
}

}  // namespace zipc::fuzz
