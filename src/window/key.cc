#include "window/key.h"

#include <algorithm>
#include <tuple>

namespace zipc {
namespace {

// Not ucs_crc32, which goes bit by bit: a rendezvous packs and unpacks a key for every message.
std::uint64_t checksum_of(const PackedKey& key) noexcept
{
    std::uint64_t hash = mix(raw(key.version), raw(key.kind) << 8U | raw(key.slot) << 16U |
                                                   raw(key.memory_class) << 48U);
    for (const std::uint64_t word :
         {raw(key.owner), raw(key.window), raw(key.base), raw(key.length), raw(key.connection),
          raw(key.connection_slot) << 8U | raw(key.is_mappable) << 4U | raw(key.is_revocable)}) {
        hash = mix(hash, word);
    }
    return hash;
}

}  // namespace

PackedKey pack_key(const Key& key) noexcept
{
    PackedKey packed{WireVersion::current,
                     key.kind,
                     key.window.slot,
                     key.owner,
                     key.window.id,
                     key.range.base,
                     key.range.length,
                     key.memory_class,
                     key.is_mappable,
                     key.is_revocable,
                     key.connection.slot,
                     key.connection.id,
                     {},
                     0};
    packed.checksum = checksum_of(packed);
    return packed;
}

Result<Key> unpack_key(const PackedKey& packed)
{
    if (packed.version != WireVersion::current) {
        return version_mismatch("a remote key", packed.version);
    }
    const PackedKey copy = packed;
    if (copy.checksum != checksum_of(copy) || copy.padding != decltype(copy.padding){}) {
        return failure(UCS_ERR_INVALID_PARAM,
                       "a remote key is damaged; send all of its bytes, unchanged");
    }
    return Key{copy.kind,
               copy.owner,
               {copy.slot, copy.window},
               {copy.base, copy.length},
               copy.memory_class,
               copy.is_mappable != 0,
               copy.is_revocable != 0,
               {copy.connection_slot, copy.connection}};
}

Error freed_memory()
{
    return failure(UCS_ERR_INVALID_PARAM,
                   "a remote key is stale, for its memory has been freed; exchange a new key");
}

int compare_keys(const Key& left, const Key& right) noexcept
{
    const auto fields = [](const Key& key) {
        return std::tuple(key.owner, key.window.id, key.range.base, key.range.length,
                          key.is_mappable, key.is_revocable, key.connection.id);
    };
    return static_cast<int>(fields(left) > fields(right)) -
           static_cast<int>(fields(left) < fields(right));
}

Range narrowed(Range window, std::optional<Range> wanted) noexcept
{
    if (!wanted) {
        return window;
    }
    const auto end_of = [](Range range) {
        return range.base + std::min<std::size_t>(range.length, ~raw(range.base));
    };
    const Address base = std::clamp(wanted->base, window.base, end_of(window));
    return {base, std::clamp(end_of(*wanted), base, end_of(window)) - base};
}

}  // namespace zipc
