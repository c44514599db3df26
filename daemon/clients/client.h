#pragma once

#include <sys/socket.h>

#include <functional>
#include <optional>
#include <unordered_map>
#include <variant>

#include "base/unix_channel.h"
#include "daemon/cluster/cluster.h"
#include "daemon/cuda/imports.h"
#include "daemon/groups/groups.h"
#include "daemon/jobs/pending_join.h"
#include "daemon/keys/group_secret.h"
#include "daemon/status/inspector.h"

namespace huddle::daemon {

/// One connection to the Unix socket. It is one rank of one group, with the memory that the rank
/// has shared, or else one status query, or a CUDA helper until that has introduced itself.
class Client final : private Member {
 public:
  /// `on_gone` is called once from the event loop, and must destroy the client.
  Client(EventLoop& loop, Cluster& cluster, Groups& groups, Inspector& inspector, Account& account,
         pid_t pid, Charge as_connection, Descriptor socket, std::function<void()> on_gone);
  Client(const Client&) = delete;
  ~Client();  // NOLINT(bugprone-exception-escape)

  bool is_a_rank() const { return greeted_ && !status_query_ && !asks_for_records_; }

 private:
  using Segment = std::variant<std::shared_ptr<const shm::Mapping>, StatusError>;

  /// Rank 0's request, while the group's secret is being encrypted for the other nodes.
  struct FirstAttach {
    shm::Attach request;
    SecretEncryptor encryptor;
  };

  void reply(const shm::Reply& message, std::span<const int> descriptors) override;
  std::shared_ptr<const shm::Mapping> segment(std::uint64_t id) override;
  std::shared_ptr<const GpuObject> exported(std::uint64_t id) override { return imports_.find(id); }
  std::string_view gpu_fault() const override { return imports_.fault(); }
  pid_t pid() const override { return pid_; }
  void belongs_to(Group* group) override { group_ = group; }

  void watch_process();
  /// Runs `work`, and refuses the client if it throws.
  void guarded(const auto& work);
  void read_requests();
  std::optional<std::string> receive();
  /// Counts a request that a rank makes only a few times, and throws if there have been too many.
  void count_setup_request();
  void claim_for_a_group();
  void on(const shm::Hello& hello);
  void on(const shm::Listen& listen);
  void on(const shm::Attach& attach);
  void continue_first_attach();
  void on(const shm::FindRoster& wanted);
  void on(const shm::AddSegment& add);
  void on(const shm::DropSegment& drop) { segments_.erase(drop.id); }
  void on(const shm::Leave& leave);
  void on(const shm::Shrink& shrink);
  void on(const shm::AddExport& add);
  void on(const shm::DropExport& drop) { imports_.drop(drop); }
  void on(const shm::HelperStarted& answer) { imports_.on(answer); }
  void on(const shm::Present& answer) { imports_.on(answer); }
  void on(const shm::ServeAsHelper& offer);
  void on(const shm::Inspect& inspect);
  void on(const shm::ControlSegmentMapped& mapped);
  void on(const shm::CannotShrink& notice);
  void on(const shm::FindRank& wanted);
  void on(const shm::FindRecord& wanted);
  void on(const shm::WaitingToJoin& wait);

  void reply(const shm::Reply& message) { reply(message, {}); }
  void on_end_of_stream();
  /// Drops a client that is alive, as far as the daemon knows. In the group's error, `reason`
  /// follows the rank's name.
  void drop(const std::string& reason);
  void close();
  void on_closed();
  shm::Welcome welcome(shm::NodeInfo node) const;

  EventLoop& loop_;
  Cluster& cluster_;
  Groups& groups_;
  Inspector& inspector_;
  Account& account_;
  const pid_t pid_;
  Charge as_connection_;
  Charge for_buffer_;
  UnixChannel channel_;
  std::optional<Watch> socket_watch_;
  Descriptor process_;
  std::optional<Watch> process_watch_;
  Timer resume_;
  Timer encrypt_;
  const std::function<void()> on_gone_;
  Timer gone_;
  /// Set while a rank that has left waits for its group's last data to arrive at the other nodes.
  DeliveryCheck is_delivered_;
  std::chrono::microseconds delivery_poll_{500};
  std::optional<Timer> refuse_shrink_;
  std::optional<Countdown> exit_overdue_;

  bool greeted_ = false;
  int setup_requests_ = 0;
  bool claimed_ = false;
  bool asks_for_records_ = false;
  /// How many requests have been read in this turn of the event loop.
  int requests_read_ = 0;
  /// How the rank has left. If this is empty when the client is destroyed, the process has died.
  std::optional<shm::Leave> left_;
  bool closing_ = false;
  Group* group_ = nullptr;
  std::unordered_map<std::uint64_t, Segment> segments_;
  cuda::Imports imports_;
  Joiners::Entry as_joiner_;
  std::optional<PendingJoin> pending_join_;
  std::optional<RosterRequests::Request> roster_request_;
  std::unique_ptr<FirstAttach> first_attach_;
  std::optional<Inspector::StatusQuery> status_query_;
};

}  // namespace huddle::daemon
