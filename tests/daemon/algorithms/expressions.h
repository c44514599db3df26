#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "daemon/algorithms/plan.h"

namespace huddle::daemon {

/// How a value was computed from the ranks' inputs. Equal expressions have one number, and give the
/// same bits. A rank's own input has the rank's number.
enum class Expression : std::uint32_t {};

class Expressions {
 public:
  explicit Expressions(int ranks) : ranks_(static_cast<std::uint32_t>(ranks)) {}

  /// One fold of three sources differs from two folds of two, since each fold may round.
  Expression fold(std::span<const Expression> sources) {
    Expression list{ranks_};
    for (const Expression source : sources) list = append(list, source);
    return list;
  }

  /// The ranks whose inputs occur, from left to right. An expression that folds itself again and
  /// again is huge, so the list stops once it is longer than there are ranks.
  std::vector<Rank> contributions(Expression expression) const {
    std::vector<Rank> ranks;
    std::vector pending{expression};
    while (!pending.empty() && ranks.size() <= ranks_) {
      const auto number = static_cast<std::uint32_t>(pending.back());
      pending.pop_back();
      if (number < ranks_) {
        ranks.push_back(static_cast<Rank>(number));
      } else if (number > ranks_) {
        const auto [list, last] = lists_[number - ranks_ - 1];
        pending.insert(pending.end(), {last, list});
      }
    }
    return ranks;
  }

 private:
  Expression append(Expression list, Expression last) {
    const std::uint64_t key =
        static_cast<std::uint64_t>(list) << 32 | static_cast<std::uint64_t>(last);
    const auto [entry, added] = numbers_.try_emplace(
        key, Expression{ranks_ + 1 + static_cast<std::uint32_t>(lists_.size())});
    if (added) lists_.emplace_back(list, last);
    return entry->second;
  }

  /// Also the number of the empty list. Longer lists of sources come after it.
  std::uint32_t ranks_;
  std::vector<std::pair<Expression, Expression>> lists_;
  std::unordered_map<std::uint64_t, Expression> numbers_;
};

}  // namespace huddle::daemon
