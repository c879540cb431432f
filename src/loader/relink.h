#pragma once

// A Python wheel renames its UCX, as in "libuct-1141f529.so.0.0.0". A module that asked for
// "libuct.so.0" would bring in a second UCX, so that one needs a copy of the module.

namespace zipc::loader {

struct UcxNames {
    const char* libuct;
    const char* libucs;
    const char* libucm;
};

// Writes a copy of the module that needs these libraries to the empty file `copy`. Gives 0 or an
// errno.
[[nodiscard]] int write_relinked(const char* module, const UcxNames& names, int copy) noexcept;

}  // namespace zipc::loader
