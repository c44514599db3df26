#include "daemon/cuda/helper_process.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/codec.h"
#include "base/linux.h"
#include "base/spawn.h"

namespace huddle::daemon::cuda {
namespace {

using Content = decltype(HelperRequest::content);

/// Starting the driver and creating a context can take a minute on a machine with many GPUs.
constexpr std::chrono::milliseconds kOpenTimeout{120'000};
constexpr std::chrono::milliseconds kCheckInterval{250};

pid_t spawn_helper(const HelperProcess::Launch& launch, const Descriptor& socket) {
  Command command{.arguments = launch.arguments,
                  .program = launch.program,
                  .descriptors = {{kHelperSocket, socket.get()}}};
  if (launch.sees_all_gpus) command.environment["CUDA_VISIBLE_DEVICES"] = std::nullopt;
  const auto [pid, code] = spawn(command);
  if (code != 0) throw system_error("cannot start a CUDA helper", code);
  return pid;
}

}  // namespace

HelperProcess::HelperProcess(EventLoop& loop, const Launch& launch, OnExit on_exit)
    : loop_(loop),
      timeout_(launch.timeout),
      on_exit_(std::move(on_exit)),
      watchdog_(loop, [this] { check_timeout(); }) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("cannot start a CUDA helper");
  }
  channel_ = UnixChannel(Descriptor(ends[0]));
  pid_ = spawn_helper(launch, Descriptor(ends[1]));
  // The helper's end of the socket has just been closed, so this cannot run out of descriptors.
  process_.reset(open_pidfd(pid_));
  if (process_) process_watch_.emplace(loop, process_.get(), EPOLLIN, [this](auto) { reap(); });
  socket_watch_.emplace(loop, channel_.fd(), EPOLLIN, [this](std::uint32_t) {
    read();
    write();
  });
}

HelperProcess::~HelperProcess() {
  if (pid_ != 0) ::kill(pid_, SIGKILL);
}

void HelperProcess::request(Content content, OnReply on_reply, int descriptor) {
  if (watchdog_.when() == kNever) {
    last_reply_at_ = loop_.running_time();
    watchdog_.set_after(kCheckInterval);
  }
  pending_.emplace(++last_number_, Pending{std::move(on_reply), content.index()});
  outbox_.emplace_back(encode(HelperRequest{last_number_, std::move(content)}), descriptor);
  write();
}

void HelperProcess::stop() {
  stopping_ = true;
  last_reply_at_ = loop_.running_time();
  watchdog_.set_after(kCheckInterval);
  write();
}

void HelperProcess::write() {
  if (!socket_watch_) return;
  // A Unix socket is writable only while most of its buffer is free, so a request is written whole.
  for (; !outbox_.empty() && await(channel_.fd(), POLLOUT, Time()); outbox_.pop_front()) {
    const auto& [message, descriptor] = outbox_.front();
    if (!channel_.send(message, {&descriptor, descriptor >= 0 ? 1U : 0U}, Time())) {
      ::shutdown(channel_.fd(), SHUT_WR);
    }
  }
  socket_watch_->set_events(outbox_.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
  if (stopping_ && outbox_.empty()) ::shutdown(channel_.fd(), SHUT_WR);
}

void HelperProcess::read() {
  while (const auto message = channel_.receive()) {
    last_reply_at_ = loop_.running_time();
    const auto reply = decode<HelperReply>(*message);
    if (reply.number == HelperReply::kFatalError) {
      kill("met an error on a GPU: " + reply.failure.value_or(""));
    } else if (const auto request = pending_.extract(reply.number)) {
      request.mapped().on_reply(reply);
    }
  }
  if (!channel_.ended()) return;
  socket_watch_.reset();
  if (!stopping_) kill("died");
  watchdog_.set_after(kCheckInterval);
}

void HelperProcess::check_timeout() {
  // If there is no pidfd, this is where the helper's exit is noticed.
  siginfo_t status{};
  waitid(P_PID, static_cast<id_t>(pid_), &status, WEXITED | WNOHANG | WNOWAIT);
  if (status.si_pid != 0) return reap();
  // Read the replies first, because it may be the daemon that was frozen.
  read();

  const auto awaits = [this](const auto& test) {
    return std::any_of(pending_.begin(), pending_.end(),
                       [&](const auto& it) { return test(it.second.kind); });
  };
  if (pending_.empty() && is_serving()) return;
  watchdog_.set_after(kCheckInterval);
  if (is_serving() && !awaits([](std::size_t kind) { return kind != Content(Await{}).index(); })) {
    // Only Awaits are pending, and a rank's stream may take any time. A Ping tells a frozen helper
    // from one that is waiting.
    last_reply_at_ = loop_.running_time();
    return request(Ping{}, [](const HelperReply&) {});
  }
  const bool is_opening = awaits([](std::size_t kind) { return kind == Content(Open{}).index(); });
  const auto limit = is_opening ? std::max(timeout_, kOpenTimeout) : timeout_;
  if (loop_.running_time() - last_reply_at_ > limit) {
    kill("has not answered for " + in_seconds(limit.count()));
  }
}

void HelperProcess::kill(std::string why) {
  if (!fault_) fault_ = "the daemon's CUDA helper " + std::move(why);
  if (pid_ != 0) ::kill(pid_, SIGKILL);
}

void HelperProcess::reap() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  process_watch_.reset();
  read();
  socket_watch_.reset();
  watchdog_.set(kNever);
  if (!stopping_ || status != 0) kill("died");
  for (const auto& [number, request] : std::exchange(pending_, {})) {
    request.on_reply({number, fault_.value_or("the daemon's CUDA helper has exited")});
  }
  std::exchange(on_exit_, nullptr)(std::optional(fault_));
}

}  // namespace huddle::daemon::cuda
