#include "daemon/clients/client.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>

#include <csignal>

#include "base/codec.h"
#include "base/linux.h"
#include "base/machine.h"
#include "daemon/runtime/log.h"
#include "diagnosis/records/record_store.h"

namespace huddle::daemon {
namespace {

/// libhuddle's segments grow geometrically, so it needs a few dozen at most.
constexpr std::size_t kMaxSegments = 1024;
/// This is more than a socket's buffer holds, so one turn of the event loop reads all that was sent
/// before the turn began.
constexpr int kMaxRequestsPerTurn = 2048;
/// The limit in bytes for any request but Attach, which comes only once.
constexpr std::size_t kMaxSmallRequest = 4096;
constexpr int kMaxSetupRequests = 16;
constexpr std::chrono::milliseconds kExitGrace{500};
constexpr std::chrono::microseconds kLongestDeliveryPoll{50'000};
/// This is SO_PEERPIDFD, from Linux 6.5 on. Unlike a pid, it works across PID namespaces.
constexpr int kPeerPidfd = 77;

}  // namespace

void Client::guarded(const auto& work) {
  try {
    work();
  } catch (const StatusError& error) {
    log::warn("refused pid ", pid_, ": ", error.message);
    reply(error);
    drop("was refused by its daemon: " + error.message);
  } catch (const std::bad_alloc&) {
    drop("ran the daemon out of memory");
  }
}

Client::Client(EventLoop& loop, Cluster& cluster, Groups& groups, Inspector& inspector,
               Account& account, pid_t pid, Charge as_connection, Descriptor socket,
               std::function<void()> on_gone)
    : loop_(loop),
      cluster_(cluster),
      groups_(groups),
      inspector_(inspector),
      account_(account),
      pid_(pid),
      as_connection_(std::move(as_connection)),
      channel_(std::move(socket),
               [this](Descriptor unwanted) {
                 account_.discard(std::move(unwanted));
                 drop("sent its daemon a stray descriptor");
               }),
      socket_watch_(std::in_place, loop, channel_.fd(), EPOLLIN,
                    [this](std::uint32_t) { read_requests(); }),
      resume_(loop,
              [this] {
                if (std::exchange(requests_read_, 0) == kMaxRequestsPerTurn) read_requests();
              }),
      encrypt_(loop,
               [this] {
                 guarded([this] {
                   if (!closing_) continue_first_attach();
                 });
               }),
      on_gone_(std::move(on_gone)),
      gone_(loop, [this] { on_closed(); }),
      imports_(groups.services().gpus, account,
               [this](const shm::Reply& answer) { reply(answer); }) {
  watch_process();
}

// NOLINTNEXTLINE(bugprone-exception-escape): a RankLeft is never too large for a frame.
Client::~Client() {
  // The group releases the rank's buffers before the socket ends, and the rank relies on that.
  if (group_ != nullptr) group_->depart(*this, left_);
  socket_watch_.reset();
  closing_ = true;
  channel_.discard_descriptors();
  // Closing the socket closes any descriptors that are still in it, which can block. So the account
  // closes it on another thread.
  ::shutdown(channel_.fd(), SHUT_RDWR);
  account_.discard(channel_.release());
}

// A pidfd shows the death of the process. Its socket may not, because a child can have inherited
// it.
void Client::watch_process() {
  int fd = -1;
  socklen_t size = sizeof fd;
  if (getsockopt(channel_.fd(), SOL_SOCKET, kPeerPidfd, &fd, &size) != 0) {
    fd = open_pidfd(pid_);
  }
  process_.reset(fd);
  if (!process_) return;
  process_watch_.emplace(loop_, process_.get(), EPOLLIN, [this](std::uint32_t) {
    read_requests();
    close();
  });
}

void Client::read_requests() {
  guarded([this] {
    while (!closing_ && requests_read_ < kMaxRequestsPerTurn) {
      const auto message = receive();
      if (!message) {
        if (channel_.ended()) on_end_of_stream();
        return;
      }
      if (requests_read_++ == 0) resume_.set_after({});
      const auto request = decode<shm::Request>(*message);
      if (!greeted_ && !std::holds_alternative<shm::Hello>(request)) {
        throw StatusError(HUDDLE_ERROR_VERSION, "a client must first say hello");
      }
      if (message->size() > kMaxSmallRequest && !std::holds_alternative<shm::Attach>(request)) {
        throw StatusError(HUDDLE_ERROR_ARGUMENT, "a request is too long");
      }
      std::visit([this](const auto& content) { on(content); }, request);
    }
  });
}

// A dying process closes its socket before it ends, and long before if it has much memory to free.
// But a live process may close it too, for example by exec. So the two are told apart first.
void Client::on_end_of_stream() {
  if (exit_overdue_) return;
  if (group_ == nullptr) return close();
  const std::optional<bool> is_exiting = huddle::is_exiting(pid_);
  if (is_exiting.value_or(!process_ && pid_ != 0 && kill(pid_, 0) != 0 && errno == ESRCH)) {
    return close();
  }
  socket_watch_.reset();
  const char* reason = is_exiting.has_value() && process_
                           ? "closed its connection to the daemon"
                           : "died, or closed its connection to the daemon";
  exit_overdue_.emplace(loop_, kExitGrace, [this, reason] { drop(reason); });
}

std::optional<std::string> Client::receive() {
  auto message = channel_.receive(claimed_ ? kMaxSmallRequest : UnixChannel::kMaxMessageBytes);
  if (channel_.buffered() != for_buffer_.amount()) {
    for_buffer_ = {};
    for_buffer_ = account_.charge(Resource::kMemory, claimed_ ? 0 : channel_.buffered());
  }
  return message;
}

void Client::count_setup_request() {
  if (++setup_requests_ > kMaxSetupRequests) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "a client has introduced itself too often");
  }
}

