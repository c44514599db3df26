// Huddle for C++20: the C API of <huddle/huddle.h> with owners, ranges and exceptions.
//
//   huddle::Group group = huddle::Group::join();
//   std::vector<float> gradients = ...;
//   group.allreduce(gradients, HUDDLE_AVG);
//
// The C API's rules on threads and on the order of calls hold here too.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <ranges>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include <huddle/huddle.h>

namespace huddle {

/// What every function here throws when Huddle fails.
class Error : public std::runtime_error {
 public:
  Error(huddle_status status, const std::string& message, int culprit = -1)
      : std::runtime_error(message), status_(status), culprit_(culprit) {}

  huddle_status status() const noexcept { return status_; }
  /// The rank at fault, or -1.
  int culprit() const noexcept { return culprit_; }

 private:
  huddle_status status_;
  int culprit_;
};

/// 16-bit floats as bit patterns, with no arithmetic. For a type of your own, see dtype_of.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

/// Not part of the interface.
namespace detail {

inline void check(huddle_status status) {
  if (status != HUDDLE_OK) throw Error(status, huddle_last_error(), huddle_last_culprit());
}

template <class T, class... Candidates>
inline constexpr bool is_any_of = (std::same_as<T, Candidates> || ...);

/// Plain char has none, because nodes may disagree on its sign.
template <class T>
constexpr huddle_dtype builtin_dtype() {
  if (std::same_as<T, Float16>) return HUDDLE_FLOAT16;
  if (std::same_as<T, BFloat16>) return HUDDLE_BFLOAT16;
  if (std::same_as<T, float>) return HUDDLE_FLOAT32;
  if (std::same_as<T, double>) return HUDDLE_FLOAT64;
  if (std::same_as<T, bool>) return HUDDLE_BOOL;
  if (std::same_as<T, signed char>) return HUDDLE_INT8;
  if (std::same_as<T, short>) return HUDDLE_INT16;
  if (is_any_of<T, int, long, long long>) return sizeof(T) == 4 ? HUDDLE_INT32 : HUDDLE_INT64;
  if (is_any_of<T, unsigned char, std::byte>) return HUDDLE_UINT8;
  if (std::same_as<T, unsigned short>) return HUDDLE_UINT16;
  if (is_any_of<T, unsigned, unsigned long, unsigned long long>) {
    return sizeof(T) == 4 ? HUDDLE_UINT32 : HUDDLE_UINT64;
  }
  return {};
}

}  // namespace detail

/// The dtype of T, or 0 if it has none. Specialise it for a type that has a dtype's layout:
///
///   template <> inline constexpr huddle_dtype huddle::dtype_of<__half> = HUDDLE_FLOAT16;
template <class T>
inline constexpr huddle_dtype dtype_of = detail::builtin_dtype<T>();

namespace detail {

template <class Range>
inline constexpr huddle_dtype dtype_in = dtype_of<std::ranges::range_value_t<Range>>;

template <class Range>
inline constexpr bool has_dtype = dtype_in<Range> != huddle_dtype();

template <class Range, class Source>
inline constexpr bool can_hold =
    dtype_in<Range> == dtype_in<Source> &&
    !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;

template <class Range>
concept Input =
    std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> && has_dtype<Range>;

template <class Range, class Source = Range>
concept Output = Input<Range> && can_hold<Range, Source>;

/// Not a temporary container, which would be gone before an asynchronous call ends.
template <class... Ranges>
concept Lasting = (std::ranges::borrowed_range<Ranges> && ...);

}  // namespace detail

/// A timeout that never runs out.
inline constexpr std::chrono::milliseconds kForever{-1};

/// As huddle_join_options. Zero and empty mean the default.
struct JoinOptions {
  int rank = 0;
  int size = 0;
  std::string name{};
  std::string store_url{};
  std::chrono::milliseconds timeout{0};
};

/// As huddle_call_options.
struct CallOptions {
  std::chrono::milliseconds timeout{0};
  double scale = 1;
  huddle_algorithm algorithm = HUDDLE_ALGORITHM_AUTO;
};

/// An array in huddle_alloc memory, which the daemon uses in place. It starts uninitialised, and
/// may be destroyed while a call is using it.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 64);

 public:
  Buffer() = default;
  explicit Buffer(std::size_t count) : size_(count) {
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) {
      throw Error(HUDDLE_ERROR_QUOTA,
                  "a buffer of " + std::to_string(count) + " elements does not fit in memory");
    }
    void* memory = nullptr;
    detail::check(huddle_alloc(count * sizeof(T), &memory));
    data_ = static_cast<T*>(memory);
  }
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer() { huddle_free(data_); }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  T* data() noexcept { return data_; }
  const T* data() const noexcept { return data_; }
  T* begin() noexcept { return data_; }
  const T* begin() const noexcept { return data_; }
  T* end() noexcept { return data_ + size_; }
  const T* end() const noexcept { return data_ + size_; }
  T& operator[](std::size_t index) noexcept { return data_[index]; }
  const T& operator[](std::size_t index) const noexcept { return data_[index]; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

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

  /// Lets the call finish unwatched. Memory other than a Buffer must last until it has.
  void detach() noexcept { huddle_request_free(std::exchange(handle_, nullptr)); }

 private:
  friend class Group;
  explicit Request(const std::shared_ptr<huddle_group>& group) : group_(group) {}

  huddle_request* handle_ = nullptr;
  std::weak_ptr<huddle_group> group_;
  int exceptions_at_birth_ = std::uncaught_exceptions();
};

