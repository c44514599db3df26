// One round of one library: times an in-place float32 sum at each size, given in bytes.
// Prints "# VERSION", then "BYTES MICROSECONDS" for each size. Fails on a wrong result.
#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "bench/library.h"
#include "cli/bench/reduction.h"
#include "cli/bench/timing.h"

namespace huddle::bench {
namespace {

class Sum : public cli::Trial {
 public:
  Sum(Library& library, std::size_t count)
      : library_(library),
        reduction_{HUDDLE_FLOAT32, HUDDLE_SUM, library.size()},
        input_(reduction_.input(library.rank())),
        result_(reduction_.result()),
        values_(library.allocate(count)) {}

  void prepare(std::uint64_t iteration) override {
    input_.write(std::as_writable_bytes(values_), iteration);
  }
  void call() override { library_.allreduce(values_); }
  std::uint64_t check(std::uint64_t iteration) override {
    return result_.count_wrong(std::as_bytes(values_), iteration);
  }

 private:
  Library& library_;
  cli::Reduction reduction_;
  cli::Pattern input_;
  cli::Pattern result_;
  std::span<float> values_;
};

void time_size(Library& library, std::size_t bytes) {
  // About a gigabyte at each size.
  const int iterations = static_cast<int>(std::clamp<std::size_t>((1 << 30) / bytes, 9, 2000));
  Sum sum(library, bytes / sizeof(float));
  const cli::Timing timing = cli::measure(sum, library, 2 + iterations / 10, iterations);
  if (timing.wrong != 0) {
    throw std::runtime_error(library.version() + " gave " + std::to_string(timing.wrong) +
                             " wrong elements at " + std::to_string(bytes) + " bytes");
  }
  if (library.rank() == 0) std::printf("%zu %.3f\n", bytes, timing.microseconds);
}

}  // namespace
}  // namespace huddle::bench

int main(int argc, char** argv) {
  try {
    const auto library = huddle::bench::join();
    if (library->rank() == 0) std::printf("# %s\n", library->version().c_str());
    for (int index = 1; index < argc; ++index) {
      huddle::bench::time_size(*library, std::max(std::stoul(argv[index]), sizeof(float)));
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
