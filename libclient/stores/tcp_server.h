#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "libclient/stores/store.h"
#include "libclient/stores/unshared_descriptor.h"

namespace huddle::client {

using Listeners = std::list<UnsharedDescriptor>;

/// A store in this process's memory, which a thread serves to TcpStore clients. The process itself
/// uses it directly.
class TcpServer final : public Store {
 public:
  TcpServer(Listeners listeners, std::string url);
  ~TcpServer() override;

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> wait_get(const std::string& key, Time deadline) override;
  void remove(const std::string& key) override;
  std::string url() const override { return url_; }

  /// Returns once all clients have hung up or have been quiet for a moment.
  void linger();

 private:
  /// An encoded reply, ready to send. Values are kept in this form, so all readers share one copy.
  using Frame = std::shared_ptr<const std::string>;

  struct Client {
    std::unique_ptr<UnsharedDescriptor> socket;
    std::string input;
    Frame output;
    std::size_t sent = 0;
    std::optional<std::string> awaited;
    /// The deadline for the client's handshake, and after that for its current wait.
    Time deadline = kNever;
    bool is_greeted = false;
  };

  // These run with mutex_ held, and identify a client by its descriptor.
  void accept_from(int listener);
  void refuse(int fd, std::size_t limit);
  void serve_client(int fd);
  bool handle_input(int fd, Client& client);
  void answer(int fd, Frame frame);
  void flush(int fd);
  void stop_waiting(int fd, Client& client);
  void drop(int fd);
  void expire();
  void put(const std::string& key, const std::string& value);
  void erase(const std::string& key);
  bool watch(int operation, int fd, std::uint32_t events) const;

  void serve();

  const Listeners listeners_;
  const std::string url_;
  const UnsharedDescriptor epoll_;
  const UnsharedDescriptor stop_;
  const Frame empty_reply_;

  std::mutex mutex_;
  /// Signalled when a value is set or a client leaves.
  std::condition_variable changed_;
  std::map<std::string, Frame> values_;
  std::size_t held_bytes_ = 0;
  std::map<int, Client> clients_;
  std::size_t strangers_ = 0;
  std::set<std::pair<std::string, int>> waiters_;
  std::set<std::pair<Time, int>> deadlines_;
  Time last_request_;
  /// When to resume accepting connections, if that is paused.
  Time resume_ = kNever;
  std::thread thread_;
};

}  // namespace huddle::client
