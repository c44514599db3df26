#include "daemon/net/connect/connector.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "daemon/net/fabric/devices.h"
#include "daemon/net/fabric/fabric_connection.h"
#include "daemon/runtime/fd_budget.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

/// Where TCP stands by, each failed attempt at libfabric holds up calls for longer than waiting
/// does.
constexpr auto kMaxFabricRedialDelay = 60'000ms;

/// Other uses of descriptors come first, because a link works without further connections.
std::size_t max_extra_connections() { return std::min<std::size_t>(descriptor_limit() / 8, 2048); }

std::string name_of(const Slot& slot, const Path& path) {
  return concat("the ", slot.is_fabric != 0 ? "libfabric" : "TCP", " path to ", path.remote,
                path.local.empty() ? "" : " from ", path.local);
}

}  // namespace

Connector::Connector(EventLoop& loop, ScratchPool& scratch, const Options& options)
    : loop_(loop),
      options_(options),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"),
      doorbell_watch_(loop, doorbell_.get(), EPOLLIN | EPOLLET, [](std::uint32_t) {}),
      links_(scratch, *this, [this] { wake_loop(); }),
      io_threads_(loop, options.io_threads,
                  {.wake_loop = [this] { wake_loop(); },
                   .on_count_changed =
                       [this] {
                         for (auto& [node, link] : entries_) link.link->report_connections();
                       }}) {
  if (options.key) tls_.emplace(*options.key);
}

void Connector::use_libfabric(const std::string& provider) {
  devices_ = std::make_unique<FabricDevices>(loop_, provider, [this] { wake_loop(); });
}

Connector::~Connector() {
  io_threads_.stop();
  while (!entries_.empty()) close(Token(entries_.begin()->first));
}

void Connector::wake_loop() {
  if (std::this_thread::get_id() != loop_thread_) eventfd_write(doorbell_.get(), 1);
}

// The event loop's turn.

bool Connector::deliver() {
  const bool worked = devices_ && devices_->read_completions();
  return links_.deliver() || worked;
}

bool Connector::flush() {
  links_.note_engines_ran();
  bool worked = io_threads_.run();
  if (devices_) worked |= devices_->advance_connections();
  if (!winding_down_) return worked;

  for (auto it = entries_.begin(); it != entries_.end();) {
    Entry& link = (it++)->second;
    if (!link.link->is_drained()) continue;
    bool has_sockets = false;
    for (auto& [slot, state] : link.slots) {
      if (state.socket && !std::exchange(state.is_finishing, true)) state.socket->finish_writing();
      has_sockets |= state.socket != nullptr;
    }
    if (!has_sockets && !link.link->state().has_unacknowledged) close(Token(link.node));
  }
  return worked;
}

bool Connector::prepare_to_sleep() {
  return !links_.has_completions() && !io_threads_.has_work_for_loop() &&
         (!devices_ || devices_->prepare_to_sleep());
}

// Links.

Connector::Entry& Connector::entry(const Token& node) {
  Entry& link = entries_[node];
  link.node = node;
  if (!link.link) link.link = links_.open(node);
  return link;
}

void Connector::ping(const Token& node) {
  Entry& link = entry(node);
  for (auto& [slot, state] : link.slots) {
    if (state.socket) link.link->note_round_trip(slot, state.socket->stream().round_trip());
  }
  if (link.link->state().stage == LinkState::Stage::kOpen) log_paths_that_stay_down(link);
  link.link->ping();
  // The peer may have gained paths.
  link.link->report_connections();
}

void Connector::limit_stalls(Entry& link) {
  const bool has_other_paths = link.slots.begin()->first.path != link.slots.rbegin()->first.path;
  for (auto& [slot, state] : link.slots) {
    if (!state.socket) continue;
    TcpStream& stream = state.socket->stream();
    const auto round_trip = std::chrono::ceil<std::chrono::milliseconds>(stream.round_trip());
    stream.set_stall_limit(has_other_paths ? Timeouts::kStalledPath + 8 * round_trip
                                           : Timeouts::kStalledConnection);
  }
}

void Connector::close(const Token& node) {
  if (const auto found = entries_.find(node); found != entries_.end()) {
    for (auto& [slot, state] : found->second.slots) drop(state);
    entries_.erase(found);
  }
  links_.close(node);
}

