// What every function of the C API does at its edge: no exception crosses it.
#pragma once

#include <new>

#include "shm/error.h"
#include "shm/text.h"

namespace huddle::client {

inline thread_local shm::Error last_error{HUDDLE_OK, ""};

template <class Body>
huddle_status guarded(const Body& body) noexcept {
  try {
    try {
      body();
      return HUDDLE_OK;
    } catch (const shm::Error& error) {
      last_error = error;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      last_error = shm::Error(HUDDLE_ERROR_SYSTEM, error.what());
    }
  } catch (const std::bad_alloc&) {
    // Short enough to need no allocation.
    last_error = shm::Error(HUDDLE_ERROR_QUOTA, "out of memory");
  }
  return last_error.status;
}

template <class T>
T& required(T* pointer, const char* function, const char* parameter) {
  if (pointer == nullptr) {
    throw shm::Error(HUDDLE_ERROR_ARGUMENT,
                     shm::concat(function, " was passed NULL as its ", parameter));
  }
  return *pointer;
}

}  // namespace huddle::client
