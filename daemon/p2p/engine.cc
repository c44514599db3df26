#include "daemon/p2p/engine.h"

#include <algorithm>
#include <cstring>

#include "base/codec.h"
#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using Ending = shm::P2pEvent::Kind;

static_assert(shm::kFragmentBytes <= kMaxFrameBytes);

constexpr std::size_t kLargestInlined = 16 << 10;
/// What one node's unreceived sends may make all the others hold, for one group.
constexpr std::size_t kMostInlined = 1 << 20;
constexpr std::uint32_t kPiecesInFlight = 16;

}  // namespace

P2pEngine::P2pEngine(const GroupLayout& layout, const LocalRanks& seating, Routes& routes)
    : layout_(layout), seating_(seating), routes_(routes), matchers_(seating.size()) {
  for (std::size_t seat = 0; seat < seating.size(); ++seat) desks_.emplace_back(seating, seat);
}

bool P2pEngine::advance(Time now, Time& deadline) {
  bool worked = !inbox_.empty();
  for (; !inbox_.empty(); inbox_.pop_front()) {
    Arrival& arrival = inbox_.front();
    auto message = decode<P2pMessage>(arrival.message);
    if (auto* offer = std::get_if<Rts>(&message)) offer->charge = std::move(arrival.charge);
    std::visit([&](auto& content) { this->on(arrival.from, content); }, message);
  }

  for (RankRequests& desk : desks_) {
    for (std::uint64_t i = 0; i < shm::Queue<shm::P2pSubmit>::kCapacity; ++i) {
      Parcel* added = nullptr;
      if (!desk.read(now, added)) break;
      worked = commands_taken_ = true;
      if (added == nullptr) continue;
      deadline = std::min(deadline, added->deadline);
      start(desk, *added);
    }
  }

  for (auto it = moving_.begin(); it != moving_.end();) {
    worked |= move_oldest(desk_of(it->first.second), it->second);
    it = it->second.empty() ? moving_.erase(it) : std::next(it);
  }
  for (const SendId& send : lending_) worked |= lend_pieces(send);
  return worked;
}

bool P2pEngine::publish(bool to_ranks) {
  for (auto& [node, message] : outbox_) {
    written_to_.insert(node);
    routes_.send_bcopy(node, {.kind = FrameKind::kP2pMessage}, std::move(message));
  }
  outbox_.clear();
  if (!to_ranks) return false;
  bool news = std::exchange(commands_taken_, false);
  for (RankRequests& desk : desks_) news |= desk.flush();
  return news;
}

void P2pEngine::abandon(huddle_status status) {
  for (RankRequests& desk : desks_) desk.abandon(status);
}

bool P2pEngine::is_on(Rank rank, Node node) const {
  return index(rank) < seating_.roster.ranks.size() && layout_.placement.node_of(rank) == node;
}

bool P2pEngine::can_never_match(std::int32_t peer) const {
  if (peer != shm::kAnySource) return gone_.contains(Rank{peer});
  return !gone_.empty() && gone_.size() + 1 == seating_.roster.ranks.size();
}

Parcel* P2pEngine::find_send(const SendId& send) {
  if (!is_on(send.sender, layout_.node)) return nullptr;
  Parcel* parcel = desk_of(send.sender).find(send.number);
  return parcel != nullptr && parcel->is_send() ? parcel : nullptr;
}

// Matching.

void P2pEngine::start(RankRequests& desk, Parcel& parcel) {
  const shm::P2pSubmit& command = parcel.command;
  if (!parcel.is_send()) {
    // Even when all others have left, the rank may have sent to itself.
    Matcher& matcher = matchers_[layout_.placement.seat_of(desk.rank())];
    if (auto offer = matcher.add(command.tag, {command.id, command.peer})) {
      return pair_up(command.id, std::move(*offer));
    }
    if (!can_never_match(command.peer)) return;
    matcher.forget(command.peer);
  }
  if (can_never_match(command.peer)) return desk.finish(parcel, Ending::kPeerLeft);

  const Rank receiver{command.peer};
  Rts offer{{desk.rank(), command.id}, receiver, command.tag, command.dtype, command.count};
  if (!is_on(receiver, layout_.node) && !parcel.has_window() && parcel.pieces == 1 &&
      parcel.bytes <= kLargestInlined && inlined_ + parcel.bytes <= kMostInlined) {
    offer.payload.emplace(reinterpret_cast<const char*>(parcel.memory), parcel.bytes);
    inlined_ += parcel.inlined = parcel.bytes;
  }
  write(receiver, std::move(offer));
}

