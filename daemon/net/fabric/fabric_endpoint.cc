#include "daemon/net/fabric/fabric_endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cstring>

#include "daemon/net/fabric/provider.h"
#include "kernels/copy.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;
using Kind = FabricEndpoint::Operation::Kind;

constexpr std::size_t kPostedMessages = 32;
constexpr std::size_t kBuffersPerSlab = 64;
/// Some providers keep the top bits of a tag for themselves.
constexpr std::uint64_t kTagMask = (1ULL << 60) - 1;
constexpr auto kCheckInterval = 100ms;
/// How long a transfer that is not wanted may take to end by itself.
constexpr auto kGrace = 200ms;

constexpr std::size_t kPiecesPerFrame = kMaxFrameBytes / FabricEndpoint::kMaxMessageBytes;

/// RxM reads a payload that is larger than a message remotely. Over TCP, it crashes if a connection
/// ends during such a read.
std::size_t piece_bytes_for(const fi_info& device) {
  return device.fabric_attr->prov_name == std::string_view("tcp;ofi_rxm")
             ? FabricEndpoint::kMaxMessageBytes
             : kMaxFrameBytes;
}

bool is_unwanted(const FabricEndpoint::Operation& operation) {
  if (operation.kind == Kind::kReceiveMessage) return false;
  const Waiter* waiter = operation.frame ? operation.frame->send.waiter.get() : nullptr;
  return operation.user == nullptr || (operation.receive && operation.receive->is_revoked()) ||
         (waiter != nullptr && waiter->is_cancelled);
}

}  // namespace

FabricEndpoint::FabricEndpoint(EventLoop& loop, FabricInfo device, std::function<void()> wake_loop)
    : loop_(loop),
      device_(std::move(device)),
      wake_loop_(std::move(wake_loop)),
      piece_bytes_(piece_bytes_for(*device_)),
      fabric_(open_fid<fid_fabric>("open the network",
                                   [this](fid_fabric** made) {
                                     return Libfabric::load().fabric(device_->fabric_attr, made,
                                                                     nullptr);
                                   })),
      domain_(open_fid<fid_domain>("open the device",
                                   [this](fid_domain** made) {
                                     return fi_domain(fabric_.get(), device_.get(), made, nullptr);
                                   })),
      registrations_(loop, *domain_, std::min<std::size_t>(lockable_bytes() / 2, 16ULL << 30)),
      next_poll_(loop, [] {}),
      next_check_(loop, [this] { check_unwanted(); }) {}

FabricEndpoint::~FabricEndpoint() { close(StatusError(HUDDLE_ERROR_DAEMON_LOST, "it is closed")); }

void FabricEndpoint::open() {
  fi_av_attr peers{.type = FI_AV_UNSPEC};
  peers_ = open_fid<fid_av>("make an address table", [&](fid_av** made) {
    return fi_av_open(domain_.get(), &peers, made, nullptr);
  });
  fi_cq_attr queue{.size = 4096, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
  queue_ = open_fid<fid_cq>("make a completion queue", [&](fid_cq** made) {
    if (fi_cq_open(domain_.get(), &queue, made, nullptr) == 0) return 0;
    queue.wait_obj = FI_WAIT_NONE;
    return fi_cq_open(domain_.get(), &queue, made, nullptr);
  });
  Fid<fid_ep> endpoint = open_fid<fid_ep>("open an endpoint", [&](fid_ep** made) {
    return fi_endpoint(domain_.get(), device_.get(), made, nullptr);
  });
  Libfabric::check(fi_ep_bind(endpoint.get(), &peers_->fid, 0), "bind an endpoint");
  Libfabric::check(fi_ep_bind(endpoint.get(), &queue_->fid, FI_TRANSMIT | FI_RECV),
                   "bind an endpoint");
  Libfabric::check(fi_enable(endpoint.get()), "enable an endpoint");
  address_ = {.format = device_->addr_format};
  std::size_t size = address_.name.size();
  Libfabric::check(fi_getname(&endpoint->fid, address_.name.data(), &size), "name an endpoint");
  address_.size = static_cast<std::uint32_t>(size);
  if (int fd = -1; queue.wait_obj == FI_WAIT_FD && fi_control(&queue_->fid, FI_GETWAIT, &fd) == 0) {
    // It stays readable until the next fi_trywait.
    watch_.emplace(loop_, fd, EPOLLIN | EPOLLET, [](std::uint32_t) {});
  }
  endpoint_ = std::move(endpoint);
  for (std::size_t i = 0; i < kPostedMessages; ++i) receive_message();
}

void FabricEndpoint::close(const StatusError& reason) {
  for (const auto& [id, user] : std::unordered_map(users_)) user->fail(reason);
  watch_.reset();
  endpoint_.reset();
  queue_.reset();
  peers_.reset();
  known_peers_.clear();
  // Only now may the buffers be let go.
  posted_.clear();
  backlog_.clear();
  transfers_ = 0;
}

FabricAddress FabricEndpoint::new_address() {
  try {
    if (!endpoint_) open();
  } catch (const StatusError& error) {
    close(error);
    throw;
  }
  FabricAddress address = address_;
  address.connection = Token::random().words[0];
  return address;
}

void FabricEndpoint::add(User& user, const FabricAddress& own, const FabricAddress& peer) {
  if (!endpoint_ || own.name != address_.name) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "libfabric's endpoint has been closed");
  }
  if (peer.format != own.format || peer.size != own.size) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "its device has another kind of address");
  }
  const std::string name(peer.name.data(), peer.size);
  if (!known_peers_.contains(name)) {
    fi_addr_t number = FI_ADDR_NOTAVAIL;
    if (fi_av_insert(peers_.get(), name.c_str(), 1, &number, 0, nullptr) != 1) {
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "libfabric does not take its address");
    }
    known_peers_[name] = number;
  }
  user.peer_ = known_peers_[name];
  users_[user.id_ = own.connection] = &user;
  last_activity_ = Clock::now();
}

