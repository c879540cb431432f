// Apart from observe.cc, so that a program that uses no UCX need not link with it.

#include "support/observe.h"

namespace zipc::test {

void must(ucs_status_t status, const char* file, int line)
{
    if (status != UCS_OK) {
        throw std::runtime_error(std::string(file) + ':' + std::to_string(line) + ": " +
                                 ucs_status_string(status));
    }
}

}  // namespace zipc::test
