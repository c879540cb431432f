#include "tools/adopt.h"
#include "tools/environment.h"
#include "tools/mpi.h"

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

constexpr std::string_view usage =
    R"text(Usage: zipc run [--mpi openmpi|mpich] [--] COMMAND [ARGUMENT...]
       zipc env [--mpi openmpi|mpich]
       zipc adopt LIBSDIR [PLUGINDIR]
       zipc --help | --version

zipc is a UCX transport for processes on one host.

  run    Run COMMAND so that its UCX loads zipc and allocates from it.
  env    Print the same settings as shell commands: eval "$(zipc env)"
  adopt  Make a copy of the module for the renamed UCX in a Python wheel's LIBSDIR, such as
         site-packages/nixl_cu12.libs. 'run' and 'env' find it, unless it goes to PLUGINDIR.

  --mpi  Also make that MPI use UCX between the processes of one host.

Your own settings are kept. No command selects the transport; UCX_TLS does:

  UCX_TLS=zipc,self zipc run ucx_perftest -l -t ucp_put_bw -s 1048576
  UCX_TLS=zipc,self zipc run --mpi openmpi mpiexec -n 2 ./program

'zipc run ucx_info -c -f' describes the UCX_ZIPC_* settings.
)text";

using Arguments = std::vector<char*>;

struct Misuse : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Options {
    std::optional<Mpi> mpi;
    bool help = false;
    Arguments operands;
};

bool asks_for_help(std::string_view word)
{
    return word == "--help" || word == "-h";
}

Mpi parse_mpi(const std::string& name)
{
    if (const std::optional<Mpi> mpi = mpi_named(name)) {
        return *mpi;
    }
    throw Misuse(name.empty() ? "--mpi needs a value: openmpi or mpich"
                              : "--mpi takes openmpi or mpich, not '" + name + "'");
}

// Options end at "--" or the first operand, so that a command keeps its own.
Options parse(const std::string& command, const Arguments& words)
{
    const std::string mpi_equals = "--mpi=";
    Options options;
    auto next = words.begin();
    while (next != words.end() && (*next)[0] == '-') {
        const std::string word = *next++;
        if (word == "--") {
            break;
        }
        if (asks_for_help(word)) {
            options.help = true;
        } else if (command != "adopt" && word == "--mpi") {
            options.mpi = parse_mpi(next == words.end() ? "" : *next++);
        } else if (command != "adopt" && word.rfind(mpi_equals, 0) == 0) {
            options.mpi = parse_mpi(word.substr(mpi_equals.size()));
        } else {
            throw Misuse(std::string("'").append(command).append("' has no option '") + word + "'");
        }
    }
    options.operands.assign(next, words.end());
    return options;
}

std::vector<Variable> environment(const Options& options)
{
    std::vector<Variable> variables = loading_environment(Installation());
    if (options.mpi) {
        const std::vector<Variable> more = mpi_environment(*options.mpi);
        variables.insert(variables.end(), more.begin(), more.end());
    }
    return variables;
}

ExitCode print(std::string_view text)
{
    if (!(std::cout << text << std::flush)) {
        throw std::runtime_error("cannot write to standard output");
    }
    return success;
}

ExitCode run(const Options& options)
{
    Arguments command = options.operands;
    if (command.empty()) {
        throw Misuse("'run' needs a command");
    }
    for (const Variable& variable : environment(options)) {
        ::setenv(variable.name.c_str(), variable.value.c_str(), 1);
    }
    command.push_back(nullptr);
    ::execvp(command[0], command.data());
    const int code = errno;
    std::cerr << "zipc: cannot run '" << command[0] << "': " << std::strerror(code) << '\n';
    return code == ENOENT ? not_found : not_executable;
}

ExitCode print_environment(const Options& options)
{
    if (!options.operands.empty()) {
        throw Misuse("'env' takes no arguments");
    }
    std::string lines;
    for (const Variable& variable : environment(options)) {
        lines += as_export(variable) + '\n';
    }
    return print(lines);
}

ExitCode adopt_wheel(const Options& options)
{
    const Arguments& paths = options.operands;
    if (paths.empty() || paths.size() > 2 || paths.front()[0] == '\0' || paths.back()[0] == '\0') {
        throw Misuse(
            "'adopt' needs a wheel's library directory, and at most one more for the copy");
    }
    const Installation installation;
    if (paths.size() == 1) {
        const auto module = adopt(installation, paths[0], std::nullopt);
        return print("Wrote " + module.string() + "\n'zipc run' now loads it into that UCX.\n");
    }
    // First, for it refuses a directory that the variable cannot hold.
    const auto directory = std::filesystem::absolute(paths[1]).lexically_normal();
    const std::string setting = as_export(plugin_path_with(directory, installation));
    const auto module = adopt(installation, paths[0], directory);
    return print("Wrote " + module.string() + "\nSet this before 'zipc run':\n" + setting + '\n');
}

ExitCode dispatch(const Arguments& arguments)
{
    if (arguments.empty()) {
        throw Misuse("no command given");
    }
    const std::string command = arguments[0];
    if (asks_for_help(command)) {
        return print(usage);
    }
    if (command == "--version") {
        return print("zipc " PACKAGE_VERSION ", built for UCX " ZIPC_UCX_RELEASE "\n");
    }
    for (const auto& [name, perform] :
         {std::pair{"run", &run}, std::pair{"env", &print_environment},
          std::pair{"adopt", &adopt_wheel}}) {
        if (command == name) {
            const Options options = parse(command, {arguments.begin() + 1, arguments.end()});
            return options.help ? print(usage) : perform(options);
        }
    }
    throw Misuse("unknown command '" + command + "'");
}

}  // namespace
}  // namespace zipc::tool

int main(int count, char** words)
{
    try {
        return zipc::tool::dispatch({words + std::min(count, 1), words + count});
    } catch (const zipc::tool::Misuse& error) {
        std::cerr << "zipc: " << error.what() << "; see 'zipc --help'\n";
        return zipc::tool::misuse;
    } catch (const std::exception& error) {
        std::cerr << "zipc: " << error.what() << '\n';
        return zipc::tool::failure;
    }
}