void P2pEngine::write(Rank to, P2pMessage message) {
  const Node node = layout_.placement.node_of(to);
  if (node == layout_.node) {
    std::visit([&](auto& content) { this->on(node, content); }, message);
    return;
  }
  outbox_.emplace_back(node, encode(message));
}

void P2pEngine::on(Node from, Rts& offer) {
  if (!is_on(offer.send.sender, from) || !is_on(offer.receiver, layout_.node) ||
      gone_.contains(offer.send.sender) || gone_.contains(offer.receiver)) {
    return;
  }
  if (const auto receive = matchers_[layout_.placement.seat_of(offer.receiver)].add(offer)) {
    pair_up(receive->id, std::move(offer));
  }
}

void P2pEngine::pair_up(std::uint64_t receive, Rts offer) {
  Parcel& parcel = *desk_of(offer.receiver).find(receive);
  const shm::P2pSubmit& wanted = parcel.command;
  parcel.peer = static_cast<std::int32_t>(offer.send.sender);
  if (offer.count != wanted.count || offer.dtype != wanted.dtype ||
      (offer.payload && (offer.payload->size() != parcel.bytes || parcel.pieces != 1))) {
    throw StatusError(
        HUDDLE_ERROR_MISMATCH,
        concat("rank ", parcel.peer, " sent ", offer.count, " x ", kernels::name(offer.dtype),
               " with tag ", offer.tag, ", but rank ", offer.receiver, " expected ", wanted.count,
               " x ", kernels::name(wanted.dtype)),
        parcel.peer);
  }
  const Pair pair{offer.send.sender, offer.receiver};
  moving_[pair].push_back({receive, std::move(offer)});
}

// Moving the data, at the receiver.

bool P2pEngine::move_oldest(RankRequests& desk, std::deque<Match>& matches) {
  bool worked = false;
  // Small ones go together, but one turn copies little more than a piece.
  for (std::uint64_t bytes = 0; !matches.empty() && bytes < shm::kFragmentBytes;
       matches.pop_front()) {
    const SendId send = matches.front().lane_state.send;
    Parcel& receive = *desk.find(matches.front().receive);
    worked |= move_pieces(desk, receive, matches.front().lane_state);
    if (receive.moved < receive.pieces || receive.awaits_seal) break;
    if (receive.ferry && !receive.ferry->is_unloaded(receive)) break;
    bytes += receive.bytes;
    pulling_.erase(send);
    desk.finish(receive, Ending::kDone);
    write(send.sender, Ack{send});
    worked = true;
  }
  return worked;
}

bool P2pEngine::move_pieces(RankRequests& desk, Parcel& receive, const Rts& offer) {
  Parcel* local = find_send(offer.send);
  const bool begins = !receive.begun;
  if (begins) desk.report(receive);
  if (begins && local != nullptr) desk_of(offer.send.sender).report(*local);
  if (local != nullptr && receive.ferry && local->ferry && receive.ferry->reaches(*local->ferry)) {
    return receive.ferry->take_directly(receive, *local) || begins;
  }
  bool worked = begins;
  for (Parcel* parcel : {&receive, local}) {
    if (parcel != nullptr && parcel->ferry) worked |= parcel->ferry->advance(*parcel);
  }
  if (receive.moved >= receive.ready) return worked;

  if (offer.payload) {
    std::memcpy(receive.piece(receive.moved++).data(), offer.payload->data(), receive.bytes);
  } else if (local != nullptr) {
    if (local->moved >= local->ready) return worked;
    const std::span<std::byte> to = receive.piece(receive.moved++);
    std::memmove(to.data(), local->piece(local->moved++).data(), to.size());
    desk.report(receive);
    desk_of(offer.send.sender).report(*local);
  } else {
    const std::uint32_t room = std::min(receive.ready, receive.moved + kPiecesInFlight);
    if (room <= receive.pulled) return worked;
    pulling_[offer.send] = offer.receiver;
    receive.awaits_seal = true;
    write(offer.send.sender, Cts{offer.send, receive.pulled = room});
  }
  return true;
}

