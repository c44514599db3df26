#pragma once

#include <deque>
#include <map>
#include <set>

#include "daemon/datapath/group_layout.h"
#include "daemon/p2p/matcher.h"
#include "daemon/p2p/rank_requests.h"

namespace huddle::daemon {

/// Runs one group's sends and receives on one node.
///
/// Matched parcels from one rank to another move one at a time, in the order in which they were
/// matched. So both ranks give their windows to the same parcel, and a rank that has stopped
/// holds up only its own.
class P2pEngine {
 public:
  P2pEngine(const GroupLayout& layout, const LocalRanks& ranks, Routes& routes);

  /// Does a bounded amount, and reports whether there was anything. Lowers `deadline` to that of
  /// any new parcel. Throws what should fail the group.
  bool advance(Time now, Time& deadline);
  /// Tells the ranks and the other nodes what `advance` did, once the caller has checked that no
  /// rank has quit meanwhile. Reports whether the ranks have anything new to see.
  bool publish(bool to_ranks);
  void abandon(huddle_status status);

  /// As in FrameSink, for letters and pieces.
  std::byte* recv_buffer(Node from, const FrameHeader& header);
  void on_recv(Node from, const FrameHeader& header);

  /// Fails the parcels with a rank that has left.
  void forget(Rank rank);
  /// Tells a node by letter that one of this node's ranks has left. False, with nothing sent, if no
  /// letter has gone there that other news could overtake.
  bool send_rank_left(Node to, Rank rank);

  const std::deque<RankRequests>& rank_requests() const { return requests_; }
  bool has_pending_sends() const;
  Time earliest_deadline() const;
  std::optional<StatusError> find_overdue(Time now) const;

 private:
  struct Match {
    std::uint64_t receive = 0;
    Rts rts;
  };
  struct Arrival {
    Node from;
    std::string message;
    Charge charge;
  };
  /// The sender, and the receiver.
  using Pair = std::pair<Rank, Rank>;

  bool is_on(Rank rank, Node node) const;
  bool can_never_match(std::int32_t peer) const;
  RankRequests& requests_of(Rank rank) { return requests_[layout_.placement.local_rank_of(rank)]; }
  P2pRequest* find_send(const SendId& send);

  void start(RankRequests& requests, P2pRequest& request);
  void send_message(Rank to, P2pMessage message);
  void on(Node from, Rts& rts);
  void on(Node from, const Cts& cts);
  void on(Node from, const Fin& fin);
  void on(Node from, const Ack& ack);
  void on(Node from, const RankLeft& left);
  void on_match(std::uint64_t receive, Rts rts);

  bool move_oldest(RankRequests& requests, std::deque<Match>& matches);
  bool move_fragments(RankRequests& requests, P2pRequest& receive, const Rts& rts);
  bool send_fragments(const SendId& send);
  P2pRequest* find_granted(Node from, const SendId& send);
  P2pRequest* find_receive(Node from, const FrameHeader& fragment);

  const GroupLayout& layout_;
  const LocalRanks& ranks_;
  Routes& routes_;
  /// By seat.
  std::deque<RankRequests> requests_;
  std::vector<Matcher> matchers_;
  std::set<Rank> departed_;

  std::map<Pair, std::deque<Match>> matched_;
  /// The receiver of each send whose pieces this node has pulled from another.
  std::map<SendId, Rank> receiving_;
  /// This node's sends that another has pulled.
  std::set<SendId> sending_;

  std::map<Node, std::string> arriving_;
  std::deque<Arrival> inbox_;
  std::vector<std::pair<Node, std::string>> outbox_;
  std::set<Node> messaged_nodes_;
  /// The payload bytes in offers that have no receipt yet.
  std::size_t eager_bytes_ = 0;
  bool submissions_taken_ = false;
};

}  // namespace huddle::daemon
