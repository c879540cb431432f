#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace zipc::soak {

enum class Api : unsigned { uct, ucp };
constexpr unsigned api_count = 2;

constexpr const char* name_of(Api api)
{
    return api == Api::uct ? "UCT" : "UCP";
}

struct Options {
    // Throws on a word that it does not understand.
    static Options parse(const std::vector<std::string>& words);
    static const char* usage();

    std::chrono::seconds length{30};
    std::uint64_t seed = 1;
    unsigned processes = 8;
    std::vector<Api> apis{Api::uct, Api::ucp};
    unsigned duty_percent = 35;
    bool socket_files = false;
};

}  // namespace zipc::soak