Parcel* P2pEngine::find_pulled(Node from, const SendId& send) {
  const auto receiver = pulling_.find(send);
  if (receiver == pulling_.end() || !is_on(send.sender, from)) return nullptr;
  return desk_of(receiver->second)
      .find(moving_.at({send.sender, receiver->second}).front().receive);
}

void P2pEngine::on(Node from, const Fin& seal) {
  if (Parcel* receive = find_pulled(from, seal.send)) receive->awaits_seal = false;
}

Parcel* P2pEngine::find_receive(Node from, const FrameHeader& piece) {
  Parcel* receive = find_pulled(from, {static_cast<Rank>(piece.tag), piece.call});
  if (receive == nullptr) return nullptr;
  const bool is_next = piece.slice == receive->moved && piece.slice < receive->pulled;
  return is_next && piece.bytes == receive->piece(piece.slice).size() ? receive : nullptr;
}

std::byte* P2pEngine::recv_buffer(Node from, const FrameHeader& header) {
  if (header.kind == FrameKind::kP2pMessage) {
    std::string& message = arriving_[from];
    message.resize(header.bytes);
    return reinterpret_cast<std::byte*>(message.data());
  }
  const Parcel* receive = find_receive(from, header);
  return receive != nullptr ? receive->piece(header.slice).data() : nullptr;
}

void P2pEngine::on_recv(Node from, const FrameHeader& header) {
  if (header.kind == FrameKind::kP2pMessage) {
    Charge charge = seating_.account.charge(Resource::kMemory, header.bytes + 2 * sizeof(Rts));
    inbox_.push_back({from, std::exchange(arriving_[from], {}), std::move(charge)});
  } else if (Parcel* receive = find_receive(from, header)) {
    ++receive->moved;
    desk_of(pulling_.at({static_cast<Rank>(header.tag), header.call})).report(*receive);
  }
}

// Moving the data, at the sender.

void P2pEngine::on(Node from, const Cts& pull) {
  Parcel* send = find_send(pull.send);
  if (send == nullptr || from == layout_.node || !is_on(Rank{send->peer}, from)) return;
  send->pulled = pull.pieces;
  if (!lending_.insert(pull.send).second) return;
  send->frames.emplace(routes_);
  desk_of(pull.send.sender).report(*send);
}

bool P2pEngine::lend_pieces(const SendId& send) {
  Parcel& parcel = *find_send(send);
  const bool ferried = parcel.ferry && parcel.ferry->advance(parcel);
  const std::uint32_t before = parcel.lent;
  for (; parcel.lent < std::min(parcel.pulled, parcel.ready); ++parcel.lent) {
    parcel.frames->send(
        layout_.placement.node_of(Rank{parcel.peer}),
        {send.number, FrameKind::kFragment, parcel.lent, static_cast<std::uint32_t>(send.sender)},
        parcel.piece(parcel.lent));
  }
  const auto written = parcel.lent - static_cast<std::uint32_t>(parcel.frames->pending());
  if (std::exchange(parcel.moved, written) == written) return parcel.lent != before || ferried;
  desk_of(send.sender).report(parcel);
  if (written == parcel.pieces) write(Rank{parcel.peer}, Fin{send});
  return true;
}

