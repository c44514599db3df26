// Keeps the collectives of DDP's communication hooks in one order on every rank.
//
// A hook such as PowerSGD issues collectives from its futures' callbacks, while the backward pass
// goes on and calls the hook for the next bucket. Which comes first would differ between ranks. So
// each call of a hook is a turn, and a group submits a turn's collectives only once the earlier
// turns are over. No thread waits for that: the submissions are deferred.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace huddle::pytorch {

class HookOrder;

/// One call of a hook. The running hook owns it, and so does each future that it or its callbacks
/// take, until that future's callbacks have run. It ends with its last owner, or when the future
/// that the hook has returned is complete.
class HookTurn {
 public:
  HookTurn() = default;
  HookTurn(const HookTurn&) = delete;
  ~HookTurn() { end(); }

  /// It is called without the GIL, any number of times.
  void end();

  /// The turn whose hook or callback this thread is running, if there is one.
  static const std::shared_ptr<HookTurn>& current();

  /// Makes `turn` the current one for a while.
  class Scope {
   public:
    explicit Scope(std::shared_ptr<HookTurn> turn);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    std::shared_ptr<HookTurn> outer_;
  };

 private:
  friend class HookOrder;

  /// The thread that has called the hook.
  const std::thread::id thread_ = std::this_thread::get_id();
  std::mutex mutex_;
  bool has_ended_ = false;
  /// The groups on which the turn has issued collectives.
  std::vector<std::shared_ptr<HookOrder>> groups_;
};

/// One group's turns, oldest first. Methods are called without the GIL.
class HookOrder : public std::enable_shared_from_this<HookOrder> {
 public:
  using Submission = std::function<void()>;

  /// Whether this thread's next collective may have to be deferred. This takes no lock.
  bool applies() const { return has_turns_ || HookTurn::current(); }
  /// Runs `submit` now or at its turn. It runs under a lock, so it must complete no future.
  ///
  /// A collective from outside the hooks comes after the turns that its thread has started, as
  /// DDP's own and SyncBatchNorm's must. Any other thread's is not deferred, since a hook may be
  /// waiting for it.
  void submit_in_turn(Submission submit);

 private:
  friend class HookTurn;

  struct Place {
    /// Null once the turn is over, and for a collective from outside the hooks.
    const HookTurn* turn;
    std::thread::id thread;
    std::vector<Submission> deferred;
  };

  /// Where this thread's next collective belongs, or null if it need not wait. Needs the mutex.
  Place* find_place();
  void end(const HookTurn* turn);

  std::mutex mutex_;
  /// The first place is a turn that is not over, and has nothing deferred.
  std::deque<Place> places_;
  std::atomic<bool> has_turns_ = false;
};

}  // namespace huddle::pytorch
