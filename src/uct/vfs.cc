#include "uct/vfs.h"

#include "base/counters.h"
#include "base/fallbacks.h"
#include "base/log.h"

#include <ucs/vfs/base/vfs_obj.h>

namespace zipc::uct {
namespace {

void show_counter(void* /*domain*/, ucs_string_buffer_t* text, void* /*unused*/,
                  std::uint64_t index) noexcept
{
    guarded([&] {
        ucs_string_buffer_appendf(text, "%s\n",
                                  std::to_string(total_readings()[index].value).c_str());
    });
}

void show_fallbacks(void* /*domain*/, ucs_string_buffer_t* text, void* /*unused*/,
                    std::uint64_t /*unused*/) noexcept
{
    guarded([&] {
        for (const std::string& reason : fallbacks()) {
            ucs_string_buffer_appendf(text, "%s\n", reason.c_str());
        }
    });
}

}  // namespace

void add_to_vfs(abi::Md* domain) noexcept
{
    guarded([domain] {
        std::uint64_t index = 0;
        for (const Reading& reading : total_readings()) {
            ucs_vfs_obj_add_ro_file(domain, show_counter, nullptr, index++, "counters/%s",
                                    reading.name);
        }
        ucs_vfs_obj_add_ro_file(domain, show_fallbacks, nullptr, 0, "fallbacks");
    });
}

}  // namespace zipc::uct
