#include "tests/harness/process.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>

#include "tests/harness/temp_dir.h"

namespace huddle::harness {

Process::Process(const std::vector<std::string>& command, const Environment& environment)
    : output_(memfd_create("output", MFD_CLOEXEC), "cannot keep a program's output") {
  if (!start(environment)) return;
  dup2(output_.get(), STDOUT_FILENO);
  dup2(output_.get(), STDERR_FILENO);
  std::vector<char*> arguments(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) {
    arguments[i] = const_cast<char*>(command[i].c_str());
  }
  execvp(command.front().c_str(), arguments.data());
  std::perror(arguments[0]);
  _exit(127);
}

Process::Process(const std::function<void()>& body, const Environment& environment) {
  if (!start(environment)) return;
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "uncaught: " << error.what();
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

bool Process::start(const Environment& environment) {
  std::fflush(nullptr);
  pid_ = fork();
  if (pid_ < 0) throw system_error("cannot fork");
  if (pid_ > 0) return false;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const auto& [name, value] : environment) {
    if (value.empty()) {
      unsetenv(name.c_str());
    } else {
      setenv(name.c_str(), value.c_str(), 1);
    }
  }
  return true;
}

Process::~Process() {
  signal(SIGKILL);
  wait();
}

void Process::signal(int number) const {
  if (!exit_code_) kill(pid_, number);
}

void Process::freeze() const {
  signal(SIGSTOP);
  siginfo_t ignored{};
  waitid(P_PID, static_cast<id_t>(pid_), &ignored, WSTOPPED | WEXITED | WNOWAIT);
}

bool Process::running() {
  int status = 0;
  if (!exit_code_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return !exit_code_;
}

int Process::wait(Duration timeout) {
  return eventually([this] { return !running(); }, timeout) ? *exit_code_ : -1;
}

std::string Process::output() const { return read_file(concat("/proc/self/fd/", output_.get())); }

long process_status(pid_t pid, const std::string& field, const std::string& file) {
  const std::string status = read_file(concat("/proc/", pid, "/", file));
  return std::stol(status.substr(status.find("\n" + field + ":") + field.size() + 2));
}

std::size_t open_descriptors(pid_t pid) {
  return list_directory(concat("/proc/", pid, "/fd")).size();
}

Duration cpu_time(pid_t pid) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) {
    throw system_error("cannot read a process's CPU time");
  }
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace huddle::harness
