#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_set>
#include <vector>

#include "libclient/process/forks.h"
#include "shm/messages/daemon_socket.h"

namespace huddle::client {

/// One rank's socket to its daemon. Any thread may send, and one at a time may expect a reply.
class Connection final : public ForkWatcher {
 public:
  static constexpr std::chrono::milliseconds kCheckInterval{100};

  /// Connects, but sends nothing yet. Returns null if nothing listens at `path`.
  static std::shared_ptr<Connection> open(const std::string& path, Time deadline);

  /// Another connection to the same daemon, for another group. Throws if that daemon has gone.
  /// `check` is called at every kCheckInterval while the daemon does not answer, and may throw.
  std::shared_ptr<Connection> open_another(const std::function<void()>& check) const;

  /// The path of a daemon that this process is connected to, if any such path starts with `prefix`.
  static std::optional<std::string> find_path_in_use(std::string_view prefix);

  explicit Connection(const std::string& path);
  ~Connection();

  const std::string& path() const { return socket_.path(); }
  /// The same, in a form that stays valid if the program changes its directory.
  const std::string& absolute_path() const { return absolute_path_; }
  /// The user that the daemon runs as.
  uid_t daemon_uid() const { return socket_.daemon_uid(); }
  /// The daemon's latest description of itself.
  const shm::NodeInfo& node() const { return welcome_.node; }
  /// This process's uid, as the daemon sees it.
  std::uint32_t user() const { return welcome_.user; }

  /// The daemon's own peer timeout.
  std::uint32_t peer_timeout_ms() const { return welcome_.peer_timeout_ms; }

  /// Sends Hello or Listen, and waits for the Welcome.
  void request_welcome(const shm::Request& request, Time deadline);
  /// If the daemon accepts no message for 10 seconds, it is treated as gone: see `closed`.
  void send(const shm::Request& request);
  /// Tells the daemon, once, that the rank is leaving and has not died. See shm::Leave for `cause`.
  /// The destructor calls this too.
  void leave(std::optional<StatusError> cause = std::nullopt);
  /// A private daemon may be killed as soon as its job's ranks have exited, along with their
  /// container. From now on, leaving or exiting therefore waits up to `limit` until the other nodes
  /// have all that the group has sent them. Zero turns that off again.
  void await_delivery_on_leaving(Duration limit) {
    delivery_limit_ = welcome_.is_private ? limit : Duration();
  }
  /// The process has aborted a group, and so is probably on its way out of a hang. For a while,
  /// none of its groups then waits long for a delivery.
  static void note_abort();
  /// Waits for a reply of this type. Throws if the daemon refuses the request, is gone or is
  /// silent. `limit` is either a deadline, or a check function like that of `open_another`.
  template <class Reply>
  Reply expect(const auto& limit) {
    shm::Reply reply = receive(limit);
    if (auto* wanted = std::get_if<Reply>(&reply)) return std::move(*wanted);
    throw StatusError(HUDDLE_ERROR_SYSTEM, describe() + " sent an unexpected reply");
  }
  /// Takes the two descriptors that came with ControlSegmentReady. Returns the control segment's,
  /// and keeps the doorbell.
  Descriptor take_control_segment();
  /// Takes the next descriptor that came with the reply that `expect` last returned. Throws if this
  /// process was out of descriptors and could not receive it.
  Descriptor take_descriptor();
  int doorbell() const { return doorbell_.get(); }

  /// Makes sure that the daemon has the segment before it reads the next call. Returns true if the
  /// segment had to be sent, in which case the caller must later call `drop`.
  bool share(std::uint64_t segment, int fd);
  /// Makes the next `share` of the segment send it again.
  void mark_unshared(std::uint64_t segment);
  void drop(std::uint64_t segment);

  /// Any thread may call these two at any time. They never wait. The first gives an ExportAnswer, a
  /// StartHelper or a RollCall.
  std::optional<shm::Reply> take_gpu_message();
  std::optional<shm::Warning> take_warning();
  /// Whether shm::StillJoining has come since this was last called.
  bool take_sign_of_life() { return is_still_joining_.exchange(false); }

  /// Whether the daemon has closed its end, which it does only after releasing all segments.
  bool closed() const;
  /// "the daemon at PATH".
  std::string describe() const { return socket_.describe(); }

  void in_child() override;
  void at_exit() override;

 private:
  struct Received {
    shm::Reply reply;
    std::vector<Descriptor> descriptors;
  };

  void send_locked(const shm::Request& request, std::span<const int> descriptors = {});
  void await_delivery(Duration limit) const;
  shm::Reply receive(Time deadline);
  shm::Reply receive(const std::function<void()>& check);
  std::optional<shm::Reply> try_receive(Time deadline);
  /// Reads available replies until `queue` is not empty, and returns whether it got that far. The
  /// caller holds `receive_mutex_`.
  bool read_for(const auto& queue);
  template <class Message>
  std::optional<Message> take_from(std::vector<Message>& queue);

  shm::DaemonSocket socket_;
  const std::string absolute_path_;
  Descriptor doorbell_;
  shm::Welcome welcome_;

  std::mutex receive_mutex_;
  std::vector<Received> replies_;
  /// The descriptors of the last reply that have not been taken yet.
  std::vector<Descriptor> descriptors_;
  std::vector<shm::Reply> gpu_messages_;
  std::vector<shm::Warning> warnings_;
  std::atomic<bool> is_still_joining_ = false;

  std::mutex send_mutex_;
  std::unordered_set<std::uint64_t> shared_;
  bool has_left_ = false;
  std::atomic<Duration> delivery_limit_{};
};

}  // namespace huddle::client