void FabricEndpoint::remove(User& user) {
  users_.erase(user.id_);
  user.backlog_.clear();
  for (Operation& operation : posted_) {
    if (operation.user == &user) operation.user = nullptr;
  }
  // The provider keeps a connection for each peer that it has seen, until the endpoint is closed.
  if (users_.empty()) next_check_.set_after({});
  const std::lock_guard lock(mutex_);
  std::erase(scheduled_, &user);
}

// Posting.

FabricEndpoint::MessageBuffer FabricEndpoint::take_buffer() {
  if (free_buffers_.empty()) {
    const auto slab = std::make_shared<std::vector<std::byte>>(kBuffersPerSlab * kMaxMessageBytes);
    const Registrations::Handle registration = registrations_.make(*slab);
    for (std::span rest(*slab); !rest.empty(); rest = rest.subspan(kMaxMessageBytes)) {
      free_buffers_.push_back({{rest.first(kMaxMessageBytes), {*slab, slab}}, registration});
    }
  }
  MessageBuffer buffer = std::move(free_buffers_.back());
  free_buffers_.pop_back();
  return buffer;
}

void FabricEndpoint::receive_message() {
  auto [payload, registration] = take_buffer();
  backlog_.push_back({.kind = Kind::kReceiveMessage,
                      .payload = std::move(payload),
                      .registration = std::move(registration)});
  post(backlog_, FI_ADDR_UNSPEC);
}

void FabricEndpoint::send_message(User& user, std::span<const std::byte> head,
                                  std::span<const std::byte> body) {
  auto [payload, registration] = take_buffer();
  kernels::copy(payload.bytes.data(), head.data(), head.size());
  kernels::copy(payload.bytes.data() + head.size(), body.data(), body.size());
  payload.bytes = payload.bytes.first(head.size() + body.size());
  user.backlog_.push_back({.kind = Kind::kSendMessage,
                           .user = &user,
                           .payload = std::move(payload),
                           .registration = std::move(registration)});
}

void FabricEndpoint::transfer(User& user, const Operation& whole) {
  const Registrations::Handle registration = registrations_.find(whole.payload);
  const auto pieces = std::make_shared<std::size_t>(0);
  for (std::span rest = whole.payload.bytes; !rest.empty(); ++*pieces) {
    Operation& piece = user.backlog_.emplace_back(whole);
    piece.user = &user;
    piece.tag = whole.tag * kPiecesPerFrame + *pieces;
    piece.payload.bytes = rest.first(std::min(rest.size(), piece_bytes_));
    piece.pieces_left = pieces;
    piece.registration = registration;
    rest = rest.subspan(piece.payload.bytes.size());
  }
}

void FabricEndpoint::post(std::list<Operation>& operations, fi_addr_t peer) {
  while (!operations.empty()) {
    Operation& next = operations.front();
    fid_ep* endpoint = endpoint_.get();
    void* data = next.payload.bytes.data();
    const std::size_t size = next.payload.bytes.size();
    void* key = fi_mr_desc(next.registration.get());
    const std::uint64_t tag = next.tag & kTagMask;
    const ssize_t result =
        next.kind == Kind::kSendMessage      ? fi_send(endpoint, data, size, key, peer, &next)
        : next.kind == Kind::kReceiveMessage ? fi_recv(endpoint, data, size, key, peer, &next)
        : next.kind == Kind::kSendPayload
            ? fi_tsend(endpoint, data, size, key, peer, tag, &next)
            : fi_trecv(endpoint, data, size, key, FI_ADDR_UNSPEC, tag, 0, &next);
    if (result == -FI_EAGAIN) break;
    Libfabric::check(result, "start a transfer");
    next.place = operations.begin();
    posted_.splice(posted_.end(), operations, next.place);
    if (next.kind != Kind::kReceiveMessage) ++transfers_;
  }
  has_backlog_ |= !operations.empty();
}

void FabricEndpoint::schedule(User& user) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(user.is_scheduled_, true)) return;
  scheduled_.push_back(&user);
  wake_loop_();
}

