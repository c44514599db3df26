#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "libclient/call/hooks.h"
#include "libclient/call/operation.h"
#include "libclient/memory/buffer.h"
#include "shm/memory/segment.h"

namespace huddle::client {

class SharedCopier;

/// One rank's part in one collective.
struct CollectiveCall : Operation {
  shm::Signature signature;
  /// The counts of a v form, or the shape of a sparse tensor. See shm::list_size.
  std::vector<std::uint64_t> list;
  shm::Shape shape;
  Buffer in;
  Buffer out;
  double scale = 1;
  /// HUDDLE_CALL_IN_BY_BLOCK and HUDDLE_CALL_OUT_BY_BLOCK, if they were given.
  std::uint64_t by_block = 0;
  /// The output already holds the result and is not written, as on the root of an in-place
  /// broadcast.
  bool keeps_output = false;

  /// Runs just before the call is posted, once the earlier calls that conflict with it have ended.
  /// It may replace the buffers, or throw to reject the call.
  std::function<void(CollectiveCall&, SharedCopier&)> prepare;

  std::uint64_t sparse_entries = 0;
  /// Receives a sparse call's result from the daemon, with its number of entries. It runs without
  /// the group's mutex.
  std::function<void(const shm::Mapping&, std::uint64_t)> deliver;

  /// Null unless the call comes from huddle_enqueue.
  std::unique_ptr<Hooks> hooks;

  // The group's mutex guards these.
  /// The call's position among the group's collectives, from 0.
  std::uint64_t number = 0;
  /// The caller is waiting for the call, or has said that it is about to.
  bool is_awaited = false;

  /// Whether its start hook has yet to describe it. That hook runs without the group's mutex, so
  /// other threads must not read the description meanwhile.
  bool awaits_start() const { return hooks && hooks->stage == Hooks::Stage::kQueued; }

  /// A hook runs without the group's mutex, and the caller must not return while it does.
  bool is_rejected() const override {
    return (!hooks || hooks->stage == Hooks::Stage::kStarted) && rejection;
  }

  std::string title() const override {
    return concat(awaits_start() ? "collective" : name(signature.collective), " #", number + 1);
  }

  /// Whether one call writes memory that the other uses, so that they must not run at the same
  /// time.
  bool conflicts_with(const CollectiveCall& other) const {
    return out.overlaps(other.out) || out.overlaps(other.in) || in.overlaps(other.out) ||
           (hooks && hooks->conflicts_with(other)) ||
           (other.hooks && other.hooks->conflicts_with(*this));
  }

  /// A rejected call is still posted, with no buffers, so that it fails on every rank.
  void reject(const StatusError& mistake, int rank) override {
    Operation::reject(mistake, rank);
    in = out = {};
    list.clear();
    prepare = nullptr;
  }
};

}  // namespace huddle::client
