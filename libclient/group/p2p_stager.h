#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "libclient/call/p2p_request.h"
#include "libclient/call/rank_context.h"

namespace huddle::client {

/// Copies the buffers of sends and receives that the daemon cannot use in place through shared
/// memory, one fragment at a time. The group's mutex guards it.
class P2pStager {
 public:
  /// What copying a fragment has led to.
  struct Outcome {
    /// The request has ended, with `error` if that is set.
    bool has_ended = false;
    std::optional<StatusError> error;
    /// What the daemon must be told.
    std::optional<shm::P2pSubmit> ready;
  };

  explicit P2pStager(RankContext& context) : context_(context) {}

  bool has_requests() const { return requests_ != 0; }

  /// Takes on a request that is about to be submitted, and returns the buffer that the daemon is to
  /// use.
  const Buffer& add(P2pRequest& request);
  /// The daemon has moved more of the request's data.
  void on_progress(P2pRequest& request);
  /// The requests that may have a fragment to copy take turns. This returns the next one's id.
  bool has_turns() const { return !copying_.empty(); }
  std::uint64_t take_turn();
  Outcome copy_fragment(P2pRequest& request, Lock& lock);
  /// Takes back the shared memory of a request that was added.
  void release(P2pRequest& request);

 private:
  void take_eager_buffer(P2pRequest& request);

  RankContext& context_;
  std::size_t requests_ = 0;
  std::deque<std::uint64_t> copying_;
  bool has_eager_buffers_ = false;
  std::vector<std::unique_ptr<Buffer>> free_eager_buffers_;
  std::vector<std::unique_ptr<Buffer>> free_windows_;
};

}  // namespace huddle::client
