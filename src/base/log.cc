#include "base/log.h"

#include <ucs/debug/log_def.h>

#include <algorithm>
#include <array>

namespace zipc {

void log(ucs_log_level_t level, std::string_view text, const char* file, unsigned line) noexcept
{
    if (level > ucs_global_opts.log_component.log_level) {
        return;
    }
    std::array<char, 600> printable{};
    text = text.substr(0, printable.size() - 1);
    std::replace_copy_if(text.begin(), text.end(), printable.begin(), is_control_character, '?');
    ucs_log_dispatch(file, line, "zipc", level, &ucs_global_opts.log_component, "zipc: %s",
                     printable.data());
}

ucs_status_t report_exception() noexcept
{
    try {
        throw;
    } catch (const std::bad_alloc&) {
        log(UCS_LOG_LEVEL_ERROR, "out of host memory; raise the job's memory limit");
        return UCS_ERR_NO_MEMORY;
    } catch (...) {
        log(UCS_LOG_LEVEL_ERROR, "internal fault; report it with UCX_LOG_LEVEL=debug");
        return UCS_ERR_IO_ERROR;
    }
}

}  // namespace zipc
