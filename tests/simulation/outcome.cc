#include "tests/simulation/outcome.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/codec.h"
#include "base/descriptor.h"
#include "base/spawn.h"

namespace huddle::simulation {
namespace {

/// Real time. A schedule takes a small part of a second, so this only ends a child that is stuck.
constexpr unsigned kChildTimeoutSeconds = 120;

[[noreturn]] void be_child(const std::function<Outcome()>& run, int pipe) noexcept {
  alarm(kChildTimeoutSeconds);
  // Only one thread runs at a time, and passing the turn to another CPU is several times slower.
  cpu_set_t cpus{};
  CPU_SET(static_cast<std::size_t>(std::max(sched_getcpu(), 0)), &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
  const std::string bytes = encode(run());
  _exit(write(pipe, bytes.data(), bytes.size()) == std::ssize(bytes) ? 0 : 1);
}

}  // namespace

Outcome run_in_child(const std::function<Outcome()>& run) {
  auto [from_child, to_parent] = open_pipe();
  if (!from_child || !to_parent) throw system_error("cannot make a pipe");
  const pid_t child = fork();
  if (child == 0) be_child(run, to_parent.get());
  to_parent.reset();
  if (child < 0) throw system_error("cannot fork");

  std::string bytes;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(from_child.get(), buffer.data(), buffer.size())) > 0;) {
    bytes.append(buffer.data(), static_cast<std::size_t>(size));
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) return decode<Outcome>(bytes);
  return {.violation = WIFSIGNALED(status) ? concat("the run ended with signal ", WTERMSIG(status))
                                           : concat("the run exited with ", WEXITSTATUS(status))};
}

}  // namespace huddle::simulation
