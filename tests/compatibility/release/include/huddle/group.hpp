// Joining, splitting, shrinking and leaving groups.
#pragma once

#include <memory>
#include <string>

#include <huddle/huddle.h>
#include <huddle/calls.hpp>
#include <huddle/error.hpp>
#include <huddle/options.hpp>

namespace huddle {

/// A group's calls, in the form that returns at once. It does not own the group.
using AsyncCalls = Calls<detail::Mode::kAsync>;

/// One rank's place in a group. Destroying it leaves the group. See Calls for what it can do.
class Group : public Calls<detail::Mode::kBlocking> {
 public:
  /// Returns once every rank has joined.
  [[nodiscard]] static Group join(const JoinOptions& options = {}) {
    const huddle_join_options plain = detail::to_c(options);
    huddle_group* handle = nullptr;
    detail::check(huddle_join(&plain, &handle));
    return Group(handle);
  }

  /// No group. Calls on it throw, as on one that was left or moved from.
  Group() : Calls(nullptr) {}
  /// Takes over a handle from huddle_join, huddle_split or huddle_shrink.
  explicit Group(huddle_group* handle) : Group() {
    if (handle != nullptr) handle_.reset(handle, huddle_leave);
    group_ = handle_;
  }
  Group(Group&&) noexcept = default;
  Group& operator=(Group&&) noexcept = default;

  explicit operator bool() const noexcept { return handle_ != nullptr; }
  int rank() const noexcept { return huddle_rank(handle()); }
  int size() const noexcept { return huddle_size(handle()); }
  /// For the C API. The group still owns it.
  huddle_group* handle() const noexcept { return handle_.get(); }

  /// As in `Request request = group.async().allreduce(data)`.
  AsyncCalls async() noexcept { return AsyncCalls(handle_); }

  /// A collective. Ranks that pass the same color form a group, ranked by key and then by their
  /// rank in this one. A negative color gives no group.
  [[nodiscard]] Group split(int color, int key = 0, const std::string& name = {}) {
    huddle_group* part = nullptr;
    detail::check(huddle_split(handle(), color, key, detail::null_if_empty(name), &part));
    return Group(part);
  }

  /// After a failure: a group of the ranks that are left and call this too. See huddle_shrink.
  [[nodiscard]] Group shrink() {
    huddle_group* survivors = nullptr;
    detail::check(huddle_shrink(handle(), &survivors));
    return Group(survivors);
  }

  /// Waits for this rank's pending calls. Their requests stay valid.
  void leave() noexcept { handle_.reset(); }
  /// Fails the group on every rank, and returns once this rank's pending calls have ended.
  void abort() { detail::check(huddle_abort(handle())); }

 private:
  /// Shared so that calls and requests can tell whether their group is still there.
  std::shared_ptr<huddle_group> handle_;
};

}  // namespace huddle
