#pragma once

#include "daemon/datapath/frame_matcher.h"
#include "daemon/datapath/group_layout.h"
#include "shm/collective/slicing.h"

namespace huddle::daemon {

/// How many slices a group runs at once on this node. That is shm::kWindow, unless its paths need
/// more under way and its user has the memory to spare. Each node decides for itself, since neither
/// the slices nor their plans depend on it.
class Window {
 public:
  Window(const GroupLayout& group, FrameMatcher& matcher) : group_(group), matcher_(matcher) {}

  std::uint32_t slices() const { return slices_; }
  /// What `slices` was after the last `measure`, for ranks to size their staging memory by.
  std::uint32_t widest() const { return widest_; }

  /// Looks at the paths again, and takes the memory that they need.
  void measure();
  /// Gives that memory back.
  void narrow();

 private:
  const GroupLayout& group_;
  FrameMatcher& matcher_;
  std::uint32_t slices_ = shm::kWindow;
  std::uint32_t widest_ = shm::kWindow;
};

}  // namespace huddle::daemon
