#pragma once

#include <unistd.h>

#include <array>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace huddle {

/// Owns a file descriptor, which is never 0, 1 or 2: a program whose standard streams are closed
/// may still print, and would then write into a tensor or a socket.
class Descriptor {
 public:
  Descriptor() = default;
  /// The result is empty, with errno set, if `fd` is negative or cannot be moved off a standard
  /// stream's number.
  explicit Descriptor(int fd) { reset(fd); }
  /// Takes the result of a system call, and throws if that failed.
  Descriptor(int fd, std::string_view action) : Descriptor(fd) {
    if (fd_ < 0) throw system_error(action);
  }
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Descriptor() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

/// While this guard lasts, it fills the numbers of closed standard streams with placeholders that
/// can be neither read nor written. Without it, another thread could print to a new descriptor in
/// the moment before Descriptor moves it.
class StandardStreamGuard {
 public:
  StandardStreamGuard();
  StandardStreamGuard(const StandardStreamGuard&) = delete;
  ~StandardStreamGuard();

 private:
  std::array<bool, 3> is_held_{};
};

/// Runs a system call that gives a descriptor or -1, under a StandardStreamGuard.
Descriptor open_descriptor(const auto& open) {
  const StandardStreamGuard guard;
  return Descriptor(open());
}

}  // namespace huddle
