#include "fuzz/mock_owner.h"
#include "fuzz/targets.h"

#include <cstdio>

namespace zipc::fuzz {
namespace {

struct Target {
    std::string_view name;
    void (*run)(Subject&, Input&);
};

constexpr std::array<Target, 9> targets{{{"keys", fuzz_keys},
                                         {"addresses", fuzz_addresses},
                                         {"requests", fuzz_requests},
                                         {"ring", fuzz_ring},
                                         {"request-ring", fuzz_request_ring},
                                         {"shared-copy", fuzz_shared_copy},
                                         {"replies", fuzz_replies},
                                         {"table", fuzz_table},
                                         {"answers", fuzz_answers}}};
const Target* chosen = nullptr;

}  // namespace
}  // namespace zipc::fuzz

// The first argument is --TARGET, which libFuzzer ignores. With none, this lists the targets.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments)
{
    using namespace zipc::fuzz;
    for (const Target& target : targets) {
        if (*count == 1) {
            std::puts(target.name.data());
        } else if ((*arguments)[1] == "--" + std::string(target.name)) {
            chosen = &target;
        }
    }
    if (chosen == nullptr && *count > 1) {
        std::fprintf(stderr, "%s is no target; run with no argument for a list\n", (*arguments)[1]);
    }
    if (chosen == nullptr) {
        std::exit(*count == 1 ? 0 : 2);
    }
    // Before the subject counts descriptors.
    mock_loop();
    mock_wakeup_sender();
    unfit_files();
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size)
{
    using namespace zipc::fuzz;
    static Subject subject;
    Input input({reinterpret_cast<const std::byte*>(data), size});
    chosen->run(subject, input);
    subject.check();
    return 0;
}
