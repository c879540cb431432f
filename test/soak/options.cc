#include "options.h"

#include "shared_state.h"

#include <charconv>
#include <stdexcept>

namespace zipc::soak {
namespace {

std::uint64_t number(const std::string& option, const std::string& text, std::uint64_t least,
                     std::uint64_t most)
{
    std::uint64_t value = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc{} || parsed.ptr != end || value < least || value > most) {
        throw std::invalid_argument(option + " takes a number from " + std::to_string(least) +
                                    " to " + std::to_string(most));
    }
    return value;
}

}  // namespace

const char* Options::usage()
{
    return "usage: zipc-soak [OPTION VALUE]...\n"
           "  --seconds N               how long to run (30)\n"
           "  --seed N                  fixes every choice, though not the timing (1)\n"
           "  --processes N             workers, of which two are never killed (8)\n"
           "  --api uct|ucp|both        what each worker uses; UCP in peer-failure mode (both)\n"
           "  --duty PERCENT            the share of the time in which workers are busy (35)\n"
           "  --sockets abstract|files  files, in a UCX_ZIPC_DIR that must end empty (abstract)\n";
}

Options Options::parse(const std::vector<std::string>& words)
{
    constexpr std::uint64_t one_day = 86400;
    Options options;
    for (std::size_t at = 0; at < words.size(); at += 2) {
        const std::string& option = words[at];
        const std::string value = at + 1 < words.size() ? words[at + 1] : "";
        if (option == "--seconds") {
            options.length = std::chrono::seconds(number(option, value, 1, one_day));
        } else if (option == "--seed") {
            options.seed = number(option, value, 0, UINT64_MAX);
        } else if (option == "--processes") {
            options.processes = number(option, value, survivor_count + 1, max_ranks);
        } else if (option == "--duty") {
            options.duty_percent = number(option, value, 1, 100);
        } else if (option == "--api" && (value == "uct" || value == "ucp")) {
            options.apis = {value == "uct" ? Api::uct : Api::ucp};
        } else if (option == "--api" && value == "both") {
            options.apis = Options{}.apis;
        } else if (option == "--sockets" && (value == "abstract" || value == "files")) {
            options.socket_files = value == "files";
        } else {
            throw std::invalid_argument(std::string("cannot use ").append(option + ' ') + value);
        }
    }
    return options;
}

}  // namespace zipc::soak