void P2pEngine::on(Node from, const Ack& receipt) {
  Parcel* send = find_send(receipt.send);
  if (send == nullptr || !is_on(Rank{send->peer}, from)) return;
  inlined_ -= send->inlined;
  lending_.erase(receipt.send);
  desk_of(receipt.send.sender).finish(*send, Ending::kDone);
}

// Leaving and timing out.

void P2pEngine::on(Node from, const RankLeft& farewell) {
  if (is_on(farewell.rank, from)) forget(farewell.rank);
}

bool P2pEngine::bid_farewell(Node to, Rank rank) {
  if (!written_to_.contains(to)) return false;
  routes_.send_bcopy(to, {.kind = FrameKind::kP2pMessage}, encode(P2pMessage(RankLeft{rank})));
  return true;
}

void P2pEngine::forget(Rank rank) {
  if (!gone_.insert(rank).second) return;
  std::erase_if(moving_,
                [&](const auto& it) { return it.first.first == rank || it.first.second == rank; });
  std::erase_if(pulling_,
                [&](const auto& it) { return it.first.sender == rank || it.second == rank; });

  for (std::size_t seat = 0; seat < desks_.size(); ++seat) {
    RankRequests& desk = desks_[seat];
    matchers_[seat].forget(static_cast<std::int32_t>(rank));
    if (can_never_match(shm::kAnySource)) matchers_[seat].forget(shm::kAnySource);
    for (auto it = desk.p2p_requests().begin(); it != desk.p2p_requests().end();) {
      Parcel& parcel = (it++)->second;
      if (desk.rank() != rank && !can_never_match(parcel.peer)) continue;
      inlined_ -= parcel.inlined;
      lending_.erase({desk.rank(), parcel.command.id});
      desk.finish(parcel, Ending::kPeerLeft);
    }
  }
}

bool P2pEngine::awaits_receipts() const {
  return std::any_of(desks_.begin(), desks_.end(), [](const RankRequests& desk) {
    return std::any_of(desk.p2p_requests().begin(), desk.p2p_requests().end(),
                       [](const auto& it) { return it.second.is_send(); });
  });
}

Time P2pEngine::earliest_deadline() const {
  Time earliest = kNever;
  for (const RankRequests& desk : desks_) {
    for (const auto& [id, parcel] : desk.p2p_requests())
      earliest = std::min(earliest, parcel.deadline);
  }
  return earliest;
}

std::optional<StatusError> P2pEngine::find_overdue(Time now) const {
  for (const RankRequests& desk : desks_) {
    for (const auto& [id, parcel] : desk.p2p_requests()) {
      if (parcel.deadline > now) continue;
      const shm::P2pSubmit& command = parcel.command;
      if (parcel.ferry && !parcel.ferry->may_touch_buffer()) {
        return timeout_error(
            command.timeout_ms,
            seating_.roster.describe(desk.rank()) + " was still waiting for its GPU",
            static_cast<std::int32_t>(desk.rank()));
      }
      const bool is_own_fault =
          parcel.begun && parcel.moved >= parcel.ready && parcel.moved < parcel.pieces;
      const auto culprit = is_own_fault ? static_cast<std::int32_t>(desk.rank()) : parcel.peer;
      const std::string who = culprit == shm::kAnySource
                                  ? "no rank has"
                                  : seating_.roster.describe(Rank{culprit}) + " has";
      const std::string negation = culprit == shm::kAnySource ? "" : " not";
      const std::string deed = parcel.begun       ? " not finished the transfer"
                               : parcel.is_send() ? concat(" not received from rank ", desk.rank())
                                                  : concat(negation, " sent to rank ", desk.rank());
      const std::string departed =
          culprit == shm::kAnySource && !gone_.empty()
              ? ", and " + seating_.roster.describe({gone_.begin(), gone_.end()}) + " left earlier"
              : "";
      return timeout_error(command.timeout_ms,
                           concat(who, deed, " with tag ", command.tag, departed), culprit);
    }
  }
  return std::nullopt;
}

}  // namespace huddle::daemon
