#include "base/own_memory.h"
#include "fuzz/initiator.h"
#include "fuzz/mock_owner.h"
#include "fuzz/targets.h"
#include "host/common/tuning.h"

namespace zipc::fuzz {
namespace {

Key any_key(const MockOwner& owner, Input& input)
{
    return owner.key(static_cast<MockOwner::Window>(input.below(3)));
}

// Whatever the owner has done before, its exit ends every operation.
void part_from(MockOwner& owner, Subject& subject, uct_ep_h ep, const Operations& operations)
{
    owner.exit();
    subject.await([&] { return operations.have_ended(); }, "an owner's exit ends all operations");
    subject.session().disconnect(ep);
}

void check_pointer(test::UctRemote& remote, Address address)
{
    std::byte* pointer = nullptr;
    if (remote.pointer(raw(address), &pointer) == UCS_OK) {
        require(raw(address_of(pointer)) % page_size() == raw(address) % page_size(),
                "a mapping keeps the alignment that atomics were checked for");
        require(is_accessible({pointer, 1}, Access::read_write), "a pointer leads to memory");
    }
}

void damage_answers(const MockOwner& owner, std::uint32_t& answered, Input& input)
{
    host::ConnectionLayout& connection = owner.connection();
    host::ConnectionControl& control = connection.control;
    switch (input.below(5)) {
    case 0:
    case 1: {
        host::RequestRing::Slot& slot = connection.requests.slot_at(answered++);
        input.damage(bytes_between(slot.request, slot.bytes[8]));
        slot.state = input.damaged(host::RequestRing::State{answered, UCS_OK});
        break;
    }
    case 2:
        input.damage(bytes_between(control.messages_are_polled, control.is_claimed), 1);
        input.damage(bytes_in(control.service_is_requested));
        break;
    case 3:
        input.damage(
            bytes_between(connection.shared_copy.offer, connection.shared_copy.description));
        input.damage(bytes_in(owner.worker().doorbell));
        break;
    default:
        input.damage(bytes_in(connection.messages.consumed));
        input.damage(bytes_in(owner.worker().sleep));
    }
}

}  // namespace

// No malformed reply makes an endpoint, and none leaves the subject with a pointer it cannot use.
void fuzz_replies(Subject& subject, Input& input)
{
    MockOwner owner(subject, {input.split()});
    uct_ep_h ep = nullptr;
    const ucs_status_t status = subject.session().try_connect(owner.address(), &ep);
    require(owner.has_failed_a_request() ? status < 0 && status != UCS_ERR_NO_RESOURCE
                                         : status == UCS_OK,
            "an endpoint is made if and only if every reply was sound");
    if (status != UCS_OK) {
        return;
    }
    Operations operations;
    do {
        const Key key = any_key(owner, input);
        if (const auto remote = try_unpack(subject, ep, pack_key(key))) {
            const Range part = part_of(key.range, input);
            if (input.one_in(2)) {
                operations.start(*remote, part, input);
            }
            check_pointer(*remote, part.base);
        }
    } while (input.one_in(2));
    part_from(owner, subject, ep, operations);
}

// A key works only while a live owner's table lists its window, and only within its range.
void fuzz_table(Subject& subject, Input& input)
{
    const std::size_t size = sizeof(TableHeader) + sizeof(Slot) +
                             (input.one_in(4) ? input.below(3 * sizeof(Slot)) : 3 * sizeof(Slot));
    MockOwner owner(subject, {Input({}), !input.one_in(4), size});
    uct_ep_h ep = subject.session().connect(owner.address());
    const Key key = any_key(owner, input);
    MockOwner::Table& table = owner.table();
    Slot& slot = table.slots[raw(key.window.slot)];
    const auto damage_table = [&] {
        input.damage(input.one_in(4) ? bytes_in(table) : bytes_in(slot));
        if (input.one_in(4)) {
            owner.announce_revocation();
        }
    };
    const auto is_listed = [&] { return slot.id == key.window.id; };

    damage_table();
    Operations operations;
    std::vector<const Operations::Operation*> doomed;
    if (const auto remote = try_unpack(subject, ep, pack_key(key))) {
        require(address_of(&slot + 1) - address_of(&table) <= size, "a key's slot is in the table");
        require(!is_listed() || Range{slot.base, slot.length}.contains(key.range),
                "a key lies within its window");
        do {
            const Range part = part_of(key.range, input);
            const auto& started = operations.start(*remote, part, input);
            if (!is_listed() || !table.header.liveness.is_held()) {
                doomed.push_back(&started);
            }
            check_pointer(*remote, part.base);
            damage_table();
            subject.poll(1);
        } while (input.one_in(2));
    }
    part_from(owner, subject, ep, operations);
    for (const auto* operation : doomed) {
        require(operation->status != UCS_OK, "a window that is not listed is not touched");
    }
    require(owner.guards_are_intact(), "nothing outside the key's range is written");
}

// Whatever the owner writes to a connection, operations stay within their buffers and end once.
void fuzz_answers(Subject& subject, Input& input)
{
    MockOwner owner(subject, {Input({}), input.one_in(2)});
    uct_ep_h ep = subject.session().connect(owner.address());
    Operations operations;
    const Key key = owner.key(MockOwner::Window::unmappable);
    const auto remote = try_unpack(subject, ep, pack_key(key));
    std::uint32_t answered = 0;
    bool has_posted = false;  // A fence would wait for a posted put, and the mock serves none.
    do {
        const auto heartbeat = Clock::now() + host::tuning::heartbeat_lasts;
        owner.worker().heartbeat = input.damaged(heartbeat);
        if (input.one_in(4)) {
            test::Blob message(input.up_to(host::MessageRing::max_long));
            test::send_message(ep, test::all_of(message), test::Layout::zcopy);
            if (!has_posted) {
                uct_ep_fence(ep, 0);
            }
        } else {
            const auto& started = operations.start(*remote, part_of(key.range, input), input);
            has_posted = has_posted || (started.status == UCS_OK && started.calls_due == 0);
        }
        do {
            damage_answers(owner, answered, input);
        } while (input.one_in(2));
        subject.poll(1);
    } while (!input.empty());
    part_from(owner, subject, ep, operations);
    require(owner.guards_are_intact(), "nothing outside the key's range is written");
}

}  // namespace zipc::fuzz
