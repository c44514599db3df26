// One rank of one library: times an in-place float32 sum, and fails on a wrong result.
//
//   time_LIBRARY DIRECTORY ADDRESS SETTING
//
// It first writes the library's version to the pipe DIRECTORY/RANK.times. Then, for each line
// "KIND BYTES WARMUP CALLS" that it reads from the pipe DIRECTORY/RANK.orders, it makes those calls
// and writes a line with their times in microseconds. It sleeps while it waits for a line.
#include <cstdio>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "bench/timers/library.h"
#include "cli/bench/timing.h"
#include "cli/patterns/reduction.h"

namespace huddle::bench {
namespace {

class Sum : public cli::Trial {
 public:
  Sum(Library& library, const Assignment& assignment, std::size_t count)
      : library_(library),
        reduction_{HUDDLE_FLOAT32, HUDDLE_SUM, assignment.size},
        input_(reduction_.input(assignment.rank)),
        result_(reduction_.result()),
        values_(library.allocate(count)) {}

  void prepare(std::uint64_t /*iteration*/) override {
    input_.write(std::as_writable_bytes(values_), ++calls_);
  }
  void call() override { library_.allreduce(values_); }
  std::uint64_t check(std::uint64_t /*iteration*/) override {
    return result_.count_wrong(std::as_bytes(values_), calls_);
  }

 private:
  Library& library_;
  cli::Reduction reduction_;
  cli::Pattern input_;
  cli::Pattern result_;
  std::span<float> values_;
  /// Counts the calls of all rounds, so that no call has the same input as the one before it.
  std::uint64_t calls_ = 0;
};

int from_launcher(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return std::stoi(value);
  }
  throw std::runtime_error("this is a rank, which bench/compare starts");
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

  std::optional<Sum> sum;
  std::string kind;
  int warmup = 0;
  int calls = 0;
  for (std::size_t bytes = 0, before = 0; orders >> kind >> bytes >> warmup >> calls;) {
    if (std::exchange(before, bytes) != bytes) {
      sum.emplace(*library, assignment, bytes / sizeof(float));
    }
    const cli::Samples samples = cli::sample(sum.value(), *library, warmup, calls);
    if (samples.wrong != 0) {
      throw std::runtime_error(library->version() + " gave " + std::to_string(samples.wrong) +
                               " wrong elements at " + std::to_string(bytes) + " bytes");
    }
    for (const double time : samples.microseconds) answers << time << ' ';
    answers << '\n' << std::flush;
  }
}

}  // namespace

std::span<float> Library::allocate(std::size_t count) {
  constexpr std::size_t kAlignment = 64;
  memory_ = {};
  memory_.resize(count + kAlignment / sizeof(float));
  void* start = memory_.data();
  std::size_t room = memory_.size() * sizeof(float);
  return {static_cast<float*>(std::align(kAlignment, count * sizeof(float), start, room)), count};
}

}  // namespace huddle::bench

int main(int argc, char** argv) {
  try {
    huddle::bench::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
