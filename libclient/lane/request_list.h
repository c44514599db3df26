#pragma once

#include "libclient/call/p2p_request.h"

namespace huddle::client {

/// A queue of requests that is linked through the requests themselves, and so never allocates. A
/// request is in at most one such queue.
class RequestList {
 public:
  bool empty() const { return first_ == nullptr; }
  P2pRequest& front() const { return *first_; }

  void push_back(P2pRequest& request) {
    request.lane.next = nullptr;
    (empty() ? first_ : last_->lane.next) = &request;
    last_ = &request;
  }
  P2pRequest& pop_front() { return *std::exchange(first_, first_->lane.next); }

  /// Does nothing if the request is not in this queue.
  void remove(const P2pRequest& request) {
    P2pRequest* before = nullptr;
    for (P2pRequest* it = first_; it != nullptr; before = std::exchange(it, it->lane.next)) {
      if (it != &request) continue;
      (before == nullptr ? first_ : before->lane.next) = it->lane.next;
      if (last_ == it) last_ = before;
      return;
    }
  }

 private:
  P2pRequest* first_ = nullptr;
  P2pRequest* last_ = nullptr;
};

}  // namespace huddle::client
