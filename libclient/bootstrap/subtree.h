#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "libclient/bootstrap/bootstrap.h"

namespace huddle::client::bootstrap {

/// A rank's dealings with those below it in the tree. It invites its children, reads their
/// greetings and their bundles, and answers them. See rendezvous.h.
class Subtree {
 public:
  struct Events {
    /// Called before each child's key is read.
    std::function<void()> before_read = [] {};
    /// Called with each greeting that is read, from a child or in a bundle. It may be stale.
    std::function<void(int rank, const Greeting& greeting)> on_greeting = [](int, const auto&) {};
  };

  Subtree(Bootstrap& owner, Events events);

  bool empty() const { return children_.empty(); }
  /// `network` is that of this rank's daemon, or empty if it has none.
  void set_invitation(const Invitation& invitation, std::string network);
  /// While this is set, a rank counts as present only if it listens for other machines.
  bool spans_machines = false;

  /// Reads the greetings of the children below which some rank is absent, or with `recheck` of all.
  /// Returns whether anything has changed.
  bool poll(bool recheck);
  /// When to poll next at the latest. A rank that waits for few children may do so often.
  Time next_poll() const;
  bool is_complete() const;
  /// The ranks that are absent, except for those below them.
  std::vector<int> absent() const;
  Bundle bundle() const;
  /// Why a child that was present can no longer take its place, if there is one.
  std::optional<StatusError> find_dropout();
  void answer_all(const Answer& answer);

 private:
  struct Child {
    int rank = 0;
    /// How many ranks are below it.
    std::size_t below = 0;
    /// The last greeting that was read.
    std::optional<Greeting> greeting;
    /// The nonce of the last greeting that was answered with an invitation.
    std::optional<Token> invited;
    bool is_present = false;
    /// Its last bundle, which attempt had posted how many by then, and who is present in it.
    Bundle bundle;
    std::pair<Token, std::uint32_t> bundle_version;
    std::vector<int> present_below;
    /// Its pulse, and when that or the nonce last changed. One that has stopped serving the ranks
    /// below it counts as absent, so that they are not blamed.
    std::uint32_t pulse = 0;
    Time last_moved;
    bool has_stalled = false;

    bool is_complete() const { return is_present && present_below.size() == below; }
  };

  std::size_t count_below(int rank) const;
  bool is_below(int rank, int ancestor) const;
  bool shows_presence(int rank, const Greeting& greeting) const;
  bool poll(Child& child, bool recheck);
  void read_bundle(Child& child);
  void invite(Child& child, const std::optional<GreetingDetails>& details);

  Bootstrap& owner_;
  const JoinParams& me_;
  const Events events_;
  std::vector<Child> children_;
  Invitation invitation_;
  std::string network_;
};

}  // namespace huddle::client::bootstrap
