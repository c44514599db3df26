#pragma once

#include <pthread.h>

namespace huddle {

/// Puts off the cancellation of this thread. That unwinds the stack like an exception that must not
/// be stopped, which the library's C functions cannot allow.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, &before_); }

 private:
  int before_ = 0;
};

}  // namespace huddle
