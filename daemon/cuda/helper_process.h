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

/// The daemon's end of one helper process. Every request gets a reply. If the helper does not give
/// one, the request fails, but only after the process has exited and so can touch no more memory.
class HelperProcess {
 public:
  struct Launch {
    std::string program;
    std::vector<std::string> arguments;
    /// Whether CUDA_VISIBLE_DEVICES is removed from the helper's environment.
    bool sees_all_gpus = false;
    /// A helper that has requests pending, and sends no reply for this long, is killed.
    std::chrono::milliseconds timeout{};
  };
  using OnReply = std::function<void(const HelperReply&)>;
  /// Called when the helper has exited. `fault` says why, and is empty after a clean `stop`. The
  /// callback may destroy this object.
  using OnExit = std::function<void(const std::optional<std::string>& fault)>;

  HelperProcess(EventLoop& loop, const Launch& launch, OnExit on_exit);
  HelperProcess(const HelperProcess&) = delete;
  ~HelperProcess();

  /// Whether the helper still accepts requests.
  bool is_serving() const { return !stopping_ && !fault_; }
  /// `on_reply` is called later, from the event loop. `descriptor` must stay open until then.
  void request(decltype(HelperRequest::content) content, OnReply on_reply, int descriptor = -1);
  /// Makes the helper exit after it has read the requests made so far.
  void stop();

 private:
  struct Pending {
    OnReply on_reply;
    /// The index of the request's type. An Await has no timeout, and an Open has a longer one.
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
