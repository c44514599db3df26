#pragma once

#include <deque>
#include <map>
#include <set>

#include "daemon/datapath/group_layout.h"
#include "daemon/p2p/matcher.h"
#include "daemon/p2p/rank_requests.h"

namespace huddle::daemon {

/// Runs one group's sends and receives on one node. messages.h describes the protocol, and
/// matcher.h matches a send with its receive. Of the requests that ranks do in their lane, it only
/// keeps those that wait for long, to show them and to time them out.
///
/// The matched requests from one rank to another move one at a time, in the order in which they
/// were matched. So the two ranks always give their staging windows to the same transfer, and a
/// stopped rank holds up only the transfers that it is part of.
class P2pEngine {
 public:
  P2pEngine(const GroupLayout& layout, LocalRanks& ranks, Routes& routes);

  /// Does a bounded amount of work, and returns whether there was any. Lowers `deadline` to the
  /// deadline of any new request. If it throws, the caller must fail the group.
  bool advance(Time now, Time& deadline);
  /// Tells the other nodes, and the ranks too if `to_ranks` is set, what `advance` has done. The
  /// caller must first check that no rank has aborted meanwhile. The caller wakes the ranks.
  void publish(bool to_ranks);
  /// Records all pending requests as failed with `status`, and drops them.
  void abandon(huddle_status status);

  /// See FrameSink. It takes p2p messages and fragments.
  void on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload);

  /// Fails the requests of a rank that has left, and those that only that rank could have matched.
  void forget(Rank rank);
  /// Sends RankLeft to a node, for one of this node's ranks. If no p2p message has ever gone to
  /// that node, there is nothing that the news could overtake, so it sends nothing and returns
  /// false.
  bool send_rank_left(Node to, Rank rank);

  const std::deque<RankRequests>& rank_requests() const { return requests_; }
  bool has_pending_sends() const;
  Time earliest_deadline() const;
  /// Since when some rank has been waiting for a request that needs the node, or kNever.
  Time waiting_since(Node node) const;
  /// See Session.
  void postpone_deadlines(Duration delay, Time now);
  /// If some request has passed its deadline, returns a timeout error that names the rank to blame.
  std::optional<StatusError> find_overdue(Time now) const;

 private:
  /// A matched pair: the id of the receive, and the envelope of the send.
  struct Match {
    std::uint64_t receive = 0;
    Rts rts;
  };
  /// An encoded P2pMessage that has arrived from another node.
  struct Arrival {
    Node from;
    ScratchPool::Lease message;
    Charge charge;
  };
  /// One receiving rank's queues.
  struct Matchers {
    Matcher by_tag;
    /// For the pairs that the lane has handed over. The slot of the send stands in for the tag.
    Matcher by_slot;
  };
  /// The sending rank and the receiving rank.
  using Pair = std::pair<Rank, Rank>;

  bool is_on(Rank rank, Node node) const;
  /// Whether `peer` has left or, for shm::kAnySource, whether all other ranks have.
  bool can_never_match(std::int32_t peer) const;
  RankRequests& requests_of(Rank rank) { return requests_[layout_.placement.local_rank_of(rank)]; }
  Matchers& matchers_of(Rank rank) { return matchers_[layout_.placement.local_rank_of(rank)]; }
  P2pRequest* find_send(const SendId& send);

  bool read_submissions(RankRequests& requests, Time now, Time& deadline);
  void start(RankRequests& requests, P2pRequest& request);
  void send_message(Rank to, P2pMessage message);
  void on(Node from, Rts& rts);
  void on(Node from, const Cts& cts);
  void on(Node from, const Ack& ack);
  void on(Node from, const RankLeft& left);
  void match(Matcher& matcher, std::int64_t key, Rts& rts);
  void on_match(std::uint64_t receive, Rts rts);

  bool move_oldest(RankRequests& requests, std::deque<Match>& matches);
  bool move_fragments(RankRequests& requests, P2pRequest& receive, const Rts& rts);
  bool send_fragments(const SendId& send);
  static FrameId fragment_id(const SendId& send, std::uint32_t fragment);
  bool receive_fragments(RankRequests& requests, P2pRequest& receive, const Rts& rts);
  /// How many fragments the receive's sender may be told to send.
  std::uint32_t room_for(P2pRequest& receive, Node from);
  /// The error for a request of `owner` that has timed out.
  StatusError blame(Rank owner, const P2pRequest& request, shm::Wait::Stage stage) const;

  const GroupLayout& layout_;
  LocalRanks& ranks_;
  Routes& routes_;
  /// Both are indexed by local rank.
  std::deque<RankRequests> requests_;
  std::vector<Matchers> matchers_;
  std::set<Rank> departed_;

  /// The matches whose receiver is on this node, oldest first.
  std::map<Pair, std::deque<Match>> matched_;
  /// The receiving rank of each send from another node for which this node has sent a Cts.
  std::map<SendId, Rank> receiving_;
  /// This node's sends for which a Cts has arrived.
  std::set<SendId> sending_;

  std::deque<Arrival> inbox_;
  std::vector<std::pair<Node, std::string>> outbox_;
  std::set<Node> messaged_nodes_;
  /// The total payload of this node's eager sends that have not been acknowledged yet.
  std::size_t eager_bytes_ = 0;
};

}  // namespace huddle::daemon
