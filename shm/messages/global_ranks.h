#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/error.h"

namespace huddle::shm {

/// In an error, this comes before the job's root cause, which gives global ranks.
inline constexpr std::string_view kRootCause = ". root cause: ";

/// An error names ranks as its group numbers them. This adds the global rank of each one that it
/// names, where that differs: "… (rank 0 of this group is global rank 1; rank 2 is global rank 3)".
/// `global` has an entry for each rank of the group, or is empty if the numbers are the same.
StatusError with_global_ranks(StatusError error, std::span<const std::int32_t> global);

}  // namespace huddle::shm
