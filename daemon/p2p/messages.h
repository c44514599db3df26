// What nodes say to each other about sends and receives. Letters go over the link, in order.
//
// A send is offered to the receiver's node, which matches it. That node then pulls the pieces as it
// has room for them, so a send that nobody receives holds only its offer.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "daemon/sharing/account.h"
#include "shm/messages/roster.h"

namespace huddle::daemon {

/// Names a send throughout its group.
struct SendId {
  shm::Rank sender{};
  std::uint64_t number = 0;

  bool operator<(const SendId& other) const {
    return std::pair(sender, number) < std::pair(other.sender, other.number);
  }
  void fields(auto& codec) { codec(sender, number); }
};

struct Rts {
  SendId send;
  shm::Rank receiver{};
  std::int64_t tag = 0;
  huddle_dtype dtype{};
  std::uint64_t count = 0;
  /// A small send brings its data along, which saves a round trip.
  std::optional<std::string> payload;
  /// For one that has come from another node, while it is kept.
  Charge charge;

  void fields(auto& codec) { codec(send, receiver, tag, dtype, count, payload); }
};

/// Send the pieces below `pieces`.
struct Cts {
  SendId send;
  std::uint32_t fragments = 0;

  void fields(auto& codec) { codec(send, fragments); }
};

/// The sender had not quit when the last piece had left its buffer, so the pieces may be used.
struct Fin {
  SendId send;

  void fields(auto& codec) { codec(send); }
};

struct Ack {
  SendId send;

  void fields(auto& codec) { codec(send); }
};

/// A rank has left. As a letter, this cannot overtake the rank's receipts.
struct RankLeft {
  shm::Rank rank{};

  void fields(auto& codec) { codec(rank); }
};

using P2pMessage = std::variant<Rts, Cts, Fin, Ack, RankLeft>;

}  // namespace huddle::daemon