void Client::claim_for_a_group() {
  as_joiner_.reset();
  pending_join_.reset();
  if (std::exchange(claimed_, true)) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "a connection serves only one group");
  }
}

shm::Welcome Client::welcome(shm::NodeInfo node) const {
  const Services& services = groups_.services();
  return {std::move(node), account_.user(), services.is_private,
          static_cast<std::uint32_t>(services.timeouts.peer.count())};
}

void Client::on(const shm::Hello& hello) {
  if (hello.protocol != shm::kClientProtocol) {
    throw StatusError(HUDDLE_ERROR_VERSION,
                      concat("libhuddle is ", quote(hello.release.substr(0, 32)), " (protocol ",
                             hello.protocol, "), but huddled is ", quote(shm::kRelease),
                             " (protocol ", shm::kClientProtocol, ")"));
  }
  count_setup_request();
  if (!std::exchange(greeted_, true)) as_joiner_ = inspector_.joiners.add(pid_, account_.user());
  reply(welcome(cluster_.info()));
}

void Client::on(const shm::Listen& listen) {
  count_setup_request();
  reply(welcome(cluster_.announce(listen)));
}

void Client::on(const shm::Attach& attach) {
  claim_for_a_group();
  if (!attach.wants_encrypted_secrets) {
    groups_.attach(*this, attach, account_, {});
    return roster_request_.reset();
  }
  first_attach_ = std::make_unique<FirstAttach>(
      FirstAttach{attach, SecretEncryptor(groups_.services().identity, attach.roster)});
  continue_first_attach();
}

void Client::continue_first_attach() {
  if (!first_attach_->encryptor.advance()) return encrypt_.set_after(std::chrono::microseconds(1));
  const std::unique_ptr<FirstAttach> done = std::move(first_attach_);
  groups_.attach(*this, std::move(done->request), account_, {done->encryptor.copies()});
}

void Client::on(const shm::FindRoster& wanted) {
  count_setup_request();
  const RosterRequests::Key key{account_.user(), wanted.round};
  if (claimed_ || groups_.send_roster(*this, key)) return;
  roster_request_.emplace(groups_.roster_requests(), loop_, static_cast<Member&>(*this), key,
                          std::chrono::milliseconds(wanted.patience_ms));
}

void Client::on(const shm::Shrink& shrink) {
  claim_for_a_group();
  groups_.shrink(*this, shrink, account_);
}

void Client::on(const shm::ControlSegmentMapped& /*mapped*/) {
  if (group_ != nullptr) group_->note_control_segment_mapped(*this);
}

// This fails the group, which is on the stack if `segment` is reading the requests. So it is done
// from the event loop, where it still precedes the client's departure.
void Client::on(const shm::CannotShrink& notice) {
  refuse_shrink_.emplace(loop_, [this, obstacle = notice.obstacle] {
    if (group_ != nullptr) group_->refuse_shrink(*this, obstacle);
  });
  refuse_shrink_->set(Time());
}

void Client::on(const shm::FindRank& wanted) {
  count_setup_request();
  shm::FoundRank answer;
  for (const Group* group : groups_.all()) {
    if (const auto pid = group->find_rank(wanted, account_.user())) answer.pids.push_back(*pid);
  }
  reply(answer);
}

void Client::on(const shm::WaitingToJoin& wait) {
  if (claimed_ || wait.wait.absent.size() > shm::JoinWait::kMaxAbsent) return;
  if (pending_join_) return pending_join_->update(wait.wait);
  std::shared_ptr<Job> job = groups_.jobs().find(account_.user(), wait.job);
  if (job && job->local.is_here(wait.global_rank)) {
    pending_join_.emplace(std::move(job), static_cast<Member&>(*this), wait);
  }
}