std::vector<shm::PathStatus> Connector::paths(const Token& node) const {
  std::vector<shm::PathStatus> all;
  const auto found = entries_.find(node);
  if (found == entries_.end()) return all;
  const std::vector<Link::PathReport> reports = found->second.link->paths();
  for (const auto& [slot, state] : found->second.slots) {
    if (slot.ordinal != 0) continue;
    shm::PathStatus& path = all.emplace_back(shm::PathStatus{
        state.path.local, state.path.remote, slot.is_fabric != 0, 0, 0, state.fault});
    const auto report = std::ranges::find(reports, slot, &Link::PathReport::slot);
    if (report == reports.end()) continue;
    path.connections = report->connections;
    path.bytes_sent = report->bytes_sent;
  }
  // The end that does not dial has no slot for a path that has never opened.
  const auto info = all.empty() ? std::nullopt : owner_->dial_info_for(node);
  if (!info || info->paths.size() == 1 || options_.self < node) return all;
  for (const Path& path : info->paths) {
    if (std::ranges::count(all, path.remote, &shm::PathStatus::remote) == 0) {
      all.push_back(
          {path.local, path.remote, false, 0, 0, "the other node has not connected over it"});
    }
  }
  return all;
}

void Connector::tend_connections(const Token& node) {
  if (winding_down_ && !entries_.contains(node)) return links_.close(node);
  Entry& link = entry(node);
  if (!reap(link) || winding_down_) return;
  if (link.link->take_has_had_bulk()) io_threads_.note_bulk();
  const auto info = owner_->dial_info_for(node);
  if (!info) {
    return owner_->link_down(
        node, StatusError(HUDDLE_ERROR_DAEMON_LOST, "it has never shared a group with this node"));
  }
  if (options_.self < node) {
    for (const Slot& slot : wanted_slots(link, *info)) {
      SlotState& state = link.slots[slot];
      if (state.socket || state.fabric || state.dialling || state.retry) continue;
      if (!dial(link, slot, *info)) return;
    }
  } else if (link.link->state().stage != LinkState::Stage::kOpen && !link.asking.retry) {
    owner_->ask_to_dial(node);
    link.asking.retry_delay = std::max(link.asking.retry_delay, Timeouts::kMinRedialDelay);
    retry_later(link, link.asking, Timeouts::kMaxRedialDelay);
  }
}

bool Connector::reap(Entry& link) {
  for (auto& [slot, state] : link.slots) {
    if (state.fabric && state.fabric->is_open() && state.opened == kNever) on_open(link, slot);
    const StatusError* fault = state.socket   ? state.socket->fault()
                               : state.fabric ? state.fabric->fault()
                                              : nullptr;
    if (fault != nullptr && !on_failure(link, slot, StatusError(*fault))) return false;
  }
  return true;
}

std::vector<Slot> Connector::wanted_slots(Entry& link, const LinkOwner::DialInfo& info) const {
  std::vector<Slot> slots;
  for (std::uint8_t path = 0; path < static_cast<std::uint8_t>(info.paths.size()); ++path) {
    if (devices_ && info.has_fabric) slots.push_back({path, 0, 1});
    if (!info.needs_fabric) slots.push_back({path, 0, 0});
  }
  std::size_t room = max_extra_connections() - std::min(extras_, max_extra_connections());
  for (const Link::PathReport& path : link.link->paths()) {
    const SlotState& first = link.slots[path.slot];
    if (!first.socket) continue;
    // Within a machine, more connections are of use only to more threads.
    const std::uint32_t width =
        first.stays_on_machine ? std::min(path.width, 2 * io_threads_.count()) : path.width;
    for (std::uint8_t ordinal = 1; ordinal <= width && room != 0; ++ordinal, --room) {
      slots.push_back({path.slot.path, ordinal, 0});
    }
  }
  return slots;
}

// New connections.

std::unique_ptr<TcpStream> Connector::make_stream(Descriptor socket, bool dialled) const {
  if (tls_) return std::make_unique<TlsStream>(std::move(socket), *tls_, dialled);
  return std::make_unique<TcpStream>(std::move(socket));
}