/// One rank's place in a group. Destroying it leaves the group.
class Group {
 public:
  /// Returns once every rank has joined.
  [[nodiscard]] static Group join(const JoinOptions& options = {}) {
    huddle_join_options plain = HUDDLE_JOIN_OPTIONS_INIT;
    plain.rank = options.rank;
    plain.size = options.size;
    plain.name = options.name.empty() ? nullptr : options.name.c_str();
    plain.store_url = options.store_url.empty() ? nullptr : options.store_url.c_str();
    plain.timeout_ms = options.timeout.count();
    huddle_group* handle = nullptr;
    detail::check(huddle_join(&plain, &handle));
    return Group(handle);
  }

  /// No group. Calls on it throw, as on one that was left or moved from.
  Group() = default;
  /// Takes over a handle from huddle_join.
  explicit Group(huddle_group* handle) {
    if (handle != nullptr) handle_.reset(handle, huddle_leave);
  }
  Group(Group&&) noexcept = default;
  Group& operator=(Group&&) noexcept = default;

  int rank() const noexcept { return huddle_rank(handle()); }
  int size() const noexcept { return huddle_size(handle()); }
  /// For the C API. The group still owns it.
  huddle_group* handle() const noexcept { return handle_.get(); }

  /// Waits for this rank's pending calls. Their requests stay valid.
  void leave() noexcept { handle_.reset(); }
  /// Fails the group on every rank, and returns once this rank's pending calls have ended.
  void abort() { detail::check(huddle_abort(handle())); }

  /// In place, on any contiguous range: a span, vector, array or Buffer.
  template <detail::Output Data>
  void allreduce(Data&& data, huddle_op op = HUDDLE_SUM, const CallOptions& options = {}) {
    allreduce(data, data, op, options);
  }
  template <detail::Input In, detail::Output<In> Out>
  void allreduce(In&& in, Out&& out, huddle_op op = HUDDLE_SUM, const CallOptions& options = {}) {
    allreduce(std::ranges::data(in), std::ranges::data(out), equal_count(in, out, op),
              detail::dtype_in<In>, op, options);
  }
  /// For a dtype that is known only at run time.
  void allreduce(const void* in, void* out, std::size_t count, huddle_dtype dtype, huddle_op op,
                 const CallOptions& options = {}) {
    const huddle_call_options plain = to_c(options);
    detail::check(huddle_allreduce(handle(), in, out, count, dtype, op, &plain, nullptr));
  }

  template <detail::Output Data>
  Request allreduce_async(Data&& data, huddle_op op = HUDDLE_SUM,
                          const CallOptions& options = {}) requires detail::Lasting<Data> {
    return allreduce_async(data, data, op, options);
  }
  template <detail::Input In, detail::Output<In> Out>
  Request allreduce_async(In&& in, Out&& out, huddle_op op = HUDDLE_SUM,
                          const CallOptions& options = {}) requires detail::Lasting<In, Out> {
    return allreduce_async(std::ranges::data(in), std::ranges::data(out), equal_count(in, out, op),
                           detail::dtype_in<In>, op, options);
  }
  Request allreduce_async(const void* in, void* out, std::size_t count, huddle_dtype dtype,
                          huddle_op op, const CallOptions& options = {}) {
    const huddle_call_options plain = to_c(options);
    Request request(handle_);
    detail::check(huddle_allreduce(handle(), in, out, count, dtype, op, &plain, &request.handle_));
    return request;
  }

  void barrier(const CallOptions& options = {}) {
    const huddle_call_options plain = to_c(options);
    detail::check(huddle_barrier(handle(), &plain, nullptr));
  }
  Request barrier_async(const CallOptions& options = {}) {
    const huddle_call_options plain = to_c(options);
    Request request(handle_);
    detail::check(huddle_barrier(handle(), &plain, &request.handle_));
    return request;
  }

 private:
  static huddle_call_options to_c(const CallOptions& options) {
    huddle_call_options plain = HUDDLE_CALL_OPTIONS_INIT;
    plain.timeout_ms = options.timeout.count();
    plain.scale = options.scale;
    plain.algorithm = options.algorithm;
    return plain;
  }

  template <class In, class Out>
  std::size_t equal_count(In& in, Out& out, huddle_op op) {
    const std::size_t inputs = std::ranges::size(in);
    const std::size_t outputs = std::ranges::size(out);
    if (inputs == outputs) return inputs;
    // The call must fail on every rank, or their call would pair with this rank's next one.
    huddle_request* rejected = nullptr;
    huddle_allreduce(handle(), nullptr, nullptr, std::max(inputs, outputs), detail::dtype_in<In>,
                     op, nullptr, &rejected);
    huddle_request_free(rejected);
    throw Error(HUDDLE_ERROR_ARGUMENT,
                "allreduce failed: rank " + std::to_string(rank()) + " passed an input of " +
                    std::to_string(inputs) + " elements and an output of " +
                    std::to_string(outputs),
                rank());
  }

  /// Shared only so that a request can tell whether its group is still there.
  std::shared_ptr<huddle_group> handle_;
};

}  // namespace huddle
