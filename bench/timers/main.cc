// One rank of one library: times its calls, and fails on a wrong result.
//
//   time_LIBRARY DIRECTORY ADDRESS SETTING
//
// It first writes the library's version to the pipe DIRECTORY/RANK.times. Then, for each line
// "CALL BYTES METHOD CALLS" that it reads from the pipe DIRECTORY/RANK.orders, it makes those calls
// and writes a line of times in microseconds. It sleeps while it waits for a line. A quarter as
// many untimed calls come first, as a warm-up. The methods are:
//
//   apart   The time of each call, with barriers and a check between the calls.
//   batch   One time: the mean of calls made back to back.
//   each    The time of each of the calls made back to back.
#include <cstdio>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "bench/timers/checked_call.h"
#include "bench/timers/library.h"
#include "cli/bench/timing.h"

namespace huddle::bench {
namespace {

int from_launcher(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return std::stoi(value);
  }
  throw std::runtime_error("this is a rank, which bench/compare starts");
}

/// In a stream, each message counts as a call.
cli::Samples sample(CheckedCall& trial, Library& library, const std::string& method, int calls) {
  const int windows = (calls + trial.window() - 1) / trial.window();
  const int warmup = (windows + 2) / 4;
  cli::Samples samples = method == "apart"
                             ? cli::sample(trial, library, warmup, windows)
                             : cli::sample_back_to_back(trial, library, warmup, windows,
                                                        method == "each" ? 1 : windows);
  for (double& time : samples.microseconds) time /= trial.window();
  return samples;
}

void run(const std::vector<std::string>& arguments) {
  const Assignment assignment{from_launcher({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK"}),
                              from_launcher({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE"}),
                              arguments.at(0), arguments.at(1), arguments.at(2)};
  const auto library = join(assignment);
  const std::string pipes = assignment.directory + "/" + std::to_string(assignment.rank);
  std::ifstream orders(pipes + ".orders");
  std::ofstream answers(pipes + ".times");
  answers << library->version() << '\n' << std::flush;

  std::optional<CheckedCall> trial;
  std::pair<std::string, std::size_t> wanted;
  std::pair<std::string, std::size_t> before;
  auto& [name, bytes] = wanted;
  std::string method;
  for (int calls = 0; orders >> name >> bytes >> method >> calls;) {
    if (std::exchange(before, wanted) != wanted) {
      trial.emplace(*library, assignment, call_named(name), bytes / sizeof(float));
    }
    const cli::Samples samples = sample(trial.value(), *library, method, calls);
    if (samples.wrong != 0) {
      throw std::runtime_error(library->version() + " gave " + std::to_string(samples.wrong) +
                               " wrong elements in " + name + " of " + std::to_string(bytes) +
                               " bytes");
    }
    for (const double time : samples.microseconds) answers << time << ' ';
    answers << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace huddle::bench

int main(int argc, char** argv) {
  try {
    huddle::bench::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
