#pragma once

#include <initializer_list>
#include <optional>

#include "libclient/call/rank_queues.h"
#include "libclient/memory/buffer.h"

namespace huddle::client {

/// What one rank knows of its group's failure, either from the daemon or because the rank has given
/// up on the daemon. The group's mutex guards it.
class GroupErrors {
 public:
  explicit GroupErrors(RankQueues& queues) : queues_(queues) {}

  /// Reads any errors that the daemon has published. Read the calls' results after this, because
  /// they stop changing only once an error is published.
  void poll() {
    if (has_published()) read_published();
  }
  /// Whether there is no error of either kind, read or not.
  bool are_none() const { return !has_published() && !collectives_error_; }

  /// Why collectives fail, if they do. When a rank leaves, this alone is set.
  const std::optional<StatusError>& collectives_error() const { return collectives_error_; }
  /// Why sends and receives fail too, if they do.
  const std::optional<StatusError>& group_error() const { return group_error_; }
  /// False if the group has failed while the daemon may still be using this rank's buffers.
  bool are_buffers_released() const { return are_buffers_released_; }

  /// Fails the group on this rank, without waiting for the daemon to confirm it.
  void give_up(const StatusError& reason, bool are_buffers_released);
  /// Returns `error`. But if the daemon may still use any of the buffers, it quarantines them and
  /// turns the error into HUDDLE_ERROR_UNCONFIRMED.
  StatusError mark_if_unconfirmed(StatusError error, std::initializer_list<const Buffer*> buffers);
  /// Whether that has happened to any operation.
  bool has_unconfirmed() const { return has_unconfirmed_; }

 private:
  bool has_published() const {
    return queues_.completions().collectives_failed.load(std::memory_order_acquire) != 0;
  }
  void read_published();

  RankQueues& queues_;
  std::optional<StatusError> collectives_error_;
  std::optional<StatusError> group_error_;
  bool are_buffers_released_ = true;
  /// `group_error_` comes from `give_up`, and the daemon has published none since.
  bool has_given_up_ = false;
  bool has_unconfirmed_ = false;
};

}  // namespace huddle::client
