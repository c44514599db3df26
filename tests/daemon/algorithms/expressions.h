#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "daemon/algorithms/plan.h"

namespace huddle::daemon {

/// Identifies how a value was computed from the ranks' inputs. Equal expressions have the same
/// number, and would give the same bits. The number of a rank's own input is the rank.
enum class Expression : std::uint32_t {};

/// Assigns the numbers of expressions, and remembers what each was made from.
class Expressions {
 public:
  explicit Expressions(int ranks) : ranks_(static_cast<std::uint32_t>(ranks)) {}

  /// One fold of three sources differs from two folds of two, since each fold may round.
  Expression fold(std::span<const Expression> sources) {
    Expression list{ranks_};
    for (const Expression source : sources) list = append(list, source);
    return list;
  }

  /// Lists the ranks whose inputs occur in an expression, from left to right. A faulty plan can
  /// make a huge expression by reducing a value with itself again and again, so the list stops once
  /// it is longer than the number of ranks.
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

  /// The number of ranks. It is also the number of the empty list of sources, and longer lists get
  /// the numbers after it.
  std::uint32_t ranks_;
  std::vector<std::pair<Expression, Expression>> lists_;
  std::unordered_map<std::uint64_t, Expression> numbers_;
};

}  // namespace huddle::daemon
