#pragma once

#include <huddle/huddle.h>

#include <memory>
#include <optional>
#include <string>

#include "python/arrays/errors.h"
#include "python/arrays/interpreter.h"

namespace huddle::arrays {

/// Converts seconds for the C API, in which 0 means the default and a negative value no limit.
std::int64_t timeout_ms(std::optional<double> seconds);

/// huddle.Group, but for its calls, which calls.h has. Its methods need the GIL.
class Group {
 public:
  using Name = std::optional<std::string>;

  static Group join(std::optional<int> rank, std::optional<int> size, const Name& name,
                    const Name& store, std::optional<double> timeout, const Name& job,
                    bool allow_minority);
  Group(Group&&) = default;
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }

  std::optional<Group> split(std::optional<int> color, int key, const Name& name);
  Group shrink();
  Group grow(std::optional<int> size, const Name& store, std::optional<double> timeout);

  void check_health();
  /// Does nothing once the group has been left.
  void abort();
  /// Aborts the group because of a call whose failure nobody has seen. Later calls report it.
  void fail(const Failure& unseen);
  void throw_unseen_failure();
  /// Notes that the program is being given a call's failure, which may be the whole group's.
  void note_error();
  /// Throws a failure that nobody has seen.
  void leave();
  /// Ends a `with` block. After an exception, it does not wait for calls that may never end.
  void exit(bool has_raised);

  /// Releases the GIL, and keeps other threads from leaving the group meanwhile.
  class Use {
   public:
    explicit Use(Group& group) : handle_(group.handle()) {}
    Use(const Use&) = delete;
    ~Use() { handle_.reset(); }

    huddle_group* get() const { return handle_.get(); }

   private:
    std::shared_ptr<huddle_group> handle_;
    const WithoutGil released_;
  };

  /// The calls whose end has not been collected.
  std::size_t pending_calls = 0;

 private:
  explicit Group(huddle_group* joined);

  /// Throws if the group has been left, or has a failure that nobody has seen.
  const std::shared_ptr<huddle_group>& handle();
  /// Leaves, and waits for the pending calls.
  void release();
  /// Runs a function of the C API that makes a group of this one's ranks.
  std::optional<Group> derive(const auto& make);

  /// Null once left. Its last owner leaves the group, without the GIL.
  std::shared_ptr<huddle_group> handle_;
  int rank_;
  int size_;
  std::optional<Failure> unseen_failure_;
  /// Once the program knows that the group has failed, it need not hear of each dropped call.
  bool is_failure_known_ = false;
};

}  // namespace huddle::arrays
