#include "base/result.h"

#include <array>
#include <cstdarg>
#include <cstdio>
#include <system_error>

namespace zipc {

Error failure(ucs_status_t status, const char* format, ...)
{
    std::array<char, 512> text{};
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text.data(), text.size(), format, arguments);
    va_end(arguments);
    return {status, text.data()};
}

Error system_failure(const char* action, int code)
{
    ucs_status_t status = UCS_ERR_IO_ERROR;
    const char* remedy = "";
    if (code == EMFILE || code == ETOOMANYREFS) {
        status = UCS_ERR_EXCEEDS_LIMIT;
        remedy = "; raise the limit with 'ulimit -n'";
    } else if (code == ENFILE) {
        status = UCS_ERR_EXCEEDS_LIMIT;
        remedy = "; raise fs.file-max with sysctl";
    } else if (code == ENOMEM || code == ENOBUFS) {
        status = UCS_ERR_NO_MEMORY;
        remedy = "; check the job's memory limit, 'ulimit -v' and vm.max_map_count";
    }
    return failure(status, "cannot %s: %s%s", action, std::generic_category().message(code).c_str(),
                   remedy);
}

}  // namespace zipc
