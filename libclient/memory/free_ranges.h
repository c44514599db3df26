#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace huddle::client {

/// The holes of one segment of the heap. Every operation takes logarithmic time.
class FreeRanges {
 public:
  /// Offsets and sizes are multiples of the smallest alignment, and `page_size` is the other one.
  FreeRanges(std::size_t bytes, std::size_t page_size) : page_size_(page_size) { add(0, bytes); }

  /// Takes a range from the smallest hole that has room, and returns its offset.
  std::optional<std::size_t> take(std::size_t bytes, bool is_page_aligned) {
    const auto& holes = by_room_[is_page_aligned ? 1 : 0];
    const auto found = holes.lower_bound({bytes, 0});
    if (found == holes.end()) return std::nullopt;
    const auto [begin, end] = remove(ends_.find(found->second));
    const std::size_t offset = is_page_aligned ? round_up(begin) : begin;
    add(begin, offset);
    add(offset + bytes, end);
    return offset;
  }

  /// Returns the beginning and the end of the hole that the range has become part of.
  std::pair<std::size_t, std::size_t> give_back(std::size_t begin, std::size_t end) {
    if (const auto next = ends_.find(end); next != ends_.end()) end = remove(next).second;
    if (const auto next = ends_.lower_bound(begin);
        next != ends_.begin() && std::prev(next)->second == begin) {
      begin = remove(std::prev(next)).first;
    }
    add(begin, end);
    return {begin, end};
  }

 private:
  std::size_t round_up(std::size_t offset) const {
    return (offset + page_size_ - 1) / page_size_ * page_size_;
  }

  void add(std::size_t begin, std::size_t end) {
    if (begin == end) return;
    ends_.emplace(begin, end);
    by_room_[0].emplace(end - begin, begin);
    if (round_up(begin) < end) by_room_[1].emplace(end - round_up(begin), begin);
  }

  std::pair<std::size_t, std::size_t> remove(std::map<std::size_t, std::size_t>::iterator hole) {
    const auto [begin, end] = *hole;
    ends_.erase(hole);
    by_room_[0].erase({end - begin, begin});
    if (round_up(begin) < end) by_room_[1].erase({end - round_up(begin), begin});
    return {begin, end};
  }

  const std::size_t page_size_;
  /// By the hole's beginning.
  std::map<std::size_t, std::size_t> ends_;
  /// Each hole's room and beginning: for any range, and for one that starts a page.
  std::array<std::set<std::pair<std::size_t, std::size_t>>, 2> by_room_;
};

}  // namespace huddle::client
