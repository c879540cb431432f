#pragma once

#include "base/log.h"
#include "uct/objects.h"
#include "uct/release.h"
#include "uct/shared_runtime.h"
#include "uct/vfs.h"

namespace zipc::uct {

// Null if the operation came with no key.
template <typename RemoteKey>
RemoteKey* key_from(uct_rkey_t rkey) noexcept
{
    return rkey == UCT_INVALID_RKEY ? nullptr : reinterpret_cast<RemoteKey*>(rkey);
}

// Turns UCX's calls on a memory domain, and on its keys, into calls on a Domain.
template <typename Domain>
class DomainThunks {
    using Memory = typename Domain::Memory;
    using RemoteKey = typename Domain::RemoteKey;

public:
    static void bind(abi::Component& component) noexcept
    {
        component.query_md_resources = query_resources;
        component.md_open = open;
        component.rkey_unpack = rkey_unpack;
        component.rkey_ptr = rkey_ptr;
        component.rkey_release = rkey_release;
#if ZIPC_SINCE(16)
        component.rkey_compare = rkey_compare;
#endif
        component.md_vfs_init = add_to_vfs;
    }

private:
    static Domain& domain(abi::Md* md) noexcept
    {
        return *static_cast<Domain*>(md);
    }

    static abi::MdOps make_ops() noexcept
    {
        abi::MdOps ops{};
        ops.close = close;
        ops.query = query;
        if constexpr (Domain::caps.allocates) {
            ops.mem_alloc = mem_alloc;
        } else {
            ops.mem_alloc = [](auto...) { return UCS_ERR_UNSUPPORTED; };
        }
        ops.mem_free = mem_free;
        ops.mem_reg = mem_reg;
        ops.mem_dereg = mem_dereg;
        ops.mkey_pack = mkey_pack;
        ops.mem_advise = ops.mem_query = ops.detect_memory_type = abi::unsupported;
#if ZIPC_SINCE(14)
        ops.mem_attach = abi::unsupported;
#endif
#if !ZIPC_SINCE(16)
        ops.is_sockaddr_accessible = [] { return 0; };
#endif
#if ZIPC_SINCE(21)
        ops.mem_elem_pack = [](auto...) { return UCS_ERR_UNSUPPORTED; };
#endif
#if ZIPC_SINCE(22)
        ops.mem_elem_release = [](abi::Md* md, void* handle) {
            rkey_release(md->component, reinterpret_cast<uct_rkey_t>(handle), nullptr);
        };
        if constexpr (Domain::has_device_api) {
            if (!ucx_releases_device_elements()) {
                ops.mem_elem_pack_1_22 = mem_elem_pack_1_22;
            } else {
                ops.mem_elem_pack = mem_elem_pack;
            }
        }
#endif
        return ops;
    }

    // With nothing to offer there are no domains: an error here would fail all of UCX.
    static ucs_status_t query_resources(abi::Component* component,
                                        uct_md_resource_desc_t** resources,
                                        unsigned* count) noexcept
    {
        bool available = false;
        guarded([&] { available = Domain::is_available(Purpose::listing); });
        if (available) {
            return abi::uct_md_query_single_md_resource(component, resources, count);
        }
        *resources = nullptr;
        *count = 0;
        return UCS_OK;
    }

    static ucs_status_t open(abi::Component* component, const char* /*name*/, const void* config,
                             abi::Md** md) noexcept
    {
        return guarded([&] {
            static const abi::MdOps ops = make_ops();
            if (!Domain::is_available(Purpose::opening)) {
                return UCS_ERR_NO_DEVICE;
            }
            auto runtime = open_runtime<typename Domain::Runtime>(
                *static_cast<const typename Domain::Config*>(config));
            if (!runtime) {
                return report(runtime.error());
            }
            *md = std::make_unique<Domain>(std::move(*runtime)).release();
            **md = {&ops, component};
            return UCS_OK;
        });
    }

    static void close(abi::Md* md) noexcept
    {
        if (!domain(md).inherited()) {
            delete &domain(md);
        }
    }

    static ucs_status_t query(abi::Md* /*md*/, abi::MdAttr* attributes) noexcept
    {
        fill_domain_attributes(*attributes, Domain::caps);
        return UCS_OK;
    }

