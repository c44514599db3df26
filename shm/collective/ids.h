// Ranks and nodes are distinct types, so that mixing them up does not compile.
#pragma once

#include <cstddef>
#include <cstdint>

namespace huddle::shm {

inline constexpr int kMaxRanks = 32'768;

/// A member of a group.
enum class Rank : std::int32_t {};
/// One of a group's nodes. They are numbered in the order of their lowest ranks.
enum class Node : std::int32_t {};

constexpr std::size_t index(Rank rank) { return static_cast<std::size_t>(rank); }
constexpr std::size_t index(Node node) { return static_cast<std::size_t>(node); }

}  // namespace huddle::shm
