#include "daemon/p2p/engine.h"

#include <algorithm>
#include <cstring>

#include "base/codec.h"
#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using Ending = shm::Notice::Kind;

static_assert(shm::kPieceBytes <= kMaxFrameBytes);

constexpr std::size_t kLargestInlined = 16 << 10;
/// What one node's unreceived sends may make all the others hold, for one group.
constexpr std::size_t kMostInlined = 1 << 20;
constexpr std::uint32_t kPiecesInFlight = 16;

}  // namespace

PostOffice::PostOffice(const Terms& terms, const Seating& seating, Routes& routes)
    : terms_(terms), seating_(seating), routes_(routes), matchers_(seating.size()) {
  for (std::size_t seat = 0; seat < seating.size(); ++seat) desks_.emplace_back(seating, seat);
}

bool PostOffice::advance(Time now, Time& deadline) {
  bool worked = !inbox_.empty();
  for (; !inbox_.empty(); inbox_.pop_front()) {
    Arrival& arrival = inbox_.front();
    auto letter = decode<Letter>(arrival.letter);
    if (auto* offer = std::get_if<Offer>(&letter)) offer->charge = std::move(arrival.charge);
    std::visit([&](auto& content) { this->on(arrival.from, content); }, letter);
  }

  for (Desk& desk : desks_) {
    for (std::uint64_t i = 0; i < shm::Queue<shm::Command>::kCapacity; ++i) {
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

bool PostOffice::publish(bool to_ranks) {
  for (auto& [node, letter] : outbox_) {
    written_to_.insert(node);
    routes_.post(node, {.kind = FrameKind::kLetter}, std::move(letter));
  }
  outbox_.clear();
  if (!to_ranks) return false;
  bool news = std::exchange(commands_taken_, false);
  for (Desk& desk : desks_) news |= desk.flush();
  return news;
}

void PostOffice::abandon(huddle_status status) {
  for (Desk& desk : desks_) desk.abandon(status);
}

bool PostOffice::is_on(Rank rank, Node node) const {
  return index(rank) < seating_.roster.ranks.size() && terms_.placement.node_of(rank) == node;
}

bool PostOffice::can_never_match(std::int32_t peer) const {
  if (peer != shm::kAnySource) return gone_.contains(Rank{peer});
  return !gone_.empty() && gone_.size() + 1 == seating_.roster.ranks.size();
}

Parcel* PostOffice::find_send(const SendId& send) {
  if (!is_on(send.sender, terms_.node)) return nullptr;
  Parcel* parcel = desk_of(send.sender).find(send.number);
  return parcel != nullptr && parcel->is_send() ? parcel : nullptr;
}

// Matching.

void PostOffice::start(Desk& desk, Parcel& parcel) {
  const shm::Command& command = parcel.command;
  if (!parcel.is_send()) {
    // Even when all others have left, the rank may have sent to itself.
    Matcher& matcher = matchers_[terms_.placement.seat_of(desk.rank())];
    if (auto offer = matcher.add(command.tag, {command.id, command.peer})) {
      return pair_up(command.id, std::move(*offer));
    }
    if (!can_never_match(command.peer)) return;
    matcher.forget(command.peer);
  }
  if (can_never_match(command.peer)) return desk.finish(parcel, Ending::kPeerLeft);

  const Rank receiver{command.peer};
  Offer offer{{desk.rank(), command.id}, receiver, command.tag, command.dtype, command.count};
  if (!is_on(receiver, terms_.node) && !parcel.has_window() && parcel.pieces == 1 &&
      parcel.bytes <= kLargestInlined && inlined_ + parcel.bytes <= kMostInlined) {
    offer.payload.emplace(reinterpret_cast<const char*>(parcel.memory), parcel.bytes);
    inlined_ += parcel.inlined = parcel.bytes;
  }
  write(receiver, std::move(offer));
}

void PostOffice::write(Rank to, Letter letter) {
  const Node node = terms_.placement.node_of(to);
  if (node == terms_.node) {
    std::visit([&](auto& content) { this->on(node, content); }, letter);
    return;
  }
  outbox_.emplace_back(node, encode(letter));
}

void PostOffice::on(Node from, Offer& offer) {
  if (!is_on(offer.send.sender, from) || !is_on(offer.receiver, terms_.node) ||
      gone_.contains(offer.send.sender) || gone_.contains(offer.receiver)) {
    return;
  }
  if (const auto receive = matchers_[terms_.placement.seat_of(offer.receiver)].add(offer)) {
    pair_up(receive->id, std::move(offer));
  }
}

void PostOffice::pair_up(std::uint64_t receive, Offer offer) {
  Parcel& parcel = *desk_of(offer.receiver).find(receive);
  const shm::Command& wanted = parcel.command;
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

bool PostOffice::move_oldest(Desk& desk, std::deque<Match>& matches) {
  bool worked = false;
  // Small ones go together, but one turn copies little more than a piece.
  for (std::uint64_t bytes = 0; !matches.empty() && bytes < shm::kPieceBytes; matches.pop_front()) {
    const SendId send = matches.front().offer.send;
    Parcel& receive = *desk.find(matches.front().receive);
    worked |= move_pieces(desk, receive, matches.front().offer);
    if (receive.moved < receive.pieces || receive.awaits_seal) break;
    if (receive.ferry && !receive.ferry->is_unloaded(receive)) break;
    bytes += receive.bytes;
    pulling_.erase(send);
    desk.finish(receive, Ending::kDone);
    write(send.sender, Receipt{send});
    worked = true;
  }
  return worked;
}

bool PostOffice::move_pieces(Desk& desk, Parcel& receive, const Offer& offer) {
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
    write(offer.send.sender, Pull{offer.send, receive.pulled = room});
  }
  return true;
}

Parcel* PostOffice::find_pulled(Node from, const SendId& send) {
  const auto receiver = pulling_.find(send);
  if (receiver == pulling_.end() || !is_on(send.sender, from)) return nullptr;
  return desk_of(receiver->second)
      .find(moving_.at({send.sender, receiver->second}).front().receive);
}

void PostOffice::on(Node from, const Seal& seal) {
  if (Parcel* receive = find_pulled(from, seal.send)) receive->awaits_seal = false;
}

Parcel* PostOffice::find_receive(Node from, const FrameHeader& piece) {
  Parcel* receive = find_pulled(from, {static_cast<Rank>(piece.tag), piece.call});
  if (receive == nullptr) return nullptr;
  const bool is_next = piece.slice == receive->moved && piece.slice < receive->pulled;
  return is_next && piece.bytes == receive->piece(piece.slice).size() ? receive : nullptr;
}

std::byte* PostOffice::landing(Node from, const FrameHeader& header) {
  if (header.kind == FrameKind::kLetter) {
    std::string& letter = arriving_[from];
    letter.resize(header.bytes);
    return reinterpret_cast<std::byte*>(letter.data());
  }
  const Parcel* receive = find_receive(from, header);
  return receive != nullptr ? receive->piece(header.slice).data() : nullptr;
}

void PostOffice::landed(Node from, const FrameHeader& header) {
  if (header.kind == FrameKind::kLetter) {
    Charge charge = seating_.account.charge(Resource::kMemory, header.bytes + 2 * sizeof(Offer));
    inbox_.push_back({from, std::exchange(arriving_[from], {}), std::move(charge)});
  } else if (Parcel* receive = find_receive(from, header)) {
    ++receive->moved;
    desk_of(pulling_.at({static_cast<Rank>(header.tag), header.call})).report(*receive);
  }
}

// Moving the data, at the sender.

void PostOffice::on(Node from, const Pull& pull) {
  Parcel* send = find_send(pull.send);
  if (send == nullptr || from == terms_.node || !is_on(Rank{send->peer}, from)) return;
  send->pulled = pull.pieces;
  if (!lending_.insert(pull.send).second) return;
  send->frames.emplace(routes_);
  desk_of(pull.send.sender).report(*send);
}

bool PostOffice::lend_pieces(const SendId& send) {
  Parcel& parcel = *find_send(send);
  const bool ferried = parcel.ferry && parcel.ferry->advance(parcel);
  const std::uint32_t before = parcel.lent;
  for (; parcel.lent < std::min(parcel.pulled, parcel.ready); ++parcel.lent) {
    parcel.frames->send(
        terms_.placement.node_of(Rank{parcel.peer}),
        {send.number, FrameKind::kPiece, parcel.lent, static_cast<std::uint32_t>(send.sender)},
        parcel.piece(parcel.lent));
  }
  const auto written = parcel.lent - static_cast<std::uint32_t>(parcel.frames->pending());
  if (std::exchange(parcel.moved, written) == written) return parcel.lent != before || ferried;
  desk_of(send.sender).report(parcel);
  if (written == parcel.pieces) write(Rank{parcel.peer}, Seal{send});
  return true;
}

void PostOffice::on(Node from, const Receipt& receipt) {
  Parcel* send = find_send(receipt.send);
  if (send == nullptr || !is_on(Rank{send->peer}, from)) return;
  inlined_ -= send->inlined;
  lending_.erase(receipt.send);
  desk_of(receipt.send.sender).finish(*send, Ending::kDone);
}

// Leaving and timing out.

void PostOffice::on(Node from, const Farewell& farewell) {
  if (is_on(farewell.rank, from)) forget(farewell.rank);
}

bool PostOffice::bid_farewell(Node to, Rank rank) {
  if (!written_to_.contains(to)) return false;
  routes_.post(to, {.kind = FrameKind::kLetter}, encode(Letter(Farewell{rank})));
  return true;
}

void PostOffice::forget(Rank rank) {
  if (!gone_.insert(rank).second) return;
  std::erase_if(moving_,
                [&](const auto& it) { return it.first.first == rank || it.first.second == rank; });
  std::erase_if(pulling_,
                [&](const auto& it) { return it.first.sender == rank || it.second == rank; });

  for (std::size_t seat = 0; seat < desks_.size(); ++seat) {
    Desk& desk = desks_[seat];
    matchers_[seat].forget(static_cast<std::int32_t>(rank));
    if (can_never_match(shm::kAnySource)) matchers_[seat].forget(shm::kAnySource);
    for (auto it = desk.parcels().begin(); it != desk.parcels().end();) {
      Parcel& parcel = (it++)->second;
      if (desk.rank() != rank && !can_never_match(parcel.peer)) continue;
      inlined_ -= parcel.inlined;
      lending_.erase({desk.rank(), parcel.command.id});
      desk.finish(parcel, Ending::kPeerLeft);
    }
  }
}

bool PostOffice::awaits_receipts() const {
  return std::any_of(desks_.begin(), desks_.end(), [](const Desk& desk) {
    return std::any_of(desk.parcels().begin(), desk.parcels().end(),
                       [](const auto& it) { return it.second.is_send(); });
  });
}

Time PostOffice::earliest_deadline() const {
  Time earliest = kNever;
  for (const Desk& desk : desks_) {
    for (const auto& [id, parcel] : desk.parcels()) earliest = std::min(earliest, parcel.deadline);
  }
  return earliest;
}

std::optional<StatusError> PostOffice::find_overdue(Time now) const {
  for (const Desk& desk : desks_) {
    for (const auto& [id, parcel] : desk.parcels()) {
      if (parcel.deadline > now) continue;
      const shm::Command& command = parcel.command;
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
