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
    std::chrono::milliseconds patience{};
  };
  using OnAnswer = std::function<void(const Answer&)>;
  /// Is given why the helper ended, unless it was dismissed. It may destroy this.
  using OnExit = std::function<void(const std::optional<std::string>& fault)>;

  HelperProcess(EventLoop& loop, const Launch& launch, OnExit on_exit);
  HelperProcess(const HelperProcess&) = delete;
  ~HelperProcess();

  /// Whether it is worth giving orders to.
  bool is_serving() const { return !dismissed_ && !fault_; }
  /// `on_answer` is called later, from the loop. `descriptor` must last until then.
  void order(decltype(HelperRequest::content) content, OnAnswer on_answer, int descriptor = -1);
  /// It exits when it has taken the orders so far.
  void dismiss();

 private:
  struct Pending {
    OnAnswer on_answer;
    /// An Await has no limit, and an Open a longer one.
    std::size_t kind;
  };

  void write();
  void read();
  void check_patience();
  void kill(std::string why);
  void reap();

  EventLoop& loop_;
  const std::chrono::milliseconds patience_;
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
  Time heard_;
  bool dismissed_ = false;
  std::optional<std::string> fault_;
};

}  // namespace huddle::daemon::cuda
