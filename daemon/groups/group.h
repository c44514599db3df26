#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "daemon/groups/inquiry.h"
#include "daemon/groups/session.h"

namespace huddle::daemon {

/// The life of one group on this node: its ranks attach, it runs, and it ends with a cause that all
/// of its nodes come to share.
class Group final : private Correspondent {
 public:
  class Owner {
   public:
    /// Poll the group until it has had nothing to do for a while.
    virtual void wake(Group& group) = 0;
    /// Destroy the group, once it is off the stack.
    virtual void retire(Group& group) = 0;

   protected:
    ~Owner() = default;
  };

  /// Throws if the roster is not valid, or its nodes cannot work together.
  Group(const Services& services, Owner& owner, const shm::Attach& first, uid_t user);
  Group(const Group&) = delete;
  ~Group();

  const shm::Token& secret() const { return roster_.secret; }

  /// Throws if the rank may not take the place.
  void attach(Member& member, Rank rank, uid_t user);
  void depart(const Member& member, bool left);
  /// Ends the group, because the daemon is stopping.
  void stop();

  /// Does what can be done now, and reports whether there was anything.
  bool poll(Time now);
  /// Asks the ranks to ring from now on. False if there is more to do after all.
  bool try_to_sleep(Time now);
  void on_wake();

 private:
  enum class Stage { kJoining, kRunning, kEnded };

  std::byte* landing(Node from, const FrameHeader& header) override;
  void landed(Node from, const FrameHeader& header) override;
  void hear(Node from, const GroupMessage& message) override;
  bool depends_on(Node node) const override;
  void node_lost(Node node, const std::string& reason, bool frames_lost) override;

  void on(Node from, const Ready&);
  void on(Node from, const Start&);
  void on(Node from, const Ended& ended);
  void on(Node from, const Query& query);
  void on(Node from, const Report& report);

  void start();
  void on_join_overdue();
  void on_call_overdue();
  void conclude_inquiry();

  std::uint64_t completed() const { return session_ ? session_->completed() : 0; }
  void fail(shm::Error cause, bool by_leaving = false);
  void doom(const Ended& fate);
  void end();
  void tell_all(const GroupMessage& message);
  void retire_if_unused();

  const Services& services_;
  Owner& owner_;
  const shm::Roster roster_;
  const Node self_;
  const uid_t user_;
  const std::int64_t join_timeout_ms_;
  std::vector<Occupant> occupants_;

  Stage stage_ = Stage::kJoining;
  /// By node. Only node 0 learns who is ready.
  std::vector<bool> ready_;
  std::vector<bool> ended_;
  /// Why the calls from `completed` on fail. The group ends when it has finished those before.
  std::optional<Ended> fate_;

  std::unique_ptr<Enrolment> enrolment_;
  std::optional<Exchange> exchange_;
  /// From when all of this node's ranks have attached.
  std::optional<Session> session_;
  std::optional<Inquiry> inquiry_;
  Timer join_overdue_;
  bool join_extended_ = false;
  Timer call_overdue_;
  Timer inquiry_overdue_;
};

}  // namespace huddle::daemon
