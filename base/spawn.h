// Starting another program as a child process.
#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace huddle {

struct Command {
  /// The child's argv, starting with the program's name.
  std::vector<std::string> arguments;
  /// The file to run, if it is not `arguments[0]`. A name without a slash is looked up on PATH.
  std::string program;
  /// How the child's environment differs from this process's. No value unsets the variable.
  std::map<std::string, std::optional<std::string>> environment;
  /// Maps a descriptor's number in the child to the descriptor of this process that it copies.
  std::map<int, int> descriptors;
};

struct SpawnResult {
  pid_t pid = 0;
  /// The errno, if the program could not be started. There is then no child to reap.
  int error = 0;
};

/// Starts the program without calling fork(), so it is safe with threads and runs no fork handlers.
SpawnResult spawn(const Command& command);

/// Starts a child that is killed if this process dies, and that has no signal blocked. It joins
/// `process_group` unless that is 0. This has to fork, so the caller must have only one thread.
SpawnResult spawn_dependent(const Command& command, pid_t process_group = 0);

/// Returns the read end and the write end of a new pipe, or empty descriptors with errno set.
std::array<Descriptor, 2> open_pipe();

}  // namespace huddle
