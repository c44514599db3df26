// The protocol between nodes for point-to-point calls. It is MPI's rendezvous protocol, with an
// eager path for small sends. The messages travel over the data link, so they arrive in order.
//
//   sender's node                    receiver's node
//        | ------------ Rts ------------> |   matched with a receive, or queued as unexpected
//        | <----------- Cts ------------- |   repeated as the receiver has room for more
//        | --------- fragments ---------> |   straight into the receive's buffer or window
//        | <----------- Ack ------------- |   the send completes
//
// An eager send carries its data in the Rts, and needs only the Ack. Either way, a send completes
// only once it has been received, like MPI_Ssend. A send that nobody receives costs the receiver's
// node no more than its Rts, and both sides learn of a mismatch.
//
// Two ranks of one node need the daemon only for what their lane does not do. The Rts and the Ack
// are then function calls, and the daemon copies the data directly.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "daemon/sharing/account.h"
#include "shm/messages/roster.h"

namespace huddle::daemon {

/// Identifies a send within its group. `number` is the sender's id for the request.
struct SendId {
  shm::Rank sender{};
  std::uint64_t number = 0;

  bool operator<(const SendId& other) const {
    return std::pair(sender, number) < std::pair(other.sender, other.number);
  }
  void fields(auto& codec) { codec(sender, number); }
};

/// Request to send: the envelope of a send, which is matched against the receives of `receiver`.
struct Rts {
  SendId send;
  shm::Rank receiver{};
  std::int64_t tag = 0;
  huddle_dtype dtype{};
  std::uint64_t count = 0;
  /// The data of an eager send. Sending it along saves a round trip.
  std::optional<std::string> payload;
  /// Charges the user for the memory of an Rts from another node while it is kept. It is not sent.
  Charge charge;

  void fields(auto& codec) { codec(send, receiver, tag, dtype, count, payload); }
};

/// Clear to send: the sender may send the fragments below `fragments`.
struct Cts {
  SendId send;
  std::uint32_t fragments = 0;

  void fields(auto& codec) { codec(send, fragments); }
};

/// The receive has completed, so the send completes too.
struct Ack {
  SendId send;

  void fields(auto& codec) { codec(send); }
};

/// A rank has left the group. This news could also come over the control connection, but on the
/// data link it cannot overtake the Acks for that rank's last receives.
struct RankLeft {
  shm::Rank rank{};

  void fields(auto& codec) { codec(rank); }
};

using P2pMessage = std::variant<Rts, Cts, Ack, RankLeft>;

}  // namespace huddle::daemon
