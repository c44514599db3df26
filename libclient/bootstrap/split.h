#pragma once

#include <memory>

#include "libclient/group/group.h"

namespace huddle::client {

struct SplitArguments {
  int color = 0;
  int key = 0;
  const char* name = nullptr;
  bool has_place_for_result = true;
};

/// Null for a negative color.
std::shared_ptr<Group> split(Group& parent, const SplitArguments& arguments);

}  // namespace huddle::client
