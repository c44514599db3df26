// What every function of the C API does at its boundary: it checks pointers, and turns exceptions
// into a status and the thread's last error.
#pragma once

#include <new>

#include "base/no_cancellation.h"
#include "base/text.h"
#include "shm/memory/control_segment.h"

namespace huddle::client {

/// The calling thread's last error. Its type has no destructor, because a program's exit handlers
/// may call Huddle after thread-local objects have been destroyed.
inline thread_local shm::Completion last_error{HUDDLE_OK, kNobody, {}};

/// Runs `body`, and returns the status of whatever it throws.
template <class Body>
huddle_status guarded(const Body& body) noexcept {
  const NoCancellation no_cancellation;
  huddle_status status = HUDDLE_OK;
  try {
    body();
  } catch (const StatusError& error) {
    last_error.set(status = error.status, error.message, error.culprit);
  } catch (const std::bad_alloc&) {
    last_error.set(status = HUDDLE_ERROR_QUOTA, "out of memory", kNobody);
  } catch (const std::exception& error) {
    last_error.set(status = HUDDLE_ERROR_SYSTEM, error.what(), kNobody);
  }
  return status;
}

/// Dereferences a parameter, or throws if it is null.
template <class T>
T& required(T* pointer, const char* function, const char* parameter) {
  if (pointer == nullptr) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(function, " was passed NULL as its ", parameter));
  }
  return *pointer;
}

}  // namespace huddle::client
