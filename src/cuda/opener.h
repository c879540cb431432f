#pragma once

#include "cuda/context.h"
#include "cuda/handles.h"
#include "cuda/reaper.h"
#include "rcache/imports.h"

namespace zipc::cuda {

// The driver's objects behind one mapping. The destructor closes them.
class Import : public Reaper::Remains {
public:
    CUdeviceptr base = 0;
    Subscription loan;  // Of pool memory; it is returned last.
};

// A peer's allocation, mapped into one context of this process.
class PeerMapping : public MappedAllocation {
public:
    using Handle = std::unique_ptr<Import, Reaper::Later>;

    PeerMapping(MappedAllocation allocation, std::shared_ptr<Context> context,
                Handle import) noexcept
        : MappedAllocation(std::move(allocation)),
          context_(std::move(context)),
          import_(std::move(import))
    {
    }

    [[nodiscard]] bool is_outdated() const noexcept
    {
        return MappedAllocation::is_outdated() || context_->was_reset();
    }

    [[nodiscard]] CUdeviceptr local(Address remote) const noexcept
    {
        return import_->base + (remote - range().base);
    }

private:
    std::shared_ptr<Context> context_;
    Handle import_;
};

struct MappingKey {
    GlobalWindowId allocation;
    ContextId context{};

    friend bool operator==(const MappingKey& left, const MappingKey& right) noexcept
    {
        return left.allocation == right.allocation && left.context == right.context;
    }

    struct Hash {
        std::size_t operator()(const MappingKey& key) const noexcept
        {
            return mix(GlobalWindowId::Hash()(key.allocation), raw(key.context));
        }
    };
};

using Imports = zipc::Imports<MappingKey, PeerMapping>;

class ImportedPool;

// Fetches an allocation's handles from its owner, and opens them.
class Opener {
public:
    Opener(Node& node, Reaper& reaper) noexcept : node_(node), reaper_(reaper) {}

    // The context must be current.
    Result<PeerMapping> open(const RemoteWindow& window, const std::shared_ptr<Context>& context);

private:
    using Handles = Answer<HandleRequest::Reply>;
    using Opened = Result<std::unique_ptr<Import>>;

    Result<Handles> fetch(const RemoteWindow& window, std::size_t first_piece) const;
    Opened open_by_kind(const RemoteWindow& window, Handles& handles,
                        const std::shared_ptr<Context>& context);
    Opened open_legacy(const CUipcMemHandle& handle, const std::shared_ptr<Context>& context) const;
    Opened open_virtual(const RemoteWindow& window, Handles& handles, CUdevice device) const;
    Opened open_from_pool(ProcessId owner, Handles& handles,
                          const std::shared_ptr<Context>& context);

    Node& node_;
    Reaper& reaper_;
    std::mutex pools_mutex_;
    std::map<std::pair<ProcessId, PoolId>, std::weak_ptr<ImportedPool>> pools_;
};

}  // namespace zipc::cuda
