#include "tests/simulation/virtual_time.h"

#include <sys/types.h>

#include <algorithm>
#include <optional>

namespace huddle::simulation {
namespace {

/// Empty between simulations, so that googletest sees the real time.
std::optional<Time> now;
thread_local void (*clock_hook)() = nullptr;

}  // namespace

Random& random() {
  static Random generator;
  return generator;
}

void start_simulation(std::uint64_t seed) {
  now = Time(std::chrono::hours(1));
  random().seed(seed);
}

void advance_clock(Duration time) { now = simulated_now() + time; }

void return_to_real_time() { now.reset(); }

void set_clock_hook(void (*hook)()) { clock_hook = hook; }

Time simulated_now() { return now.value_or(Time()); }

// The mangled names are those of std::chrono::steady_clock::now.
Time wrapped_now() asm("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
Time real_now() asm("__real__ZNSt6chrono3_V212steady_clock3nowEv");
Time wrapped_now() {
  if (clock_hook != nullptr) clock_hook();
  return now ? *now : real_now();
}

using WallTime = std::chrono::system_clock::time_point;
WallTime wrapped_wall_time() asm("__wrap__ZNSt6chrono3_V212system_clock3nowEv");
WallTime real_wall_time() asm("__real__ZNSt6chrono3_V212system_clock3nowEv");
WallTime wrapped_wall_time() { return now ? WallTime(now->time_since_epoch()) : real_wall_time(); }

extern "C" ssize_t __wrap_getrandom(void* bytes, std::size_t size, unsigned /*flags*/) {
  std::generate_n(static_cast<char*>(bytes), size, [] { return static_cast<char>(random()()); });
  return static_cast<ssize_t>(size);
}

}  // namespace huddle::simulation