LinkOffer Connector::make_offer(const Slot& slot, const TcpStream& stream) {
  if (slot.path >= Path::kMaxPerLink || slot.is_fabric > (devices_ ? 1 : 0) ||
      slot.ordinal > (slot.is_fabric != 0 ? 0 : PathMeter::kMaxWidth) ||
      (slot.ordinal != 0 && extras_ >= 2 * max_extra_connections())) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "this node has no use for such a connection");
  }
  LinkOffer offer{slot};
  if (slot.is_fabric != 0) {
    offer.fabric = devices_->endpoint_for(stream.path().local, slot.path).new_address();
  }
  return offer;
}

bool Connector::dial(Entry& link, const Slot& slot, const LinkOwner::DialInfo& info) {
  SlotState& state = link.slots[slot];
  const Path& path = info.paths[slot.path];
  if (state.path.remote.empty()) state.path = path;
  Handshake::Events events{
      [this, slot](const TcpStream& stream, const LinkOffer&) { return make_offer(slot, stream); },
      [this, &link, slot](Handshake::Result result) { adopt(link, slot, std::move(result)); },
      [this, &link, slot](const StatusError& error) { on_failure(link, slot, error); }};
  try {
    std::unique_ptr<TcpStream> stream =
        make_stream(daemon::dial(path, info.port), /*dialled=*/true);
    // TCP would otherwise wait for seconds between its attempts, long after a path is back.
    if (info.paths.size() > 1) stream->set_stall_limit(2 * Timeouts::kStalledPath);
    state.dialling.emplace(
        loop_, std::move(stream),
        LinkHello{.from = options_.self, .to = link.node, .credential = info.credential}, *owner_,
        options_.timeouts.first_contact(), std::move(events));
  } catch (const StatusError& error) {
    return on_failure(link, slot, error);
  }
  return true;
}

void Connector::accept_from(Descriptor listener, LinkOwner& owner) {
  owner_ = &owner;
  acceptors_.emplace_back(
      loop_, std::move(listener), [this](Descriptor socket) { accept(std::move(socket)); },
      [this](Descriptor) { owner_->stranger_dropped(system_error("cannot accept it", EMFILE)); });
}

void Connector::accept(Descriptor socket) {
  if (accepted_.size() >= max_strangers() && !accepted_.empty()) {
    accepted_.pop_front();
    owner_->stranger_dropped(
        StatusError(HUDDLE_ERROR_QUOTA, "too many have connected and said nothing"));
  }
  const auto place = accepted_.emplace(accepted_.end());
  const auto offer = [this](const TcpStream& stream, const LinkOffer& theirs) {
    return make_offer(theirs.slot, stream);
  };
  const auto failed = [this, place](const StatusError& error) {
    accepted_.erase(place);
    owner_->stranger_dropped(error);
  };
  const auto succeeded = [this, place, failed](Handshake::Result result) {
    if (options_.self < result.node) {
      return failed(StatusError(HUDDLE_ERROR_DAEMON_LOST, "it is not the end that dials"));
    }
    accepted_.erase(place);
    Entry& link = entry(result.node);
    const Slot slot = result.own.slot;
    adopt(link, slot, std::move(result));
  };
  try {
    place->emplace(loop_, make_stream(std::move(socket), /*dialled=*/false),
                   LinkHello{.from = options_.self}, *owner_, options_.timeouts.first_contact(),
                   Handshake::Events{offer, succeeded, failed});
  } catch (const StatusError& error) {
    failed(error);
  }
}

void Connector::adopt(Entry& link, const Slot& slot, Handshake::Result result) {
  SlotState& state = link.slots[slot];
  // The other end may have given up on a connection that still looks sound from here.
  drop(state);
  state.path = result.stream->path();
  state.stays_on_machine = result.stream->stays_on_machine();
  try {
    if (slot.is_fabric != 0) {
      const FabricConnection::Terms terms{slot, result.own.fabric, result.theirs.fabric,
                                          /*has_dialled=*/options_.self < link.node,
                                          options_.timeouts.first_contact()};
      state.fabric = std::make_unique<FabricConnection>(
          loop_, devices_->endpoint_for(state.path.local, slot.path), link.link, terms,
          std::move(result.stream));
      return;
    }
    link.link->note_round_trip(slot, result.stream->round_trip());
    state.socket = io_threads_.add(link.link, slot, std::move(result.stream));
  } catch (const StatusError& error) {
    on_failure(link, slot, error);
    return;
  }
  if (slot.ordinal != 0) ++extras_;
  limit_stalls(link);
  on_open(link, slot);
}

