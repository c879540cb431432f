#include "tools/common/child.h"

#include "base/clock.h"
#include "base/descriptor.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <sstream>
#include <system_error>

namespace zipc::tool {
namespace {

// False if the deadline came before the end.
bool read_to_end(const Descriptor& pipe, Clock::time_point deadline, std::stringstream& text)
{
    for (std::array<char, 4096> chunk{};;) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
        pollfd readable{pipe.get(), POLLIN, 0};
        if (left.count() <= 0 ||
            TEMP_FAILURE_RETRY(::poll(&readable, 1, static_cast<int>(left.count()))) != 1) {
            return false;
        }
        const ssize_t length = ::read(pipe.get(), chunk.data(), chunk.size());
        if (length <= 0) {
            return true;
        }
        text.write(chunk.data(), length);
    }
}

std::string failure_of(int wait_status)
{
    if (WIFSIGNALED(wait_status)) {
        return std::string("it was killed: ") + ::strsignal(WTERMSIG(wait_status));
    }
    return wait_status == 0 ? "" : "it exited with " + std::to_string(WEXITSTATUS(wait_status));
}

}  // namespace

std::vector<std::string> Transcript::tagged(const std::string& tag) const
{
    std::vector<std::string> found;
    for (const std::string& line : lines) {
        if (line.rfind(tag, 0) == 0) {
            found.push_back(line.substr(tag.size()));
        }
    }
    return found;
}

std::string Transcript::complaint() const
{
    // Causes before consequences: the module's log lines, UCX's errors, and then our own last
    // words.
    for (const std::string mark : {" zipc: ", " ERROR ", "zipc: ", " WARN  "}) {
        for (const std::string& line : lines) {
            if (const std::size_t at = line.find(mark); at != std::string::npos) {
                return line.substr(
                    std::min(line.find_first_not_of(' ', at + mark.size()), line.size()));
            }
        }
    }
    return failure;
}

int execute(std::vector<std::string> words, const std::vector<Variable>& variables)
{
    for (const Variable& variable : variables) {
        ::setenv(variable.name.c_str(), variable.value.c_str(), 1);
    }
    std::vector<char*> arguments;
    arguments.reserve(words.size() + 1);
    for (std::string& word : words) {
        arguments.push_back(word.data());
    }
    arguments.push_back(nullptr);
    ::execvp(arguments[0], arguments.data());
    return errno;
}

pid_t fork_dependant()
{
    std::signal(SIGCHLD, SIG_DFL);  // If it was inherited as ignored, no status could be had.
    const pid_t parent = ::getpid();
    const pid_t child = ::fork();
    if (child < 0) {
        throw std::system_error(errno, std::generic_category(), "cannot start a process");
    }
    if (child == 0 && (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent)) {
        ::_exit(1);
    }
    return child;
}

Transcript run_child(const std::vector<std::string>& words, const std::vector<Variable>& variables,
                     std::chrono::seconds deadline)
{
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot create a pipe");
    }
    const Descriptor from_child(ends[0]);
    const pid_t child = fork_dependant();
    if (child == 0) {
        ::dup2(ends[1], STDOUT_FILENO);
        ::dup2(ends[1], STDERR_FILENO);
        const int code = execute(words, variables);
        std::fprintf(stderr, "zipc: cannot run %s: %s\n", words[0].c_str(), std::strerror(code));
        ::_exit(1);
    }
    ::close(ends[1]);

    std::stringstream text;
    const bool ended = read_to_end(from_child, Clock::now() + deadline, text);
    if (!ended) {
        ::kill(child, SIGKILL);
    }
    int status = 0;
    TEMP_FAILURE_RETRY(::waitpid(child, &status, 0));
    Transcript transcript;
    transcript.failure = ended ? failure_of(status)
                               : "it did not end within " + std::to_string(deadline.count()) + " s";
    for (std::string line; std::getline(text, line);) {
        transcript.lines.push_back(line);
    }
    return transcript;
}

Transcript run_self(std::vector<std::string> words, const std::vector<Variable>& variables)
{
    words.insert(words.begin(), "/proc/self/exe");
    return run_child(words, variables);
}

}  // namespace zipc::tool
