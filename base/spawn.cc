#include "base/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/text.h"

namespace huddle {
namespace {

/// A command in the form that exec takes. It points into the command and into `environ`.
class ExecArguments {
 public:
  explicit ExecArguments(const Command& command) : program(command.program.c_str()) {
    if (command.program.empty() && !command.arguments.empty())
      program = command.arguments.front().c_str();
    for (const std::string& word : command.arguments)
      argv.push_back(const_cast<char*>(word.c_str()));
    argv.push_back(nullptr);

    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      const std::string_view text = *entry;
      const std::string name(text.substr(0, text.find('=')));
      if (!command.environment.contains(name)) envp.push_back(*entry);
    }
    for (const auto& [name, value] : command.environment) {
      if (value) added_.push_back(concat(name, "=", *value));
    }
    for (std::string& entry : added_) envp.push_back(entry.data());
    envp.push_back(nullptr);
  }
  ExecArguments(const ExecArguments&) = delete;

  const char* program;
  std::vector<char*> argv;
  std::vector<char*> envp;

 private:
  std::vector<std::string> added_;
};

/// Runs in the forked child. Returns only on failure, with errno set.
void exec_dependent(const Command& command, pid_t parent, pid_t process_group) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent may have died before that took effect.
  if (getppid() != parent) return;
  if (process_group != 0) setpgid(0, process_group);
  for (const auto& [number, fd] : command.descriptors) {
    if (dup2(fd, number) < 0 || fcntl(number, F_SETFD, 0) < 0) return;
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  const ExecArguments exec(command);
  execvpe(exec.program, exec.argv.data(), exec.envp.data());
}

}  // namespace

SpawnResult spawn(const Command& command) {
  const ExecArguments exec(command);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  std::vector<Descriptor> copies;
  for (const auto& [number, fd] : command.descriptors) {
    // Before glibc 2.29, a descriptor that already has its number would be closed by the exec.
    const int above_all = command.descriptors.rbegin()->first + 1;
    const int from =
        fd != number ? fd : copies.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, above_all)).get();
    posix_spawn_file_actions_adddup2(&actions, from, number);
  }
  SpawnResult result;
  result.error = posix_spawnp(&result.pid, exec.program, &actions, nullptr, exec.argv.data(),
                              exec.envp.data());
  posix_spawn_file_actions_destroy(&actions);
  return result;
}

SpawnResult spawn_dependent(const Command& command, pid_t process_group) {
  // A successful exec closes the pipe. After a failed one, the child writes its errno to it.
  auto [parent_end, child_end] = open_pipe();
  if (!parent_end || !child_end) return {.error = errno};
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return {.error = errno};
  if (child == 0) {
    exec_dependent(command, parent, process_group);
    const int code = errno;
    [[maybe_unused]] const ssize_t sent = write(child_end.get(), &code, sizeof code);
    _exit(127);
  }
  child_end.reset();
  int code = 0;
  if (read(parent_end.get(), &code, sizeof code) <= 0) return {.pid = child};
  waitpid(child, nullptr, 0);
  return {.error = code};
}

std::array<Descriptor, 2> open_pipe() {
  const StandardStreamGuard guard;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

}  // namespace huddle
