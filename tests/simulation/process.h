#pragma once

#include <deque>
#include <list>

#include "daemon/clients/client.h"
#include "tests/simulation/actor.h"
#include "tests/simulation/node.h"

namespace huddle::simulation {

/// A simulated process that can run the real libhuddle: its threads, and its sockets to the daemon
/// of its node. Each thread is an actor. system_calls.cc turns the library's blocking calls into
/// waits of those actors, and gives the seed its chances to preempt them.
///
/// A killed process's threads stay suspended for good, wherever they were. So a Process must never
/// be destroyed, and belongs in a forked child that ends with `_exit`.
class Process {
 public:
  /// `node` is null once the daemon has died.
  Process(std::unique_ptr<Node>& node, daemon::Account& account);
  Process(const Process&) = delete;

  /// The process that the calling thread belongs to, or null on the simulation's own thread.
  static Process* current();

  Actor& start_thread(std::function<void()> body);
  Actor& thread(std::thread::id id) { return *threads_by_id_.at(id); }
  /// Gives a turn to one of the threads that can run, and returns whether there was one.
  bool step();
  /// Ends the process at once. With `leave` it tells its daemon first, as libhuddle does at exit.
  void end(const std::optional<shm::Leave>& leave);

  /// Whether the daemon is alive and still holds a connection of this process.
  bool is_connected() const;

  // The process's own threads call these.
  /// Connects the socket `fd` to the node's daemon. Returns false if that has died.
  bool connect(int fd);
  /// If `fd` is such a socket, the daemon now sees its end.
  void on_close(int fd);
  /// Ends the calling thread's turn, if the seed says so.
  void maybe_preempt() const;
  /// Whether the kernel lets it read so many bytes of another process. The seed decides.
  bool may_read(std::size_t bytes);
  bool has_read_a_block() const { return has_read_a_block_; }
  bool was_refused_a_block() const { return was_refused_a_block_; }
  int cpu() const { return cpu_; }

 private:
  /// Copies of both ends are kept, so that the simulation can act for a process that is gone.
  struct Socket {
    Socket(int fd, int own_fd, int daemon_fd)
        : library_fd(fd), own_end(Descriptor(own_fd)), daemon_end(daemon_fd) {}

    /// The library's descriptor for `own_end`, or -1 once it has closed that.
    int library_fd;
    UnixChannel own_end;
    Descriptor daemon_end;
    std::optional<daemon::Client> client;
  };

  std::unique_ptr<Node>& node_;
  daemon::Account& account_;
  /// The library waits differently for a rank that shares its CPU.
  const int cpu_;
  /// A thread is preempted at one in so many of the places where it can be.
  const std::size_t preemption_period_;
  /// How many more reads of another process succeed.
  std::size_t reads_left_;
  bool has_read_a_block_ = false;
  bool was_refused_a_block_ = false;
  std::deque<Actor> threads_;
  std::map<std::thread::id, Actor*> threads_by_id_;
  std::list<Socket> sockets_;
  bool has_seen_daemon_die_ = false;
};

}  // namespace huddle::simulation
