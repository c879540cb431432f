#include "host/domain.h"

#include "base/shared_instance.h"

namespace zipc::host {

// The service thread starts here rather than on first use: UCP carries on without a domain that
// fails to open, but not without an interface or a key.
Result<std::unique_ptr<Domain>> Domain::open(const Config& config)
{
    const auto settings = config.settings();
    if (!settings) {
        return settings.error();
    }
    auto runtime = SharedInstance<Runtime>::get_or([&]() -> Result<std::shared_ptr<Runtime>> {
        auto node = Node::shared(settings->node);
        if (!node) {
            return node.error();
        }
        return std::make_shared<Runtime>(std::move(*node), *settings);
    });
    if (!runtime) {
        return runtime.error();
    }
    return std::make_unique<Domain>(std::move(*runtime));
}

}  // namespace zipc::host
