// The command line.

#include "base/sizes.h"
#include "tools/commands.h"
#include "tools/doctor/doctor.h"
#include "tools/launch/adopt.h"
#include "tools/trial/mpi_trial.h"

#include <CLI/CLI.hpp>

#include <climits>
#include <cmath>
#include <iomanip>
#include <iostream>

namespace zipc::tool {
namespace {

using Words = std::vector<std::string>;

struct Misuse : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// CLI11 would read a leading zero as octal.
std::string as_decimal(std::string number)
{
    return number.erase(0, std::min(number.find_first_not_of('0'), number.size() - 1));
}

std::string as_bytes(const std::string& size)
{
    const std::optional<std::size_t> bytes = parse_size(size.c_str());
    if (!bytes) {
        throw CLI::ValidationError("'" + size + "' is no size, such as 64k or 1.5MB");
    }
    return std::to_string(*bytes);
}

// One command's options. Each command has a parser of its own, so that no word of a user's command
// can be taken for one of ours.
class Parser : public CLI::App {
public:
    Parser(const std::string& command, const char* summary, Words words)
        : CLI::App(summary, "zipc " + command), words_(std::move(words))
    {
        get_formatter()->column_width(28);
    }

    void read() { parse(Words(words_.rbegin(), words_.rend())); }

    void offer_launch_options(LaunchOptions& options)
    {
        const auto choose = [&mpi = options.mpi](const std::string& name) {
            mpi = mpi_named(name);
            if (!mpi) {
                throw Misuse("--mpi takes openmpi or mpich, not '" + name + "'");
            }
        };
        add_option_function<std::string>("--mpi", choose, "Also make that MPI use UCX on one host")
            ->type_name("openmpi or mpich")
            ->take_last();
        add_flag("--shared-heap", options.has_shared_heap,
                 "Let peers map the large blocks that malloc gives");
    }

    CLI::Option* offer_ucx(std::string& ucx)
    {
        return add_option("--ucx", ucx,
                          "A UCX's prefix or library directory, or a program that links with "
                          "it\n(default: that of the ucx_info on the PATH)")
            ->type_name("PATH");
    }

