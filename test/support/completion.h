#pragma once

#include <uct/api/uct.h>

namespace zipc::test {

// The completion of one operation, which counts how often it ran.
struct CountedCompletion : uct_completion_t {
    CountedCompletion()
        : uct_completion_t{
              [](uct_completion_t* self) { ++static_cast<CountedCompletion*>(self)->runs; }, 1,
              UCS_OK}
    {
    }

    [[nodiscard]] bool came_once_with(ucs_status_t expected) const
    {
        return runs == 1 && count == 0 && status == expected;
    }

    unsigned runs = 0;
};

}  // namespace zipc::test
