// The timing loops, for `huddle bench` and for the comparisons in bench/.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

namespace huddle::cli {

/// One rank's part in a call that is timed repeatedly.
class Trial {
 public:
  virtual ~Trial() = default;
  /// Writes the input. Not timed.
  virtual void prepare(std::uint64_t iteration) = 0;
  virtual void call() = 0;
  /// How many elements of the result are wrong. Not timed.
  virtual std::uint64_t check(std::uint64_t iteration) = 0;
};

struct Timing {
  /// The median, over the timed calls, of the time that the slowest rank took.
  double microseconds = 0;
  /// Wrong elements, over all ranks and calls, warm-up included.
  std::uint64_t wrong = 0;
};

/// One rank's measurements.
struct Samples {
  std::vector<double> microseconds;
  std::uint64_t wrong = 0;
};

/// Times the calls on this rank. `ranks` must provide barrier().
template <class Ranks>
Samples sample(Trial& trial, Ranks& ranks, int warmup, int iterations) {
  using std::chrono::steady_clock;
  Samples samples;
  for (int iteration = 0; iteration < warmup + iterations; ++iteration) {
    trial.prepare(iteration);
    ranks.barrier();
    const auto start = steady_clock::now();
    trial.call();
    const std::chrono::duration<double, std::micro> took = steady_clock::now() - start;
    // A rank that is checking must not take a core or the memory bus from one still in the call.
    ranks.barrier();
    samples.wrong += trial.check(iteration);
    if (iteration >= warmup) samples.microseconds.push_back(took.count());
  }
  return samples;
}

/// Times calls that are made back to back on one input, and checks the last result. Each sample is
/// the mean of `calls_per_sample` calls, and includes one reading of the clock.
template <class Ranks>
Samples sample_back_to_back(Trial& trial, Ranks& ranks, int warmup, int iterations,
                            int calls_per_sample) {
  using std::chrono::steady_clock;
  Samples samples{.microseconds = std::vector<double>(iterations / calls_per_sample)};
  trial.prepare(0);
  for (int call = 0; call < warmup; ++call) trial.call();
  // A new input, so that a result left over from the warm-up fails the check.
  trial.prepare(1);
  ranks.barrier();
  auto start = steady_clock::now();
  for (double& mean : samples.microseconds) {
    for (int call = 0; call < calls_per_sample; ++call) trial.call();
    const auto end = steady_clock::now();
    mean = std::chrono::duration<double, std::micro>(end - start).count() / calls_per_sample;
    start = end;
  }
  ranks.barrier();
  samples.wrong = trial.check(1);
  return samples;
}

/// Times the calls and combines all ranks' results. `ranks` must also provide max() and sum(),
/// which reduce a vector of doubles in place.
template <class Ranks>
Timing measure(Trial& trial, Ranks& ranks, int warmup, int iterations) {
  auto [times, wrong] = sample(trial, ranks, warmup, iterations);
  ranks.max(times);
  std::sort(times.begin(), times.end());
  std::vector<double> all_wrong{static_cast<double>(wrong)};
  ranks.sum(all_wrong);
  return {
      .microseconds = (times[(times.size() - 1) / 2] + times[times.size() / 2]) / 2,
      // The library under test computed the sum, so a broken one must not hide this rank's errors.
      .wrong = std::max(wrong, static_cast<std::uint64_t>(all_wrong[0])),
  };
}

}  // namespace huddle::cli
