#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "daemon/cuda/helper_client.h"
#include "shm/messages/messages.h"

namespace huddle::daemon::cuda {

/// The GPU memory and the events that one client has exported.
class Imports {
 public:
  using Reply = std::function<void(const shm::Reply&)>;

  Imports(HelperClient& client, pid_t pid, Reply reply)
      : client_(client), state_(std::make_shared<State>(State{pid, std::move(reply)})) {}

  /// Both are answered, now or later. They throw if the client breaks the protocol.
  void add(const shm::AddExport& request);
  void drop(const shm::DropExport& request);
  /// Throws unless it is open.
  HelperClient::Object find(std::uint64_t id) const;

 private:
  struct Entry {
    HelperClient::Object object;
    bool is_open = false;
  };
  /// The helper's answers may come after the client has gone.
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
