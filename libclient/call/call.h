#pragma once

#include <functional>
#include <vector>

#include "libclient/call/operation.h"
#include "libclient/memory/buffer.h"
#include "shm/memory/segment.h"

namespace huddle::client {

class SharedCopier;

/// One rank's part in one collective.
struct CollectiveCall : Operation {
  shm::Signature signature;
  std::vector<std::uint64_t> list;
  shm::Shape shape;
  Buffer in;
  Buffer out;
  double scale = 1;
  /// The output holds the result already, as that of a root that broadcasts in place does.
  bool keeps_output = false;

  /// Runs just before the call is posted, when the calls that it depends on have ended. It may
  /// replace the buffers, or throw to reject the call.
  std::function<void(CollectiveCall&, SharedCopier&)> prepare;

  std::uint64_t sparse_entries = 0;
  /// For a sparse call: takes the daemon's result, of so many entries.
  std::function<void(const shm::Mapping&, std::uint64_t)> deliver;

  // The group's mutex guards these.
  std::uint64_t number = 0;
  /// Its caller blocks, or is about to.
  bool is_awaited = false;

  std::string title() const override {
    return concat(name(signature.collective), " #", number + 1);
  }

  /// The count of its vector, or of each of its blocks if they are all equal.
  std::optional<std::uint64_t> even_count() const {
    if (list.empty()) return signature.count;
    const bool is_even = signature.form == shm::CountForm::kUneven &&
                         std::equal(list.begin() + 1, list.end(), list.begin());
    return is_even ? std::optional(list.front()) : std::nullopt;
  }

  /// Whether the two give another result when they run at once than when they run in turn.
  bool conflicts_with(const CollectiveCall& other) const {
    return out.overlaps(other.out) || out.overlaps(other.in) || in.overlaps(other.out);
  }

  /// For a call that is kept for a repeat: its buffers may be freed.
  void release_buffers() {
    in.allocation.reset();
    out.allocation.reset();
  }

  /// The call is posted all the same, to fail on every rank.
  void reject(const StatusError& mistake, int rank) override {
    Operation::reject(mistake, rank);
    in = out = {};
    list.clear();
    prepare = nullptr;
  }
};

}  // namespace huddle::client
