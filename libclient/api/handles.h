// The C API's handles, and how a function starts an operation through them.
#pragma once

#include <huddle/huddle.h>

#include <memory>

#include "libclient/api/boundary.h"
#include "libclient/group/group.h"

struct huddle_group {
  std::shared_ptr<huddle::client::Group> group;
  unsigned fork_depth = huddle::client::fork_depth();
};

struct huddle_request {
  std::shared_ptr<huddle::client::Operation> operation;
  /// Expires when the group is left, by which time the operation has ended.
  std::weak_ptr<huddle::client::Group> group;
  /// Set if the operation is a collective that may go to its group's cache after a success.
  std::optional<huddle::client::CallCache::Key> cache_key;
  std::atomic<bool> has_reported_error = false;
  unsigned fork_depth = huddle::client::fork_depth();
};

namespace huddle::client {

/// Dereferences a handle. Throws if it is null, or was inherited through a fork.
template <class Handle>
Handle& usable(Handle* pointer, const char* function, const char* parameter) {
  Handle& handle = required(pointer, function, parameter);
  if (handle.fork_depth != fork_depth()) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(function, " was passed a ", parameter,
                             " that belongs to the process that this one was forked from"));
  }
  return handle;
}

/// Returns a new reference, so that the group outlives the function even if another thread leaves
/// it meanwhile.
inline std::shared_ptr<Group> group_of(huddle_group* handle, const char* function) {
  return usable(handle, function, "group").group;
}

/// Submits the operation that `make(group)` returns. It waits for the result if `request` is null,
/// and otherwise stores a handle there.
template <class Make>
huddle_status start(const char* function, huddle_group* handle, huddle_request** request,
                    const Make& make) {
  return guarded([&] {
    if (request != nullptr) *request = nullptr;
    const auto group = group_of(handle, function);
    const auto operation = make(*group);
    std::unique_ptr<huddle_request> new_request(
        request != nullptr ? new huddle_request{operation, group} : nullptr);
    group->submit(operation, /*block=*/request == nullptr);
    if (request != nullptr) {
      *request = new_request.release();
    } else if (operation->error) {
      throw StatusError(*operation->error);
    }
  });
}

}  // namespace huddle::client
