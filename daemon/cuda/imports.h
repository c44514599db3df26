#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "daemon/cuda/helper_client.h"
#include "shm/messages/messages.h"

namespace huddle::daemon::cuda {

/// The GPU allocations and events that one client has exported to the daemon, by the client's ids
/// for them.
class Imports {
 public:
  using Reply = std::function<void(const shm::Reply&)>;

  Imports(HelperClient& client, pid_t pid, Reply reply)
      : client_(client), state_(std::make_shared<State>(State{pid, std::move(reply)})) {}

  /// Both reply to the client, now or later. They throw if the client breaks the protocol.
  void add(const shm::AddExport& request);
  void drop(const shm::DropExport& request);
  /// Throws unless the export exists and has been opened.
  HelperClient::Object find(std::uint64_t id) const;

 private:
  struct Entry {
    HelperClient::Object object;
    bool is_open = false;
  };
  /// The helper's replies may arrive after the client has gone, so callbacks hold weak pointers to
  /// the state.
  struct State {
    pid_t pid;
    Reply reply;
    std::unordered_map<std::uint64_t, Entry> entries;
    std::size_t unanswered = 0;
    bool has_warned = false;

    void settle(std::uint64_t id, const std::optional<std::string>& failure);
  };

  void count_request();

  HelperClient& client_;
  const std::shared_ptr<State> state_;
};

}  // namespace huddle::daemon::cuda
