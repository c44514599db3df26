#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>

namespace huddle::daemon {

/// The user and the group that an item of work belongs to, with their weights.
struct Share {
  std::uint32_t user = 0;
  std::uint32_t user_weight = 1;
  std::uint64_t group = 0;
  std::uint32_t group_weight = 1;
};

/// Weighted fair queueing, among users and then among each user's groups, so that no user gains by
/// having more groups. A group's items keep their order, except that its urgent ones go first.
///
/// Each flow (a user or a group) has a virtual time: the bytes that it has been served, divided by
/// its weight. The flow with the lowest time goes next. An idle flow comes back with a time a
/// little below the others', so a small call goes first, and a group that waits briefly for its
/// peer keeps its share.
template <class Item>
class FairQueue {
 public:
  bool empty() const { return waiting_ == 0; }

  void push(const Share& share, Item item, bool is_urgent = false) {
    User& user = users_.add_item(share.user, share.user_weight);
    Group& group = user.groups.add_item(share.group, share.group_weight);
    (is_urgent ? group.urgent : group.others).push_back(std::move(item));
    ++waiting_;
  }

  /// Whether the next item is an urgent one. The queue must not be empty.
  bool is_next_urgent() { return !users_.next().groups.next().urgent.empty(); }

  /// Calls `serve(item, bytes)` on the next item. `serve` sets `bytes` to the amount that it
  /// handled, and returns whether the item is finished.
  void serve_next(const auto& serve) {
    User& user = users_.next();
    Group& group = user.groups.next();
    std::size_t bytes = 0;
    std::deque<Item>& items = group.urgent.empty() ? group.others : group.urgent;
    const bool finished = serve(items.front(), bytes);
    users_.charge(user, bytes);
    user.groups.charge(group, bytes);
    if (!finished) return;
    items.pop_front();
    count_removed(user, group, 1);
  }

  bool any_of(const auto& test) const {
    return std::ranges::any_of(users_.flows, [&](const User& user) {
      return std::ranges::any_of(user.groups.flows, [&](const Group& group) {
        return std::ranges::any_of(group.urgent, test) || std::ranges::any_of(group.others, test);
      });
    });
  }

  void erase_if(const auto& is_unwanted) {
    for (User& user : users_.flows) {
      for (Group& group : user.groups.flows) {
        count_removed(
            user, group,
            std::erase_if(group.urgent, is_unwanted) + std::erase_if(group.others, is_unwanted));
      }
    }
  }

 private:
  static constexpr double kHeadStart = 512 << 10;
  static constexpr std::size_t kMaxFlowsKept = 16;

  struct Flow {
    std::uint64_t key = 0;
    double weight = 1;
    double time = -kHeadStart;
    std::size_t waiting = 0;
  };

  template <class Kind>
  struct Level {
    Kind& add_item(std::uint64_t key, double weight) {
      auto flow =
          std::find_if(flows.begin(), flows.end(), [&](const Kind& it) { return it.key == key; });
      if (flow == flows.end()) {
        if (flows.size() >= kMaxFlowsKept) {
          flows.remove_if([](const Kind& it) { return it.waiting == 0; });
        }
        flow = flows.emplace(flows.end());
        flow->key = key;
      }
      flow->weight = weight;
      if (flow->waiting++ == 0) flow->time = std::max(flow->time, now - kHeadStart);
      return *flow;
    }

    Kind& next() {
      return *std::min_element(flows.begin(), flows.end(), [](const Kind& a, const Kind& b) {
        return a.waiting != 0 && (b.waiting == 0 || a.time < b.time);
      });
    }

    void charge(Kind& flow, std::size_t bytes) {
      now = std::max(now, flow.time);
      flow.time += static_cast<double>(bytes) / flow.weight;
    }

    std::list<Kind> flows;
    double now = 0;
  };

  struct Group : Flow {
    std::deque<Item> urgent;
    std::deque<Item> others;
  };
  struct User : Flow {
    Level<Group> groups;
  };

  void count_removed(User& user, Group& group, std::size_t items) {
    group.waiting -= items;
    user.waiting -= items;
    waiting_ -= items;
  }

  Level<User> users_;
  std::size_t waiting_ = 0;
};

}  // namespace huddle::daemon
