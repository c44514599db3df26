#pragma once

#include <sys/socket.h>

#include "base/descriptor.h"
#include "libclient/process/forks.h"

namespace huddle::client {

/// A descriptor that a forked child closes, so that the child holds no port and no connection.
class UnsharedDescriptor final : ForkWatcher {
 public:
  /// `open` makes a system call that returns a descriptor, or -1. Forks are held off while it runs.
  template <class Open>
  explicit UnsharedDescriptor(const Open& open) {
    const std::lock_guard lock(fork_mutex());
    descriptor_ = open_descriptor(open);
    if (!descriptor_) error_ = errno;
    watch_forks();
  }
  ~UnsharedDescriptor() {
    const std::lock_guard lock(fork_mutex());
    stop_watching_forks();
    descriptor_.reset();
  }

  int get() const { return descriptor_.get(); }
  /// The errno with which opening failed, or 0.
  int error() const { return error_; }

  void set_option(int level, int name, int value) const {
    setsockopt(get(), level, name, &value, sizeof value);
  }

 private:
  void in_child() override { descriptor_.reset(); }

  Descriptor descriptor_;
  int error_ = 0;
};

}  // namespace huddle::client