bool FabricEndpoint::advance_users() {
  std::unique_lock lock(mutex_);
  if (scheduled_.empty() && !has_backlog_) return false;
  const std::vector<User*> due = std::exchange(scheduled_, {});
  for (User* user : due) user->is_scheduled_ = false;
  lock.unlock();

  has_backlog_ = false;
  bool worked = false;
  for (User* user : due) {
    try {
      post(user->backlog_, user->peer_);
      if (user->backlog_.empty()) worked |= user->advance();
      post(user->backlog_, user->peer_);
      if (!user->backlog_.empty()) schedule(*user);
    } catch (const StatusError& error) {
      user->fail(error);
    }
  }
  try {
    post(backlog_, FI_ADDR_UNSPEC);
  } catch (const StatusError& error) {
    close(error);
  }
  if (worked) last_activity_ = Clock::now();
  if (next_check_.when() == kNever && (transfers_ != 0 || has_backlog_)) {
    next_check_.set_after(kCheckInterval);
  }
  return worked;
}

// Completing.

bool FabricEndpoint::read_completions() {
  if (!endpoint_) return false;
  std::array<fi_cq_msg_entry, 32> entries;
  const ssize_t count = fi_cq_read(queue_.get(), entries.data(), entries.size());
  if (count == -FI_EAGAIN || count == 0) return false;
  last_activity_ = Clock::now();
  try {
    if (count == -FI_EAVAIL) {
      fi_cq_err_entry failure{};
      Libfabric::check(fi_cq_readerr(queue_.get(), &failure, 0), "read an error");
      // An error may name the provider's own context, or none.
      const auto failed = std::ranges::find(posted_, failure.op_context,
                                            [](Operation& it) -> void* { return &it; });
      if (failed != posted_.end()) on_completion(*failed, 0, std::max(failure.err, 1));
      return true;
    }
    Libfabric::check(count, "read its completions");
    for (const fi_cq_msg_entry& entry : std::span(entries).first(static_cast<std::size_t>(count))) {
      on_completion(*static_cast<Operation*>(entry.op_context), entry.len, 0);
    }
  } catch (const StatusError& error) {
    close(error);
  }
  return true;
}

void FabricEndpoint::on_completion(Operation& operation, std::size_t bytes, int error) {
  User* user = operation.user;
  const std::span<std::byte> buffer = operation.payload.bytes;
  const bool is_new_message = operation.kind == Kind::kReceiveMessage;
  if (std::uint64_t id = 0; is_new_message && error == 0 && bytes >= sizeof id) {
    std::memcpy(&id, buffer.data(), sizeof id);
    if (const auto found = users_.find(id); found != users_.end()) user = found->second;
  }
  try {
    if (operation.kind == Kind::kReceivePayload && bytes != buffer.size()) {
      error = error != 0 ? error : FI_ETRUNC;
    }
    if (user != nullptr && error != 0) throw Libfabric::error(error, "finish a transfer");
    if (user != nullptr && is_new_message) {
      user->on_message(buffer.first(bytes));
    } else if (user != nullptr && (!operation.pieces_left || --*operation.pieces_left == 0)) {
      user->on_done(operation);
    }
  } catch (const StatusError& fault) {
    user->fail(fault);
  }
  if (is_new_message || operation.kind == Kind::kSendMessage) {
    operation.payload.bytes = {buffer.data(), kMaxMessageBytes};
    free_buffers_.push_back({std::move(operation.payload), std::move(operation.registration)});
  }
  posted_.erase(operation.place);
  if (is_new_message) {
    receive_message();
  } else {
    --transfers_;
  }
}

void FabricEndpoint::check_unwanted() {
  const Time now = Clock::now();
  bool is_overdue = users_.empty() && now - last_activity_ > 1s;
  const auto check = [&](std::list<Operation>& operations) {
    for (Operation& operation : operations) {
      if (!is_unwanted(operation)) continue;
      operation.unwanted_since = std::min(operation.unwanted_since, now);
      is_overdue |= now - operation.unwanted_since >= kGrace;
    }
  };
  check(posted_);
  for (const auto& [id, user] : users_) check(user->backlog_);
  if (is_overdue) {
    close(StatusError(HUDDLE_ERROR_DAEMON_LOST, "its endpoint was closed to stop a transfer"));
  } else if (transfers_ != 0 || has_backlog_ || (users_.empty() && endpoint_)) {
    next_check_.set_after(kCheckInterval);
  }
}

bool FabricEndpoint::prepare_to_sleep() {
  if (!endpoint_) return true;
  if (const std::lock_guard lock(mutex_); !scheduled_.empty() && !has_backlog_) return false;
  // Without a descriptor, only polling makes progress. Nor does one tell when a provider that is
  // full, or still connecting, will take more.
  if (!watch_ || has_backlog_) {
    const Time now = Clock::now();
    if (!watch_ && transfers_ != 0 && now - last_activity_ < 1ms) return false;
    next_poll_.set(now + std::clamp<Duration>((now - last_activity_) / 8, 1ms, 20ms));
  }
  fid* queue = &queue_->fid;
  return !watch_ || fi_trywait(fabric_.get(), &queue, 1) == FI_SUCCESS;
}

}  // namespace huddle::daemon
