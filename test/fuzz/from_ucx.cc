#include "fuzz/initiator.h"
#include "fuzz/targets.h"

namespace zipc::fuzz {
namespace {

PackedKey forged_key(const Subject& subject, Key key, Input& input)
{
    if (input.one_in(4)) {
        return input.damaged(pack_key(key));
    }
    if (input.one_in(4)) {
        key.window = input.pick(subject.keys()).window;
    }
    // Not the flags, for a damaged bool is no value at all.
    key.window = input.damaged(key.window);
    key.range = input.damaged(key.range);
    key.kind = input.damaged(key.kind);
    key.owner = input.damaged(key.owner);
    key.is_mappable = !input.one_in(4);
    return pack_key(key);
}

}  // namespace

// An access is made if and only if the key is to a live window, and shared memory lies under it.
void fuzz_keys(Subject& subject, Input& input)
{
    const Key& honest = input.pick(subject.keys());
    const PackedKey packed = forged_key(subject, honest, input);
    const Key key{packed.kind,
                  packed.owner,
                  {packed.slot, packed.window},
                  {packed.base, packed.length},
                  packed.memory_class,
                  packed.is_mappable != 0};
    const bool is_ours = blob_of(pack_key(key)) == blob_of(packed) &&
                         key.kind == MemoryKind::host && key.owner == honest.owner;
    const bool is_live = is_ours && subject.offers(key.window, key.range);

    const auto remote = try_unpack(subject, subject.loopback(), packed);
    require(remote ? is_ours : !is_live, "a sound key unpacks, and no damaged or foreign one");
    if (!remote) {
        return;
    }
    Operations operations;
    const Range around{Address{raw(honest.range.base) - 64}, honest.range.length + 128};
    do {
        const auto& started = operations.start(*remote, part_of(around, input), input);
        const bool is_allowed =
            is_live &&
            std::any_of(subject.keys().begin(), subject.keys().end(), [&](const Key& shared) {
                return subject.offers(shared.window, started.access);
            });
        require(remote->flush() == UCS_OK && (started.status == UCS_OK) == is_allowed,
                "a live key reaches what is shared, and nothing else");
        if (is_allowed) {
            Subject::wipe(started.access);
        }
        std::byte* pointer = nullptr;
        require(remote->pointer(raw(started.access.base), &pointer) != UCS_OK ||
                    (is_live && lies_in({started.access.base, 1}, key.range)),
                "a pointer leads into the key's range");
    } while (input.one_in(2));
}

// An endpoint is made if and only if the addresses name a live interface.
void fuzz_addresses(Subject& subject, Input& input)
{
    test::UctSession& session = subject.session();
    const IfaceAddress honest = subject.address();
    const DeviceAddress device = input.one_in(2) ? input.damaged(DeviceAddress{}) : DeviceAddress{};
    const IfaceAddress iface = input.damaged(honest);
    const bool names_process = blob_of(device) == blob_of(DeviceAddress{}) &&
                               iface.version == honest.version && iface.process == honest.process;

    const test::UctAddress peer{blob_of(device), blob_of(iface)};
    require((uct_iface_is_reachable(session.iface, peer.device_addr(), peer.iface_addr()) != 0) ==
                names_process,
            "only a live process of this host and version is reachable");
    uct_ep_h ep = nullptr;
    const ucs_status_t status = session.try_connect(peer, &ep);
    require(names_process && iface.iface == honest.iface ? status == UCS_OK : status < 0,
            "only a live interface gets an endpoint");
    if (status == UCS_OK) {
        session.disconnect(ep);
    }
}

}  // namespace zipc::fuzz