    void offer_json(Format& format)
    {
        add_flag_callback(
            "--json", [&format] { format = Format::json; }, "Print JSON");
    }

private:
    Words words_;
};

ExitCode read_run(Parser& parser)
{
    LaunchOptions options;
    parser.offer_launch_options(options);
    const auto* summary = parser.add_flag("--summary", "When the job ends, say what zipc carried");
    const auto* quiet = parser.add_flag("--quiet", "Say nothing if the job never opens zipc");
    parser.prefix_command()->footer(
        "After the options comes the command: zipc run [OPTIONS] [--] COMMAND [ARGUMENT...]\n"
        "Your own variables are kept. UCX_TLS, which selects the transport, is never set.");
    parser.read();
    Words command = parser.remaining();
    if (!command.empty() && command[0] == "--") {
        command.erase(command.begin());
    } else if (!command.empty() && command[0].rfind('-', 0) == 0) {
        throw Misuse("'run' has no option '" + command[0] + "'");
    }
    if (command.empty()) {
        throw Misuse("'run' needs a command");
    }
    return run_command(command, options,
                       *summary ? Epilogue::summary
                       : *quiet ? Epilogue::none
                                : Epilogue::line_if_unused);
}

ExitCode read_env(Parser& parser)
{
    LaunchOptions options;
    parser.offer_launch_options(options);
    parser.footer("To apply them: eval \"$(zipc env)\"");
    parser.read();
    return print_environment(options);
}

ExitCode read_adopt(Parser& parser)
{
    Words paths;
    parser
        .add_option("LIBSDIR", paths,
                    "Such as site-packages/nixl_cu12.libs, or a Python or its environment")
        ->required()
        ->type_name("");
    parser.footer(
        "A second path that is none of these is PLUGINDIR, which receives the copy.\n"
        "'zipc run' makes such a copy in memory by itself, unless the system forbids that.");
    parser.read();
    if (std::find(paths.begin(), paths.end(), "") != paths.end()) {
        throw Misuse("'adopt' was given an empty path");
    }
    if (std::all_of(paths.begin() + 1, paths.end(), cannot_be_plugin_directory)) {
        return adopt_wheels(paths, std::nullopt);
    }
    if (paths.size() > 2) {
        throw Misuse("'adopt' takes several wheels, or one wheel and a PLUGINDIR");
    }
    return adopt_wheels({paths[0]}, paths[1]);
}

ExitCode read_doctor(Parser& parser)
{
    std::string setup;
    Format format = Format::text;
    auto* ucx = parser.offer_ucx(setup);
    parser
        .add_option(
            "SETUP", setup,
            "What to try: an mpiexec, a Python or its virtual environment,\nor a UCX as for --ucx")
        ->type_name("")
        ->excludes(ucx);
    parser.offer_json(format);
    parser.footer("It exits with 1 if zipc would not be used. Having no GPU is no failure.");
    parser.read();
    return print_diagnosis(setup, format);
}

ExitCode read_stat(Parser& parser)
{
    pid_t pid = 0;
    double seconds = 1;
    std::uint64_t count = 1;
    Format format = Format::text;
    parser.add_option("PID", pid, "A process that has zipc open (default: list all of yours)")
        ->transform(as_decimal)
        ->check(CLI::Range(1, INT_MAX).description(""))
        ->type_name("");
    const std::map<std::string, double> units{{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}};
    const auto* repeats =
        parser
            .add_option("-i,--interval", seconds,
                        "Repeat until the process ends, with this many seconds between")
            ->transform(CLI::AsNumberWithUnit(units).description(""))
            ->type_name("SECONDS");
    const auto* limited = parser.add_option("-n,--count", count, "Stop after this many looks")
                              ->transform(as_decimal)
                              ->check(CLI::Range(1, INT_MAX).description(""))
                              ->type_name("N");
    parser.offer_json(format);
    parser.read();
    if (std::isnan(seconds) || seconds < 1e-3 || seconds > 86400) {
        throw Misuse("--interval takes a number of seconds from 0.001 to 86400");
    }
    const Schedule schedule{std::chrono::duration<double>(seconds),
                            *repeats && !*limited ? UINT64_MAX : count};
    return pid == 0 ? list_processes(schedule, format) : watch(pid, schedule, format);
}

ExitCode read_bench(Parser& parser)
{
    BenchOptions options;
    std::string memory = memory_names[0];
    std::string plot = "zipc-bench.svg";
    Format format = Format::text;
    const Words kinds(memory_names.begin(), memory_names.end());
    parser.offer_ucx(options.ucx);
    parser.add_option("--memory", memory, "allocated (by UCX; the default), shared or private")
        ->transform(CLI::IsMember(kinds, CLI::ignore_case).description(""))
        ->type_name("KIND");
    parser
        .add_option("--max-size", options.max_size,
                    "The largest transfer, from 1k to 1g (default: 32m)")
        ->transform(as_bytes)
        ->check(CLI::Range(KiB, 1024 * MiB).description(""))
        ->type_name("SIZE");
    parser.add_option("--rounds", options.rounds, "Runs of each transport (default: 5)")
        ->transform(as_decimal)
        ->check(CLI::Range(1, 1000).description(""))
        ->type_name("N");
    parser.add_option("--plot", plot, "The SVG file to write (default: zipc-bench.svg)")
        ->type_name("FILE");
    parser.offer_json(format);
    parser.read();
    options.memory =
        static_cast<Memory>(std::find(kinds.begin(), kinds.end(), memory) - kinds.begin());
    return benchmark(options, plot, format);
}

ExitCode read_inspect_ucx(Parser& parser)
{
    std::string libucp;
    parser.add_option("LIBUCP", libucp)->required();
    parser.read();
    inspect_ucx(libucp);
    return ExitCode::success;
}

ExitCode read_inspect_gpus(Parser& parser)
{
    parser.read();
    inspect_gpus();
    return ExitCode::success;
}

ExitCode read_trial(Parser& parser)
{
    Trial trial;
    std::string libucp;
    parser.add_option("LIBUCP", libucp)->required();
    parser.add_option("MEMORY", trial.memory)->required();
    parser.add_option("SECONDS", trial.seconds)->required();
    parser.add_option("--operations", trial.operations)->required();
    parser.add_option("--sizes", trial.sizes)->required();
    parser.read();
    trial.libucp = libucp;
    return conduct_trial(trial) ? ExitCode::success : ExitCode::failure;
}

ExitCode read_mpi_trial(Parser& parser)
{
    std::string libmpi;
    parser.add_option("LIBMPI", libmpi)->required();
    parser.read();
    conduct_mpi_trial(libmpi);
    return ExitCode::success;
}

struct Command {
    const char* name;
    const char* summary;  // Empty for those that only zipc itself runs.
    ExitCode (*read_and_perform)(Parser&);
};

constexpr std::array commands{
    Command{"run", "Run a command so that its UCX loads zipc and allocates from it.", read_run},
    Command{"env", "Print the settings of 'run' as shell commands.", read_env},
    Command{"doctor", "Say whether zipc works here, and what stands in its way.", read_doctor},
    Command{"stat", "List the processes that have zipc open, or show one's counters.", read_stat},
    Command{"bench", "Compare zipc with UCX's own transports, and plot the result.", read_bench},
    Command{"adopt", "Copy the module for the renamed UCX in a Python wheel.", read_adopt},
    Command{"inspect-ucx", "", read_inspect_ucx},
    Command{"inspect-gpus", "", read_inspect_gpus},
    Command{"mpi-trial", "", read_mpi_trial},
    Command{"trial", "", read_trial}};

std::string usage()
{
    std::ostringstream text;
    text << "zipc is a UCX transport for processes on one host.\n"
            "Usage: zipc COMMAND [--help] ... | --help | --version\n\n";
    for (const Command& command : commands) {
        if (*command.summary != '\0') {
            text << "  " << std::left << std::setw(8) << command.name << command.summary << '\n';
        }
    }
    text << R"text(
No command selects the transport; UCX_TLS does:

  UCX_TLS=zipc,self zipc run ucx_perftest -l -t ucp_put_bw -s 1048576
  UCX_TLS=zipc,self zipc run --mpi openmpi mpiexec -n 2 ./program

'zipc help COMMAND' describes a command, and 'zipc run --quiet ucx_info -c -f'
describes the UCX_ZIPC_* settings.
)text";
    return text.str();
}

const Command* command_in(const Words& words)
{
    const auto is_named = [&](const Command& each) {
        return !words.empty() && words[0] == each.name;
    };
    const auto* command = std::find_if(commands.begin(), commands.end(), is_named);
    return command != commands.end() ? command : nullptr;
}

ExitCode dispatch(Words words)
{
    if (words.empty()) {
        throw Misuse("no command given");
    }
    const auto is_help = [](const std::string& word) {
        return word == "--help" || word == "-h" || word == "help";
    };
    if (is_help(words[0]) && (words.size() == 1 || is_help(words[1]))) {
        return print(usage());
    }
    if (is_help(words[0])) {
        words = {words[1], "--help"};
    }
    if (words[0] == "--version") {
        return print("zipc " PACKAGE_VERSION ", built for UCX " + Installation().release_names() +
                     '\n');
    }
    const Command* command = command_in(words);
    if (command == nullptr) {
        throw Misuse("unknown command '" + words[0] + "'");
    }
    Parser parser(command->name, command->summary, {words.begin() + 1, words.end()});
    try {
        return command->read_and_perform(parser);
    } catch (const CLI::CallForHelp&) {
        return print(parser.help());
    } catch (const CLI::ArgumentMismatch& error) {
        // CLI11 says "--mpi: 1 required openmpi or mpich missing".
        const std::string text = error.what();
        const std::size_t name_end = text.find(": 1 required ");
        throw Misuse(name_end == std::string::npos ? text
                                                   : text.substr(0, name_end) + " needs a value");
    } catch (const CLI::ParseError& error) {
        throw Misuse(error.what());
    }
}

ExitCode perform(const Words& words)
{
    try {
        return dispatch(words);
    } catch (const Misuse& error) {
        const std::string command = command_in(words) != nullptr ? words[0] + ' ' : "";
        std::cerr << "zipc: " << error.what() << "; see 'zipc " << command << "--help'\n";
        return ExitCode::misuse;
    }
}

}  // namespace
}  // namespace zipc::tool

int main(int count, char** words)
{
    try {
        return static_cast<int>(zipc::tool::perform({words + std::min(count, 1), words + count}));
    } catch (const std::exception& error) {
        std::cerr << "zipc: " << error.what() << '\n';
        return static_cast<int>(zipc::tool::ExitCode::failure);
    }
}
