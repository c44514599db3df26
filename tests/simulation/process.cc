#include "tests/simulation/process.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/codec.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

thread_local Process* current_process = nullptr;

/// Reading the clock takes time, or else a thread that spins until a deadline would never get
/// there.
void on_clock_read() {
  advance_clock(std::chrono::microseconds(2));
  current_process->maybe_preempt();
}

}  // namespace

Process::Process(std::unique_ptr<Node>& node, daemon::Account& account)
    : node_(node),
      account_(account),
      cpu_(static_cast<int>(pick(3))),
      preemption_period_(std::array<std::size_t, 3>{2, 6, 40}[pick(3)]),
      reads_left_(pick(3) == 0 ? pick(8) : SIZE_MAX) {}

Process* Process::current() { return current_process; }

Actor& Process::start_thread(std::function<void()> body) {
  // The actor's own std::thread must be a real one, even if a simulated thread is the caller.
  Process* const caller = std::exchange(current_process, nullptr);
  Actor& actor = threads_.emplace_back(Time(), [this, body = std::move(body)] {
    current_process = this;
    set_clock_hook(on_clock_read);
    body();
    set_clock_hook(nullptr);
    current_process = nullptr;
  });
  current_process = caller;
  return *(threads_by_id_[actor.thread().get_id()] = &actor);
}

bool Process::step() {
  if (!node_ && !std::exchange(has_seen_daemon_die_, true)) {
    // The clients are not destroyed, because their destructors would act for the dead daemon.
    for (const Socket& socket : sockets_) shutdown(socket.daemon_end.get(), SHUT_RDWR);
  }
  const std::size_t first = pick(threads_.size());
  for (std::size_t i = 0; i < threads_.size(); ++i) {
    Actor& actor = threads_[(first + i) % threads_.size()];
    if (!actor.can_run()) continue;
    actor.take_turn();
    return true;
  }
  return false;
}

void Process::end(const std::optional<shm::Leave>& leave) {
  if (!node_) return;
  // The kernel closes a dead process's sockets in no particular order.
  if (pick(2) == 0) sockets_.reverse();
  for (Socket& socket : sockets_) {
    if (leave) {
      socket.own_end.send(encode(shm::Request(*leave)), {}, Time());
    } else {
      node_->request([&socket] { socket.client.reset(); });
    }
  }
}

bool Process::is_connected() const {
  return node_ && std::ranges::any_of(sockets_, [](auto& it) { return it.client.has_value(); });
}

bool Process::connect(int fd) {
  if (!node_) return false;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) != 0 ||
      dup3(ends[0], fd, O_CLOEXEC) < 0) {
    throw system_error("cannot make a socket pair");
  }
  sockets_.emplace_back(fd, ends[0], ends[1]);
  node_->request([this, &node = *node_, &socket = sockets_.back()] {
    socket.client.emplace(node.loop, node.cluster, node.groups, node.inspector, account_, getpid(),
                          daemon::Charge(), Descriptor(dup(socket.daemon_end.get())),
                          [&socket] { socket.client.reset(); });
  });
  return true;
}

void Process::on_close(int fd) {
  const auto socket = std::ranges::find(sockets_, fd, &Socket::library_fd);
  if (socket == sockets_.end()) return;
  socket->library_fd = -1;
  shutdown(socket->own_end.fd(), SHUT_RDWR);
}

bool Process::may_read(std::size_t bytes) {
  const bool may = reads_left_ != 0;
  reads_left_ -= may ? 1 : 0;
  (may ? has_read_a_block_ : was_refused_a_block_) |= bytes != 0;
  return may;
}

void Process::maybe_preempt() const {
  if (pick(preemption_period_) == 0) Actor::yield();
}

}  // namespace huddle::simulation
