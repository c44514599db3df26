#pragma once

#include <sys/types.h>

#include <list>
#include <utility>

#include "daemon/ranks/member.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// The ranks that wait for the roster of a group which this node does not have yet. One of them
/// fetches it from the store, and another takes its place if it goes. See shm::FindRoster.
class RosterRequests {
 public:
  /// The user and the round.
  using Key = std::pair<uid_t, Token>;

  /// One rank's request, for as long as this exists.
  class Request {
   public:
    Request(RosterRequests& all, EventLoop& loop, Member& member, Key key, Duration patience)
        : all_(all), member_(member), key_(std::move(key)), turn_(loop, [this] { fetch(); }) {
      turn_.set(all_.first_for(key_) == nullptr ? Time() : Clock::now() + patience);
      place_ = all_.requests_.insert(all_.requests_.end(), this);
    }
    Request(const Request&) = delete;
    ~Request() {
      all_.requests_.erase(place_);
      Request* next = all_.first_for(key_);
      if (next != nullptr && next->is_waiting()) next->turn_.set(Time());
    }

   private:
    friend class RosterRequests;

    bool is_waiting() const { return turn_.when() != kNever; }
    void fetch() { member_.reply(shm::FoundRoster{}, {}); }

    RosterRequests& all_;
    Member& member_;
    const Key key_;
    Timer turn_;
    std::list<Request*>::iterator place_;
  };

  /// Calls `answer` with each rank that is still waiting for that roster.
  void answer_all(const Key& key, const auto& answer) {
    for (Request* request : requests_) {
      if (request->key_ != key || !request->is_waiting()) continue;
      answer(request->member_);
      request->turn_.set(kNever);
    }
  }

 private:
  Request* first_for(const Key& key) const {
    for (Request* request : requests_) {
      if (request->key_ == key) return request;
    }
    return nullptr;
  }

  /// The oldest comes first.
  std::list<Request*> requests_;
};

}  // namespace huddle::daemon