    static ucs_status_t mem_alloc(abi::Md* md, std::size_t* length, void** address,
                                  ucs_memory_type_t type,
#if ZIPC_SINCE(19)
                                  ucs_sys_device_t /*device*/,
#endif
                                  unsigned flags, const char* /*name*/, uct_mem_h* memh) noexcept
    {
        if (UCS_BIT(type) != Domain::caps.served_types) {
            return UCS_ERR_UNSUPPORTED;
        }
        return unless_inherited(domain(md), [&] {
            const bool is_fixed = (flags & UCT_MD_MEM_FLAG_FIXED) != 0;
            auto memory = domain(md).allocate(
                *length, is_fixed ? std::optional(address_of(*address)) : std::nullopt);
            if (!memory) {
                const bool quiet = (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) != 0;
                return quiet ? memory.error().status : report(memory.error());
            }
            *address = (*memory)->allocated().data;
            *length = (*memory)->allocated().size;
            *memh = memory->release();
            return UCS_OK;
        });
    }

    static ucs_status_t mem_free(abi::Md* md, uct_mem_h memh) noexcept
    {
        if (!domain(md).inherited()) {
            delete static_cast<Memory*>(memh);
        }
        return UCS_OK;
    }

    // Access flags are not enforced: UCP registers with none in a context that has only tags.
    static ucs_status_t mem_reg(abi::Md* md, void* address, std::size_t length,
                                abi::RegOptions /*options*/, uct_mem_h* memh) noexcept
    {
        return guarded([&] {
            *memh = domain(md).register_memory({address_of(address), length}).release();
            return UCS_OK;
        });
    }

    static ucs_status_t mem_dereg(abi::Md* md, const abi::DeregParams* params) noexcept
    {
        using Params = abi::DeregParams;
        const auto has = [params](Params::Field field) {
            return (params->field_mask & field) != 0;
        };
        const bool invalidates =
            has(Params::has_flags) && (params->flags & Params::invalidate) != 0;
        if (!has(Params::has_memh) || (invalidates && !has(Params::has_comp))) {
            return UCS_ERR_INVALID_PARAM;
        }
        mem_free(md, params->memh);
        // At once, because UCP's completion lies on its stack.
        if (invalidates) {
            const auto wait = [md] { return domain(md).runtime()->wait_for_writers(); };
            complete(*params->comp, domain(md).inherited() ? UCS_OK : guarded(wait));
        }
        return UCS_OK;
    }

    static ucs_status_t mkey_pack(abi::Md* md, uct_mem_h memh,
#if ZIPC_SINCE(16)
                                  void* address, std::size_t length,
#endif
                                  const abi::PackParams* params, void* buffer) noexcept
    {
        std::optional<Range> wanted;
#if ZIPC_SINCE(16)
        // Before 1.22, ucx_perftest gives no length for GPU memory.
        if (address != nullptr && (length != 0 || ZIPC_SINCE(22))) {
            wanted = Range{address_of(address), length};
        }
#endif
        return unless_inherited(domain(md), [&] {
            if (memh == UCT_MEM_HANDLE_NULL) {
                return report(failure(UCS_ERR_INVALID_PARAM,
                                      "a key was asked for no memory; register the memory first"));
            }
            Key key = static_cast<Memory*>(memh)->key(wanted);
            const auto& runtime = domain(md).runtime();
            runtime->process->table().note_shared(key.window, key.kind, key.range);
            if (SentKeys* sent = SentKeys::being_packed()) {
                sent->note_packed();
            }
            if (asks_for_invalidation(params)) {
                make_revocable(key, runtime);
            }
            *static_cast<PackedKey*>(buffer) = pack_key(key);
            return UCS_OK;
        });
    }

    static bool asks_for_invalidation(const abi::PackParams* params) noexcept
    {
        using Params = abi::PackParams;
        return params != nullptr && (params->field_mask & Params::has_flags) != 0 &&
               (params->flags & (Params::invalidate_rma | Params::invalidate_amo)) != 0;
    }

