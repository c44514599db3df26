// RAII handles for asynchronous calls.
#pragma once

#include <atomic>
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

/// A handle to an asynchronous call. Destroying it or assigning to it waits for the call, so that
/// Huddle never touches memory that has gone out of scope. Declare it after the call's buffers. If
/// the call has failed and its error has never been thrown, destroying the request aborts the
/// group, so that the program does not go on with an output that was never written.
///
/// While an exception is unwinding the stack, the other ranks may never make the call. The
/// destructor then waits only two seconds before it aborts the group.
class [[nodiscard]] Request {
 public:
  /// A request without a call, which counts as having ended.
  Request() = default;
  Request(Request&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)),
        group_(std::move(other.group_)),
        has_thrown_(other.has_thrown_.load()) {}
  Request& operator=(Request other) noexcept {
    std::swap(handle_, other.handle_);
    std::swap(group_, other.group_);
    has_thrown_ = other.has_thrown_.exchange(has_thrown_);
    return *this;
  }
  ~Request() {
    if (handle_ == nullptr) return;
    constexpr std::int64_t kUnwindingTimeoutMs = 2000;
    const bool is_unwinding = std::uncaught_exceptions() > exceptions_at_birth_;
    const huddle_status status =
        huddle_wait(handle_, is_unwinding ? kUnwindingTimeoutMs : kForever.count());
    // Any other error has already failed the group, so its next collective reports the error.
    const bool leaves_group_usable = status == HUDDLE_ERROR_ARGUMENT ||
                                     status == HUDDLE_ERROR_QUOTA || status == HUDDLE_ERROR_DEVICE;
    if (status == HUDDLE_PENDING || (leaves_group_usable && !has_thrown_ && !is_unwinding)) {
      if (const auto group = group_.lock()) huddle_abort(group.get());
      huddle_wait(handle_, kForever.count());
    }
    huddle_request_free(handle_);
  }

  // If the call has failed, test, wait and wait_for throw its error every time that they are
  // called.

  /// Returns whether the call has ended, without blocking.
  [[nodiscard]] bool test() const {
    int done = 1;
    if (handle_ != nullptr) check(huddle_test(handle_, &done));
    return done != 0;
  }
  void wait() const {
    if (handle_ != nullptr) check(huddle_wait(handle_, kForever.count()));
  }
  /// Returns false if the timeout runs out first, in which case the call goes on. As in the
  /// standard library, and unlike in the C API, a negative timeout has already run out.
  [[nodiscard]] bool wait_for(std::chrono::milliseconds timeout) const {
    if (handle_ == nullptr || timeout.count() <= 0) return test();
    const huddle_status status = huddle_wait(handle_, timeout.count());
    if (status == HUDDLE_PENDING) return false;
    check(status);
    return true;
  }

  /// See huddle_notify. `callback` must return promptly, must not throw, and must not call Huddle.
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

  /// Gives up the handle, and lets the call finish in the background. Any of its buffers that is
  /// not a Buffer must stay valid until the call has ended.
  void detach() noexcept { huddle_request_free(std::exchange(handle_, nullptr)); }

 private:
  template <detail::Mode>
  friend class detail::Caller;
  explicit Request(std::weak_ptr<huddle_group> group) : group_(std::move(group)) {}

  void check(huddle_status status) const {
    if (status != HUDDLE_OK) has_thrown_ = true;
    detail::check(status);
  }

  huddle_request* handle_ = nullptr;
  std::weak_ptr<huddle_group> group_;
  mutable std::atomic<bool> has_thrown_ = false;
  int exceptions_at_birth_ = std::uncaught_exceptions();
};

/// A Request for a call that returns a result. It cannot be detached, because the call writes its
/// result into this object.
template <class T>
class [[nodiscard]] Future {
 public:
  /// A future without a call or a result.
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

  /// Waits for the call, and returns its result. This can be done only once.
  T get() {
    wait();
    const std::unique_ptr<T> result = std::move(result_);
    if (!result) throw Error(HUDDLE_ERROR_ARGUMENT, "this future has no result left to get");
    return std::move(*result);
  }

 private:
  template <detail::Mode>
  friend class detail::Caller;

  /// This is declared before request_, so that it is destroyed only after the call has ended.
  std::unique_ptr<T> result_;
  Request request_;
};

}  // namespace huddle
