#pragma once

#include <functional>
#include <map>
#include <vector>

#include "daemon/groups/membership.h"
#include "daemon/groups/pacer.h"

namespace huddle::daemon {

/// Spreads a group's departures and failures over its Overlay. A node announces its own to its
/// contacts, and this tells all the other nodes.
///
/// Each node keeps all that it has heard, and tells each neighbour what it has not told it yet. A
/// new neighbour is therefore told everything, which makes up for the nodes that have gone. What
/// fails a call goes out at once, and the rest in batches.
class Gossip {
 public:
  /// `on_quiet` is called when `is_relaying` may have turned false.
  Gossip(EventLoop& loop, const Membership& membership, std::function<void()> on_quiet);

  /// Returns whether the departure is news. Its rank must exist.
  bool add(const News::Departure& departure);
  void add(const Left& left);
  void add(const Ended& ended);
  /// Call this when the overlay has gained neighbours.
  void greet_new_neighbours() { send(/*to_all=*/false); }
  /// The node may have lost what it was told.
  void start_again_with(Node node);
  /// Sends the current batch now.
  void flush();

  /// Whether news has come lately, so that more may follow which other nodes need passed on.
  bool is_relaying() const { return quiet_.when() != kNever; }

 private:
  /// How much a neighbour has been told.
  struct Told {
    std::size_t departures = 0;
    std::size_t failures = 0;
  };

  void on_news(bool is_urgent);
  void send(bool to_all);

  const Membership& membership_;
  std::vector<News::Departure> departures_;
  /// By rank, a bit for each kind of departure that is in the list.
  std::vector<std::uint8_t> kinds_;
  std::optional<Left> left_;
  std::optional<Ended> ended_;
  /// How often those two have changed.
  std::size_t failures_ = 0;
  std::map<Node, Told> told_;
  Pacer pacer_;
  Timer batch_;
  Timer quiet_;
};

}  // namespace huddle::daemon
