#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "daemon/cluster/cluster.h"

namespace huddle::daemon {

/// One group's routes, which come and go with the cluster's peers.
class Cluster::Registration final : public GroupRegistration {
 public:
  Registration(Cluster& cluster, const shm::Roster& roster, const Token& id, Account& account,
               GroupListener& group);
  ~Registration() override;

  Account& account() const { return account_; }
  GroupListener& group() const { return group_; }
  /// Null unless the roster has that node.
  const shm::NodeInfo* find(const Token& id) const;
  /// These two do nothing unless the roster has the node.
  void add_route(const Token& id, Peer& peer);
  void remove_route(const Token& id);

  const FrameRoute& route_to(Node node) override;
  const FrameRoute* find_route(Node node) const override {
    return ends_[index(node)] ? &ends_[index(node)]->route : nullptr;
  }
  const std::vector<Node>& contacts() const override { return contacts_; }
  void send(Node node, const GroupMessage& message, bool may_be_early) override;
  bool open_link(Node node) override;
  bool is_one_way(Node node) const override;
  bool has_link(Node node) const override;
  DeliveryCheck watch_delivery(const std::vector<Node>& nodes, Duration longest_silence) override;
  shm::LinkStatus link_to(Node node) const override;

 private:
  struct End {
    FrameRoute route;
    Peer& peer;
  };

  std::optional<Node> number_of(const Token& id) const;
  End& end_for(Node node);
  void drop(const End& end);

  Cluster& cluster_;
  const shm::Roster& roster_;
  const Token id_;
  Account& account_;
  GroupListener& group_;
  /// The roster's nodes, in the order of their ids.
  std::vector<Node> by_id_;
  /// By node, and null for one that is no contact.
  std::vector<std::unique_ptr<End>> ends_;
  std::vector<Node> contacts_;
  /// The contacts that the group has yet to hear of. It may have been on the stack when they came.
  std::vector<Node> new_contacts_;
  Timer report_;
};

}  // namespace huddle::daemon
