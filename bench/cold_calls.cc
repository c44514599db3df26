// One rank of a job that computes between its calls, for bench/time-growth.
//
//   cold_calls BYTES...
//
// For each size, rank 0 prints the CPU time that a rank spends in an allreduce, in microseconds. A
// size of 0 stands for a barrier. Before each call a rank writes more memory than its core's cache
// holds, so a few ranks find the caches as cold as hundreds do.
#include <cstdio>
#include <ctime>
#include <span>
#include <string>
#include <vector>

#include <huddle/huddle.hpp>

namespace {

double cpu_microseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

double time_calls(huddle::Group& group, std::size_t bytes, std::span<volatile char> memory) {
  constexpr int kWarmUp = 10;
  constexpr std::size_t kCacheLine = 64;
  const int calls = 20 + 2048 / group.size();
  std::vector<float> tensor(bytes / sizeof(float));
  std::vector<double> total(1);
  for (int call = -kWarmUp; call < calls; ++call) {
    for (std::size_t at = 0; at < memory.size(); at += kCacheLine) memory[at] = 1;
    const double before = cpu_microseconds();
    bytes == 0 ? group.barrier() : group.allreduce(tensor);
    if (call >= 0) total[0] += cpu_microseconds() - before;
  }
  group.allreduce(total);
  return total[0] / calls / group.size();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    huddle::Group group = huddle::Group::join();
    std::vector<char> memory(8 << 20);
    for (const char* size : std::span(argv + 1, argv + argc)) {
      const double time = time_calls(group, std::stoull(size), memory);
      if (group.rank() == 0) std::printf("%.1f\n", time);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
