#include "tools/environment.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <string_view>

namespace zipc::tool {
namespace {

// As a shell gives them.
enum ExitCode : int { success = 0, failure = 1, misuse = 2, not_executable = 126, not_found = 127 };

constexpr std::string_view usage = R"text(Usage: zipc run [--] COMMAND [ARGUMENT...]
       zipc env
       zipc --help | --version

zipc is a UCX transport for processes on one host.

  run    Run COMMAND so that its UCX loads zipc and allocates from it.
  env    Print the same settings as shell commands: eval "$(zipc env)"

Your own settings are kept. Neither command selects the transport; UCX_TLS does:

  UCX_TLS=zipc,self zipc run ucx_perftest -l -t ucp_put_bw -s 1048576

'zipc run ucx_info -c -f' describes the UCX_ZIPC_* settings.
)text";

using Arguments = std::vector<char*>;

// Relative to this program, so that an installation can be moved.
std::vector<Variable> environment()
{
    const auto own_dir = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    return loading_environment((own_dir / ZIPC_BIN_TO_LIB).lexically_normal());
}

ExitCode misused(const std::string& cause)
{
    std::cerr << "zipc: " << cause << "; see 'zipc --help'\n";
    return misuse;
}

ExitCode print(std::string_view text)
{
    if (!(std::cout << text << std::flush)) {
        throw std::runtime_error("cannot write to standard output");
    }
    return success;
}

ExitCode run(Arguments command)
{
    if (!command.empty() && std::string_view(command[0]) == "--") {
        command.erase(command.begin());
    } else if (!command.empty() && command[0][0] == '-') {
        return misused("'run' has no option '" + std::string(command[0]) + "'");
    }
    if (command.empty()) {
        return misused("'run' needs a command");
    }
    for (const Variable& variable : environment()) {
        ::setenv(variable.name.c_str(), variable.value.c_str(), 1);
    }
    command.push_back(nullptr);
    ::execvp(command[0], command.data());
    const int code = errno;
    std::cerr << "zipc: cannot run '" << command[0] << "': " << std::strerror(code) << '\n';
    return code == ENOENT ? not_found : not_executable;
}

ExitCode print_environment()
{
    std::string lines;
    for (const Variable& variable : environment()) {
        lines += as_export(variable) + '\n';
    }
    return print(lines);
}

bool asks_for_help(std::string_view word)
{
    return word == "--help" || word == "-h";
}

ExitCode dispatch(const Arguments& arguments)
{
    if (arguments.empty()) {
        return misused("no command given");
    }
    const std::string command = arguments[0];
    const Arguments rest(arguments.begin() + 1, arguments.end());
    if (asks_for_help(command) || (!rest.empty() && asks_for_help(rest[0]))) {
        return print(usage);
    }
    if (command == "--version") {
        return print("zipc " PACKAGE_VERSION ", built for UCX " ZIPC_UCX_RELEASE "\n");
    }
    if (command == "run") {
        return run(rest);
    }
    if (command == "env") {
        return rest.empty() ? print_environment() : misused("'env' takes no arguments");
    }
    return misused("unknown command '" + command + "'");
}

}  // namespace
}  // namespace zipc::tool

int main(int count, char** words)
{
    try {
        return zipc::tool::dispatch({words + std::min(count, 1), words + count});
    } catch (const std::exception& error) {
        std::cerr << "zipc: " << error.what() << '\n';
        return zipc::tool::failure;
    }
}
