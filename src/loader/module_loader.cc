#include "loader/module_loader.h"

#include "base/job.h"
#include "loader/relink.h"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <climits>

namespace zipc::loader {
namespace {

using Path = std::array<char, PATH_MAX>;

// This library is in LIBDIR/zipc, and a wheel has copies of it in LIBDIR/ucx.
Path module_path(uct::Release release) noexcept
{
    Path own{};
    Path path{};
    if (::realpath(path_holding(reinterpret_cast<void*>(&module_path)), own.data()) != nullptr) {
        std::snprintf(path.data(), path.size(), "%.*s../zipc/ucx-1.%u/libuct_zipc.so.0",
                      static_cast<int>(file_name_of(own.data()) - own.data()), own.data(),
                      static_cast<unsigned>(uct::module_for(release)));
    }
    return path;
}

void refuse(uct::Release release, const char* cause, const char* remedy) noexcept
{
    if (static std::atomic<bool> has_complained{false}; !has_complained.exchange(true)) {
        std::array<char, 600> line{};
        std::snprintf(line.data(), line.size(),
                      "this program's UCX 1.%u goes without zipc: %.400s; %s",
                      static_cast<unsigned>(release), cause, remedy);
        job::note(job::Event::refused, line.data());
        std::fprintf(stderr, "zipc: %s\n", line.data());
    }
}

// One UCX of this process. No lock guards it, since a caller may hold the dynamic linker's. Threads
// that come together agree on one file, and dlopen makes them wait for each other.
struct Served {
    std::atomic<void*> libuct{nullptr};
    std::atomic<int> relinked_module{-1};
    std::atomic<bool> is_done{false};
};

Served* entry_for(const FoundLibrary& libuct) noexcept
{
    static std::array<Served, 16> all;
    for (Served& entry : all) {
        void* holder = nullptr;
        if (entry.libuct.compare_exchange_strong(holder, libuct.handle()) ||
            holder == libuct.handle()) {
            return &entry;
        }
    }
    return nullptr;
}

// Gives 0 or an errno. The copy stays open: the dynamic linker knows it by its path under /proc,
// and would take another file with that number for it.
int relink(const FoundLibrary& libuct, Served& entry, Path& path) noexcept
{
    const auto name_of_holder = [&libuct](const char* symbol) {
        return file_name_of(path_holding(libuct.find(symbol)));
    };
    const int created = ::memfd_create("libuct_zipc.so.0", MFD_CLOEXEC);
    const int copy = created < 0 ? -1 : ::fcntl(created, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    const int code = copy < 0 ? errno
                              : write_relinked(path.data(),
                                               {libuct.name(), name_of_holder("ucs_load_modules"),
                                                name_of_holder("ucm_set_event_handler")},
                                               copy);
    ::close(created);
    if (int none = -1; code != 0 || !entry.relinked_module.compare_exchange_strong(none, copy)) {
        ::close(copy);
    }
    // A debugger would read /proc/self as its own.
    std::array<char, 16> pid{};
    if (::readlink("/proc/self", pid.data(), pid.size() - 1) < 0) {
        return errno;
    }
    std::snprintf(path.data(), path.size(), "/proc/%s/fd/%d", pid.data(),
                  entry.relinked_module.load());
    return code;
}

// A UCX that runs although another one's symbols are global was loaded with RTLD_DEEPBIND.
int binding_for(const FoundLibrary& libuct) noexcept
{
    const void* global = ::dlsym(RTLD_DEFAULT, "uct_tl_register");
    return global != nullptr && global != libuct.find("uct_tl_register") ? RTLD_DEEPBIND : 0;
}

}  // namespace

bool has_module(uct::Release release) noexcept
{
    return ::access(module_path(release).data(), F_OK) == 0;
}

void load_module(const FoundLibrary& libuct, uct::Release release) noexcept
{
    Served* entry = entry_for(libuct);
    if (entry == nullptr || entry->is_done) {
        return;
    }
    constexpr const char* rebuild = "build zipc with --with-ucx for it into the same prefix";
    const bool is_renamed = std::strncmp(libuct.name(), "libuct-", std::strlen("libuct-")) == 0;
    Path path = module_path(release);
    if (!has_module(release)) {
        refuse(release, "there is no module for it", rebuild);
    } else if (const int code = is_renamed ? relink(libuct, *entry, path) : 0; code != 0) {
        refuse(release, std::strerror(code),
               "its libraries are renamed, so the module must be copied to a memfd and opened "
               "through /proc; allow that, or run 'zipc adopt'");
    } else if (::dlopen(path.data(), RTLD_LAZY | RTLD_LOCAL | binding_for(libuct)) == nullptr) {
        refuse(release, ::dlerror(), rebuild);
    }
    entry->is_done = true;
}

}  // namespace zipc::loader
