#include "libclient/call/group_errors.h"

#include <algorithm>

namespace huddle::client {

void GroupErrors::read_published() {
  // The daemon's error replaces one that this rank gave itself.
  if (group_error_ && !has_given_up_) return;
  const shm::CompletionQueue& published = queues_.completions();
  const bool has_group_failed = published.group_failed.load(std::memory_order_acquire) != 0;
  if (!collectives_error_ || has_group_failed)
    collectives_error_ = published.collectives_error.get();
  if (!has_group_failed) return;
  group_error_ = published.group_error.get();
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
  queues_.wake_own_threads();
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