    static void make_revocable(Key& key, const std::shared_ptr<typename Domain::Runtime>& runtime)
    {
        key.is_revocable = true;
        if (SentKeys* sent = SentKeys::being_packed()) {
            key.connection =
                sent->add(runtime->process->table(), key.kind, [weak = std::weak_ptr(runtime)] {
                    if (const auto live = weak.lock()) {
                        live->wait_for_writers();
                    }
                });
        }
    }

    static ucs_status_t rkey_unpack(abi::Component* /*component*/, const void* buffer,
#if ZIPC_SINCE(19)
                                    const abi::UnpackParams* params,
#endif
                                    uct_rkey_t* rkey, void** handle) noexcept
    {
        ucs_sys_device_t local_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#if ZIPC_SINCE(19)
        if (params != nullptr && (params->field_mask & abi::UnpackParams::has_sys_device) != 0) {
            local_device = params->sys_device;
        }
#endif
        return guarded([&] {
            const auto key = unpack_key(*static_cast<const PackedKey*>(buffer));
            if (!key) {
                return report(key.error());
            }
            auto opened = RemoteKey::open(*key, local_device);
            if (!opened) {
                return report(opened.error());
            }
            *rkey = reinterpret_cast<uct_rkey_t>(opened->release());
            *handle = nullptr;
            return UCS_OK;
        });
    }

    static ucs_status_t rkey_ptr(abi::Component* /*component*/, uct_rkey_t rkey, void* /*handle*/,
                                 std::uint64_t remote, void** local) noexcept
    {
        auto* key = key_from<RemoteKey>(rkey);
        if (key == nullptr) {
            return UCS_ERR_INVALID_PARAM;
        }
        return unless_inherited(*key, [&] {
            const auto pointer = key->pointer_to(Address{remote});
            if (!pointer) {
                return key->window().owner()->report(pointer.error(),
                                                     key->window().key().window.id);
            }
            *local = *pointer;
            return UCS_OK;
        });
    }

    // The mapping lasts as long as the key. Local memory comes with none, and needs no offset.
    static ucs_status_t mem_elem_pack_1_22(abi::Md* md, uct_mem_h /*memh*/, uct_rkey_t rkey,
                                           abi::DeviceElement* element) noexcept
    {
        const auto* key = key_from<RemoteKey>(rkey);
        const Range remote = key == nullptr ? Range{} : key->window().key().range;
        void* local = reinterpret_cast<void*>(raw(remote.base));
        const ucs_status_t status =
            remote.length == 0 ? UCS_OK
                               : rkey_ptr(md->component, rkey, nullptr, raw(remote.base), &local);
        element->mapped_offset = static_cast<std::ptrdiff_t>(address_of(local) - remote.base);
        return status;
    }

    // Here it lasts until the handle is released, so the handle is a key of its own.
    static ucs_status_t mem_elem_pack(abi::Md* md, uct_mem_h memh, uct_rkey_t rkey,
                                      abi::DeviceElement* element, void** handle) noexcept
    {
        return unless_inherited(domain(md), [&] {
            const auto* key = key_from<RemoteKey>(rkey);
            auto own = key == nullptr ? nullptr : key->duplicate();
            const ucs_status_t status =
                mem_elem_pack_1_22(md, memh, reinterpret_cast<uct_rkey_t>(own.get()), element);
            *handle = status == UCS_OK ? own.release() : nullptr;
            return status;
        });
    }

    static ucs_status_t rkey_release(abi::Component* /*component*/, uct_rkey_t rkey,
                                     void* /*handle*/) noexcept
    {
        const auto* key = key_from<RemoteKey>(rkey);
        if (key != nullptr && !key->inherited()) {
            delete key;
        }
        return UCS_OK;
    }

    static ucs_status_t rkey_compare(abi::Component* /*component*/, uct_rkey_t left_rkey,
                                     uct_rkey_t right_rkey, const abi::CompareParams* params,
                                     int* order) noexcept
    {
        const auto* left = key_from<RemoteKey>(left_rkey);
        const auto* right = key_from<RemoteKey>(right_rkey);
        if (left == nullptr || right == nullptr || params->field_mask != 0 || order == nullptr) {
            return UCS_ERR_INVALID_PARAM;
        }
        *order = compare_keys(left->window().key(), right->window().key());
        return UCS_OK;
    }
};

}  // namespace zipc::uct
