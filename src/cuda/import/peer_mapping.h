#pragma once

#include "cuda/driver/context.h"
#include "cuda/import/import.h"
#include "rcache/imports.h"

namespace zipc::cuda {

// A peer's allocation, mapped into one context of this process.
class PeerMapping : public MappedAllocation {
public:
    PeerMapping(MappedAllocation allocation, std::shared_ptr<Context> context,
                ImportPointer<> import) noexcept
        : MappedAllocation(std::move(allocation)),
          context_(std::move(context)),
          import_(std::move(import))
    {
    }

    [[nodiscard]] bool is_outdated() const noexcept
    {
        return MappedAllocation::is_outdated() || context_->was_reset();
    }

    [[nodiscard]] Import& import() const noexcept { return *import_; }

    [[nodiscard]] CUdeviceptr local(Address remote) const noexcept
    {
        return import_->base + (remote - range().base);
    }

private:
    std::shared_ptr<Context> context_;
    ImportPointer<> import_;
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

}  // namespace zipc::cuda