void Client::on(const shm::FindRecord& wanted) {
  count_setup_request();
  asks_for_records_ = true;
  as_joiner_.reset();
  const auto paths = diagnosis::RecordStore(account_.user()).list();
  const Descriptor file(
      wanted.place < paths.size() ? ::open(paths[wanted.place].c_str(), O_RDONLY | O_CLOEXEC) : -1);
  if (!file) return reply(shm::FoundRecord{});
  reply(shm::FoundRecord{paths[wanted.place]}, std::array{file.get()});
}

void Client::on(const shm::Inspect& inspect) {
  claim_for_a_group();
  status_query_.emplace(
      inspector_, inspect, account_.user(), [this](const shm::DaemonStatus& status) {
        try {
          const Descriptor segment = shm::create_segment_with("huddle-status", encode(status));
          reply(shm::StatusReply{}, std::array{segment.get()});
        } catch (const StatusError& error) {
          reply(error);
        }
      });
}

void Client::on(const shm::AddSegment& add) {
  Descriptor memfd = channel_.take_descriptor();
  try {
    // The kernel drops a descriptor that the receiver has no room for.
    if (!memfd) throw system_error("cannot receive its segment", EMFILE);
    segments_[add.id] = account_.map(memfd);
  } catch (const StatusError& error) {
    segments_[add.id] = error;
    account_.discard(std::move(memfd));
    // The client is dropped, or it could fill the daemon with descriptors that wait to be closed.
    if (account_.has_close_backlog()) throw;
  }
  if (segments_.size() > kMaxSegments) {
    throw StatusError(HUDDLE_ERROR_QUOTA,
                      concat("a rank may share only ", kMaxSegments, " segments"));
  }
}

void Client::on(const shm::AddExport& add) {
  if (group_ == nullptr) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "only a rank of a group may export GPU memory");
  }
  imports_.add(add, group_->job()->local.info().id);
}

void Client::on(const shm::ServeAsHelper& offer) {
  claim_for_a_group();
  cuda::HelperClient* owner = groups_.services().gpus.awaiting(account_.user(), offer.ticket);
  if (owner == nullptr) {
    reply(shm::HelperAccepted{});
  } else {
    socket_watch_.reset();
    process_watch_.reset();
    owner->accept({channel_.release(), std::move(process_), std::move(as_connection_)});
  }
  close();
}

void Client::on(const shm::Leave& leave) {
  if (pending_join_ && leave.cause) pending_join_->fail(*leave.cause);
  left_ = leave;
  close();
}

std::shared_ptr<const shm::Mapping> Client::segment(std::uint64_t id) {
  auto found = segments_.find(id);
  if (found == segments_.end() || std::holds_alternative<StatusError>(found->second)) {
    // The rank sent the segment before it posted the call, so if it exists it is in the socket.
    read_requests();
    found = segments_.find(id);
  }
  if (found == segments_.end())
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "its segment is not shared");
  if (const auto* error = std::get_if<StatusError>(&found->second)) throw StatusError(*error);
  return std::get<0>(found->second);
}

void Client::reply(const shm::Reply& message, std::span<const int> descriptors) {
  // Replies are few and small, so a client with no room for one is not reading. But one that has
  // closed its end may have said why, so its socket is left to be read to the end.
  if (channel_.send(encode(message), descriptors, Time())) return;
  if (!await(channel_.fd(), POLLRDHUP, Time())) drop("takes no message from its daemon");
}

void Client::drop(const std::string& reason) {
  if (!closing_) left_ = shm::Leave{.cause = StatusError(HUDDLE_ERROR_RANK_LOST, reason)};
  close();
}

// The client is destroyed later, from the event loop, because its group may be on the stack.
void Client::close() {
  if (!std::exchange(closing_, true)) gone_.set(Time());
}

void Client::on_closed() {
  if (group_ != nullptr && left_ && left_->awaits_delivery) {
    socket_watch_.reset();
    process_watch_.reset();
    Group& group = *std::exchange(group_, nullptr);
    group.depart(*this, left_);
    is_delivered_ = group.watch_delivery();
  }
  // A rank that has closed its end is no longer waiting.
  if (is_delivered_ && !is_delivered_() && !await(channel_.fd(), POLLRDHUP, Time())) {
    gone_.set_after(delivery_poll_);
    delivery_poll_ = std::min(delivery_poll_ + delivery_poll_ / 4, kLongestDeliveryPoll);
    return;
  }
  const std::function<void()> destroy = on_gone_;
  destroy();
}

}  // namespace huddle::daemon