void Connector::on_open(Entry& link, const Slot& slot) {
  SlotState& state = link.slots[slot];
  state.opened = Clock::now();
  state.fault.clear();
  state.failing_since = kNever;
  link.asking.retry.reset();
  link.asking.retry_delay = {};
  if (std::exchange(state.is_reported, false)) log::info(name_of(slot, state.path), " is back");
  link.link->report_connections();
  const bool is_resumed = std::exchange(state.has_ever_opened, true);
  if (!std::exchange(link.has_opened, true) || is_resumed) {
    owner_->link_opened(link.node, is_resumed);
  }
}

// Connections that end.

void Connector::drop(SlotState& state) {
  state.dialling.reset();
  state.retry.reset();
  if (const auto socket = std::exchange(state.socket, nullptr)) {
    if (socket->slot().ordinal != 0) --extras_;
    io_threads_.remove(*socket);
  }
  state.fabric.reset();
  state.opened = kNever;
}

// The first retry comes at once, because a reset says nothing against the path.
void Connector::retry_later(const Entry& link, SlotState& state,
                            std::chrono::milliseconds longest) {
  state.retry.emplace(loop_, [&link, &state] {
    state.retry.reset();
    link.link->report_connections();
  });
  state.retry->set_after(state.retry_delay);
  state.retry_delay = std::clamp(2 * state.retry_delay, Timeouts::kMinRedialDelay, longest);
}

bool Connector::on_failure(Entry& link, const Slot& slot, const StatusError& reason) {
  const Token node = link.node;
  SlotState& state = link.slots[slot];
  const Time opened = state.opened;
  drop(state);
  state.fault = reason.message;
  state.failing_since = std::min(state.failing_since, Clock::now());
  const bool has_others = link.link->state().stage == LinkState::Stage::kOpen;
  if (winding_down_) {
    if (!has_others) close(node);
    return has_others;
  }
  if (opened != kNever && reason.message.starts_with(kClosedByPeer)) {
    if (const auto info = owner_->dial_info_for(node); info && info->paths.size() > 1) {
      // The port before the link's is that of the control channel.
      state.probe.emplace(loop_,
                          Endpoint{state.path.remote, static_cast<std::uint16_t>(info->port - 1)},
                          [this, node] { owner_->link_hung_up(node); });
    }
  }
  const bool has_stand_in = slot.is_fabric != 0 && has_others && link.slots.contains({slot.path});
  const auto longest = has_stand_in ? kMaxFabricRedialDelay : Timeouts::kMaxRedialDelay;
  if (opened != kNever && Clock::now() - opened > (has_stand_in ? 30s : state.retry_delay)) {
    state.retry_delay = {};
  }
  if (options_.self < node) retry_later(link, state, longest);
  if (!has_others) {
    link.link->report_connections();
    owner_->link_down(node, reason);
    return entries_.contains(node);
  }
  return true;
}

// A daemon that is stopping closes its connections one by one, and that is no fault of a path.
void Connector::log_paths_that_stay_down(Entry& link) {
  for (auto& [slot, state] : link.slots) {
    if (slot.ordinal == 0 && state.failing_since < Clock::now() - 1s &&
        !std::exchange(state.is_reported, true)) {
      log::warn(name_of(slot, state.path),
                " is down, and the others carry its traffic: ", state.fault);
    }
  }
}

void Connector::wind_down() {
  winding_down_ = true;
  acceptors_.clear();
  accepted_.clear();
  io_threads_.stop();
  for (auto it = entries_.begin(); it != entries_.end();) {
    Entry& link = (it++)->second;
    for (auto& [slot, state] : link.slots) {
      if (state.opened == kNever) drop(state);
    }
    link.link->ping();
    if (link.link->state().stage != LinkState::Stage::kOpen) close(Token(link.node));
  }
}

}  // namespace huddle::daemon
