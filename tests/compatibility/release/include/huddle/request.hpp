// Owners of asynchronous calls.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <tuple>
#include <utility>

#include <huddle/huddle.h>
#include <huddle/error.hpp>
#include <huddle/options.hpp>

namespace huddle {
namespace detail {

enum class Mode { kBlocking, kAsync };

template <Mode>
class Caller;

}  // namespace detail

/// An asynchronous call. Declare it after its buffers: destroying it or assigning to it waits for
/// the call, so that Huddle never touches memory that has gone out of scope. The call's error, if
/// any, is then dropped.
///
/// An exception must not hang on a call that its peers may never make. So a request destroyed by
/// one waits two seconds, and then aborts the group.
class [[nodiscard]] Request {
 public:
  /// Has no call, and so has ended.
  Request() = default;
  Request(Request&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)), group_(std::move(other.group_)) {}
  Request& operator=(Request other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(group_, other.group_);
    return *this;
  }
  ~Request() {
    if (handle_ == nullptr) return;
    constexpr std::int64_t kPatienceMs = 2000;
    if (std::uncaught_exceptions() > exceptions_at_birth_ &&
        huddle_wait(handle_, kPatienceMs) == HUDDLE_PENDING) {
      if (const auto group = group_.lock()) huddle_abort(group.get());
    }
    huddle_wait(handle_, kForever.count());
    huddle_request_free(handle_);
  }

  // These three throw the call's error once it has failed, each time that they are asked.

  /// Whether the call has ended.
  [[nodiscard]] bool test() const {
    int done = 1;
    if (handle_ != nullptr) detail::check(huddle_test(handle_, &done));
    return done != 0;
  }
  void wait() const {
    if (handle_ != nullptr) detail::check(huddle_wait(handle_, kForever.count()));
  }
  /// False if the time runs out first, in which case the call goes on. As in the standard library,
  /// a negative time has run out already.
  [[nodiscard]] bool wait_for(std::chrono::milliseconds timeout) const {
    if (handle_ == nullptr || timeout.count() <= 0) return test();
    const huddle_status status = huddle_wait(handle_, timeout.count());
    if (status == HUDDLE_PENDING) return false;
    detail::check(status);
    return true;
  }

  /// As huddle_notify: `callback` must return promptly, throw nothing and call nothing of Huddle's.
  void notify(std::function<void()> callback) const {
    if (handle_ == nullptr) return callback();
    using Callback = std::function<void()>;
    auto owner = std::make_unique<Callback>(std::move(callback));
    const auto run = [](void* context) noexcept {
      (*std::unique_ptr<Callback>(static_cast<Callback*>(context)))();
    };
    detail::check(huddle_notify(handle_, run, owner.get()));
    std::ignore = owner.release();
  }

  /// Lets the call finish unwatched. Memory other than a Buffer must last until it has.
  void detach() noexcept { huddle_request_free(std::exchange(handle_, nullptr)); }

 private:
  template <detail::Mode>
  friend class detail::Caller;
  explicit Request(std::weak_ptr<huddle_group> group) : group_(std::move(group)) {}

  huddle_request* handle_ = nullptr;
  std::weak_ptr<huddle_group> group_;
  int exceptions_at_birth_ = std::uncaught_exceptions();
};

/// A Request whose call has a result. It cannot be detached, since the call writes into it.
template <class T>
class [[nodiscard]] Future {
 public:
  /// Has no call and no result.
  Future() = default;
  Future(Future&&) noexcept = default;
  Future& operator=(Future other) noexcept {
    std::swap(result_, other.result_);
    std::swap(request_, other.request_);
    return *this;
  }

  [[nodiscard]] bool test() const { return request_.test(); }
  void wait() const { request_.wait(); }
  [[nodiscard]] bool wait_for(std::chrono::milliseconds timeout) const {
    return request_.wait_for(timeout);
  }
  void notify(std::function<void()> callback) const { request_.notify(std::move(callback)); }

  /// Waits, and hands the result over, once.
  T get() {
    wait();
    const std::unique_ptr<T> result = std::move(result_);
    if (!result) throw Error(HUDDLE_ERROR_ARGUMENT, "this future has no result left to get");
    return std::move(*result);
  }

 private:
  template <detail::Mode>
  friend class detail::Caller;

  /// Declared first, so that it outlasts the call.
  std::unique_ptr<T> result_;
  Request request_;
};

}  // namespace huddle
