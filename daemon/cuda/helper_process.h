#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/unix_channel.h"
#include "daemon/cuda/protocol.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon::cuda {

/// The daemon's end of one helper. Every order is answered: if not by the helper, then with a
/// failure once it has exited, and so can touch nothing more.
class HelperProcess {
 public:
  struct Launch {
    std::string program;
    std::vector<std::string> arguments;
    /// Whether CUDA_VISIBLE_DEVICES is kept from the helper.
    bool sees_all_gpus = false;
    /// A helper that owes an answer and gives none for this long is killed.
    std::chrono::milliseconds timeout{};
  };
  using OnReply = std::function<void(const HelperReply&)>;
  /// Is given why the helper ended, unless it was dismissed. It may destroy this.
  using OnExit = std::function<void(const std::optional<std::string>& fault)>;

  HelperProcess(EventLoop& loop, const Launch& launch, OnExit on_exit);
  HelperProcess(const HelperProcess&) = delete;
  ~HelperProcess();

  /// Whether it is worth giving orders to.
  bool is_serving() const { return !stopping_ && !fault_; }
  /// `on_reply` is called later, from the loop. `descriptor` must last until then.
  void request(decltype(HelperRequest::content) content, OnReply on_reply, int descriptor = -1);
  /// It exits when it has taken the orders so far.
  void stop();

 private:
  struct Pending {
    OnReply on_reply;
    /// An Await has no limit, and an Open a longer one.
    std::size_t kind;
  };

  void write();
  void read();
  void check_timeout();
  void kill(std::string why);
  void reap();

  EventLoop& loop_;
  const std::chrono::milliseconds timeout_;
  OnExit on_exit_;
  pid_t pid_ = 0;
  UnixChannel channel_{Descriptor()};
  Descriptor process_;
  std::optional<Watch> socket_watch_;
  std::optional<Watch> process_watch_;
  Timer watchdog_;

  std::uint64_t last_number_ = 0;
  std::map<std::uint64_t, Pending> pending_;
  std::deque<std::pair<std::string, int>> outbox_;
  Time last_reply_at_;
  bool stopping_ = false;
  std::optional<std::string> fault_;
};

}  // namespace huddle::daemon::cuda
