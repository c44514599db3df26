// Joining, splitting, shrinking, growing and leaving groups.
#pragma once

#include <memory>
#include <string>

#include <huddle/huddle.h>
#include <huddle/calls.hpp>
#include <huddle/error.hpp>
#include <huddle/options.hpp>

namespace huddle {

/// The asynchronous forms of a group's calls. This object does not own the group.
using AsyncCalls = Calls<detail::Mode::kAsync>;

/// One rank's handle to a group. Destroying it leaves the group. The base class Calls has the
/// collectives, sends and receives.
class Group : public Calls<detail::Mode::kBlocking> {
 public:
  /// Joins a group, and returns once every rank has joined.
  [[nodiscard]] static Group join(const JoinOptions& options = {}) {
    const huddle_join_options plain = detail::to_c(options);
    huddle_group* handle = nullptr;
    detail::check(huddle_join(&plain, &handle));
    return Group(handle);
  }

  /// Refers to no group. Calls on it throw, as they do on a Group that was left or moved from.
  Group() : Calls(nullptr) {}
  /// Takes ownership of a handle from huddle_join, huddle_split, huddle_shrink or huddle_grow.
  explicit Group(huddle_group* handle) : Group() {
    if (handle != nullptr) handle_.reset(handle, huddle_leave);
    group_ = handle_;
  }
  Group(Group&&) noexcept = default;
  Group& operator=(Group&&) noexcept = default;

  explicit operator bool() const noexcept { return handle_ != nullptr; }
  int rank() const noexcept { return huddle_rank(handle()); }
  int size() const noexcept { return huddle_size(handle()); }
  /// The handle, for use with the C API. This object still owns it.
  huddle_group* handle() const noexcept { return handle_.get(); }

  /// Gives the asynchronous calls, as in `Request request = group.async().allreduce(data)`.
  AsyncCalls async() noexcept { return AsyncCalls(handle_); }

  /// Splits the group, as a collective call. Ranks that pass the same color form a new group, in
  /// which they are ordered by key and then by their rank in this one. A rank that passes a
  /// negative color gets an empty Group.
  [[nodiscard]] Group split(int color, int key = 0, const std::string& name = {}) {
    huddle_group* part = nullptr;
    detail::check(huddle_split(handle(), color, key, detail::null_if_empty(name), &part));
    return Group(part);
  }

  /// After a failure, makes a new group of the surviving ranks, which must all call this. See
  /// huddle_shrink.
  [[nodiscard]] Group shrink() {
    huddle_group* survivors = nullptr;
    detail::check(huddle_shrink(handle(), &survivors));
    return Group(survivors);
  }

  /// Makes a new group of these ranks, which must all call this, and of newcomers, which call
  /// `join`. See huddle_grow.
  [[nodiscard]] Group grow(const GrowOptions& options = {}) {
    const huddle_grow_options plain = detail::to_c(options);
    huddle_group* grown = nullptr;
    detail::check(huddle_grow(handle(), &plain, &grown));
    return Group(grown);
  }

  /// Throws if the group has failed.
  void check() const { detail::check(huddle_check(handle())); }

  /// Waits for this rank's pending calls, and leaves the group. Their requests stay valid.
  void leave() noexcept { handle_.reset(); }
  /// Fails the group on every rank, and returns once this rank's pending calls have ended.
  void abort() { detail::check(huddle_abort(handle())); }

 private:
  /// This is a shared pointer so that calls and requests can tell, through weak pointers, whether
  /// their group still exists.
  std::shared_ptr<huddle_group> handle_;
};

}  // namespace huddle
