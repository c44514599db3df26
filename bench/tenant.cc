// One rank of a job that sums a tensor over and over, for bench/share-link and bench/time-faults.
//
//   tenant BYTES SECONDS
//
// Rank 0 prints the number of calls, their throughput in MB/s, and their median and p99 times in
// ms. A rank whose call fails prints the wall-clock time in seconds, followed by the error.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include <huddle/huddle.hpp>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

int run(std::size_t bytes, Seconds length) {
  huddle::Group group = huddle::Group::join();
  huddle::Buffer<float> tensor(bytes / sizeof(float));
  group.barrier();
  std::fputs("running\n", stderr);

  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  // A rank whose time is up sets the first element, so that all ranks stop after the same call.
  do {
    std::fill(tensor.begin(), tensor.end(), static_cast<float>(times.size() % 1000));
    tensor[0] = Clock::now() - start > length ? 1 : 0;
    const Clock::time_point before = Clock::now();
    group.allreduce(tensor);
    const auto expected = static_cast<float>(times.size() % 1000 * group.size());
    times.push_back(Seconds(Clock::now() - before).count());
    if (std::any_of(tensor.begin() + 1, tensor.end(), [&](float it) { return it != expected; })) {
      std::fputs("a sum is wrong\n", stderr);
      return 1;
    }
  } while (tensor[0] == 0);

  const double rate =
      static_cast<double>(bytes * times.size()) / Seconds(Clock::now() - start).count();
  std::sort(times.begin(), times.end());
  if (group.rank() == 0) {
    std::printf("%zu %.1f %.2f %.2f\n", times.size(), rate / 1e6, times[times.size() / 2] * 1e3,
                times[times.size() * 99 / 100] * 1e3);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc == 3) return run(std::stoull(argv[1]), Seconds(std::stod(argv[2])));
    std::fputs("usage: tenant BYTES SECONDS\n", stderr);
  } catch (const std::exception& error) {
    const Seconds now = std::chrono::system_clock::now().time_since_epoch();
    std::printf("%.3f %s\n", now.count(), error.what());
  }
  return 1;
}
