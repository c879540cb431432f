#pragma once

#include "base/ids.h"
#include "base/result.h"
#include "peer/message.h"
#include "peer/peer_file.h"
#include "peer/socket.h"

#include <ucs/sys/uid.h>

namespace zipc {

// The two addresses that UCX carries between processes. They arrive at any alignment.

struct [[gnu::packed]] DeviceAddress {
    WireVersion version = WireVersion::current;
    std::uint64_t host = ucs_get_system_id();
};

struct [[gnu::packed]] IfaceAddress {
    WireVersion version = WireVersion::current;
    ProcessId process = ProcessId::none;
    IfaceId iface = IfaceId::none;
    SocketSpace space{};  // Only to tell a peer that is hidden from one that has gone.

    // With these, a peer that sees the process in /proc can connect without asking it.
    pid_t pid = 0;
    FileNumber table_file = FileNumber::none;
    FileNumber segment_file = FileNumber::none;  // Of the host transport's interface.
};

// UCP's default address format has room for 31 and 63 bytes.
static_assert(sizeof(DeviceAddress) == 9 && sizeof(IfaceAddress) == 37);

// Whether the addresses speak our version and name this host. Either may be absent.
inline Outcome check_addresses(const DeviceAddress* device, const IfaceAddress* iface)
{
    if (device != nullptr && device->version != WireVersion::current) {
        return version_mismatch("the peer's device address", device->version);
    }
    if (device != nullptr && device->host != ucs_get_system_id()) {
        return failure(UCS_ERR_UNREACHABLE, "the peer is on another host");
    }
    if (iface != nullptr && iface->version != WireVersion::current) {
        return version_mismatch("the peer's interface address", iface->version);
    }
    return Done{};
}

}  // namespace zipc
