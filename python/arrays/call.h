#pragma once

#include <huddle/huddle.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "python/arrays/completion.h"
#include "python/arrays/errors.h"
#include "python/arrays/interpreter.h"
#include "python/arrays/operand.h"

namespace huddle::arrays {

class Group;

/// One call of the C API on arrays. It keeps them alive until it has ended. Its methods need the
/// GIL, and release it while they wait.
class Call {
 public:
  /// Makes the C call from the fields below. It may run on any thread, without the GIL.
  using Issuer = huddle_status (*)(Call& call, huddle_group* group, huddle_request** request);

  Call(Group& group, Issuer issuer, bool is_collective);
  Call(const Call&) = delete;
  ~Call();

  // The arguments. Counts are in Huddle's elements.
  Operand in, out;
  /// For a sparse allreduce.
  Operand indices;
  huddle_dtype dtype = HUDDLE_UINT8;
  std::size_t count = 0;
  /// Empty unless the blocks are uneven.
  std::vector<std::size_t> counts, out_counts;
  huddle_op op = HUDDLE_SUM;
  /// The root, the destination or the source.
  int peer = 0;
  std::int64_t tag = 0;
  std::vector<std::int64_t> sparse_sizes;
  huddle_sparse_tensor sparse_in{};
  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;

  // The results.
  int sender = -1;
  huddle_sparse_tensor* sparse_out = nullptr;
  /// What the caller gets.
  nb::object result = nb::none();
  /// If set, this makes `result` once the call has succeeded.
  nb::object (*make_result)(Call& call) = nullptr;

  /// Records a bad argument. The call is still made, so that a collective fails on every rank.
  void refuse(std::string mistake);
  /// Issues the call, and returns its result.
  nb::object run();
  /// Issues the call, and returns at once. Throws if it is refused at once.
  void start();
  /// Returns whether a call that was started has ended by the deadline.
  bool await(Clock::time_point deadline);
  /// The result of a call that has ended. Throws its failure, or that of a dropped call.
  nb::object outcome();

  bool is_collected() const { return is_collected_; }
  /// Tells of the call's end without a waiter. Like a wait, this starts the timeout of a send or a
  /// receive.
  Completion& completion();
  /// Called when a call has ended and has no handle. If nobody has seen its failure, the group
  /// fails, so that the program does not go on with an output that was never written.
  void collect_unseen();

 private:
  /// These three run without the GIL.
  huddle_status issue(huddle_group* group);
  static void start_hook(void* context, huddle_request** slot);
  static void finish_hook(void* context, huddle_status status, int culprit, const char* message);

  /// Counts the call among the group's pending ones until it is collected.
  void count_as_pending();
  /// Takes the status with which the call has just ended on this thread.
  void collect(huddle_status status);

  Group& group_;
  /// Keeps the group from being left by the garbage collector while the call is pending.
  nb::object group_object_;
  const Issuer issuer_;
  const bool is_collective_;
  huddle_group* handle_ = nullptr;
  std::string mistake_;
  huddle_request* request_ = nullptr;
  std::shared_ptr<Completion> completion_;
  bool is_counted_ = false;
  bool is_collected_ = false;
  bool is_seen_ = false;
  std::optional<Failure> failure_;
};

/// huddle.Pending: the handle of a call that was made with wait=False.
class Pending {
 public:
  /// Starts the call.
  explicit Pending(std::unique_ptr<Call> call);
  Pending(Pending&&) = default;
  /// A call that is still pending goes on, and is released by `release_dropped` once it has ended.
  ~Pending();

  bool done() { return call_->await(Clock::time_point()); }
  nb::object wait(std::optional<double> timeout);
  void then_post(const Waker& waker, std::uint64_t token);

  /// Releases the calls whose handles were dropped and which have ended.
  static void release_dropped();

 private:
  std::unique_ptr<Call> call_;
};

}  // namespace huddle::arrays
