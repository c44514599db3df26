#include "libclient/call/group_errors.h"

#include <algorithm>

namespace huddle::client {

void GroupErrors::take_group_error() {
  group_error_ = queues_.completions().group_error.get();
  are_buffers_released_ = true;
  has_given_up_ = false;
}

void GroupErrors::give_up(const StatusError& reason, bool are_buffers_released) {
  // If the daemon has published an error, that one is better, and the next poll finds it.
  if (!group_error_ && queues_.completions().group_failed.load(std::memory_order_acquire) == 0) {
    if (!collectives_error_) collectives_error_ = reason;
    group_error_ = reason;
    are_buffers_released_ = are_buffers_released;
    has_given_up_ = true;
  }
  queues_.events().signal();
}

StatusError GroupErrors::mark_if_unconfirmed(StatusError error,
                                             std::initializer_list<const Buffer*> buffers) {
  // Work on a GPU may outlast even the daemon's death.
  const auto may_be_in_use = [this](const Buffer* buffer) {
    return (buffer->allocation && !are_buffers_released_) ||
           (buffer->is_exported() && has_given_up_);
  };
  if (std::none_of(buffers.begin(), buffers.end(), may_be_in_use)) return error;
  for (const Buffer* buffer : buffers) quarantine(buffer->allocation);
  has_unconfirmed_ = true;
  error.status = HUDDLE_ERROR_UNCONFIRMED;
  error.message += ". The daemon may still read or write the call's buffers";
  return error;
}

}  // namespace huddle::client
