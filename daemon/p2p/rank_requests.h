#pragma once

#include <deque>
#include <span>
#include <unordered_map>

#include "daemon/datapath/frame_matcher.h"
#include "daemon/datapath/stopwatch.h"
#include "daemon/p2p/gpu_stager.h"
#include "daemon/ranks/local_ranks.h"

namespace huddle::daemon {

/// One rank's send or receive.
struct Parcel {
  shm::P2pSubmit command{};
  std::uint64_t bytes = 0;
  std::uint32_t pieces = 0;
  Stopwatch stopwatch;
  Time deadline;
  /// Once a receive is matched, the sender.
  std::int32_t peer = 0;

  /// The whole buffer, or a window once the rank or the ferry has given it.
  std::byte* memory = nullptr;
  std::shared_ptr<const void> owner;
  bool staged = false;
  /// For a buffer on a GPU.
  std::optional<GpuStager> ferry;
  Charge charge;

  // Counts of pieces.
  std::uint32_t ready = 0;
  std::uint32_t pulled = 0;
  std::uint32_t lent = 0;
  std::uint32_t moved = 0;
  /// Whether it has been matched, and its turn has come.
  bool begun = false;

  /// For a receive from another node.
  bool awaits_seal = false;
  /// For a send to another node.
  std::optional<Transfers> frames;
  std::size_t inlined = 0;

  bool is_send() const { return command.kind == shm::P2pSubmit::Kind::kSend; }
  bool has_window() const { return staged || ferry; }
  shm::CallInfo deed() const {
    return {is_send() ? shm::Op::kSend : shm::Op::kReceive, 0, peer, command.tag, bytes};
  }
  std::span<std::byte> piece(std::uint32_t number) const;
};

/// One seat's parcels, and its end of the queues. It believes nothing that it reads.
class RankRequests {
 public:
  RankRequests(const LocalRanks& seating, std::size_t seat) : seating_(seating), seat_(seat) {}

  shm::Rank rank() const { return seating_.occupants[seat_].rank; }

  /// Reads one command, and reports whether there was one. Sets `added` if it was a new parcel.
  /// Throws if it is malformed.
  bool read(Time now, Parcel*& added);
  Parcel* find(std::uint64_t id);
  std::unordered_map<std::uint64_t, Parcel>& p2p_requests() { return parcels_; }
  const std::unordered_map<std::uint64_t, Parcel>& p2p_requests() const { return parcels_; }
  /// Null if none is pending.
  const Parcel* oldest() const;

  /// Tells the rank how far a staged parcel has come. The first time, that it has begun.
  void report(Parcel& parcel);
  /// Destroys the parcel.
  void finish(Parcel& parcel, shm::P2pEvent::Kind how);
  /// Moves notices to the rank's queue, and reports whether any fitted.
  bool flush();
  /// Counts the pending parcels as failed, and lets go of them.
  void abandon(huddle_status status);

 private:
  Parcel& add(const shm::P2pSubmit& command, Time now);
  void extend(const shm::P2pSubmit& command);
  void record(Parcel& parcel, huddle_status status);

  const LocalRanks& seating_;
  const std::size_t seat_;
  std::unordered_map<std::uint64_t, Parcel> parcels_;
  std::uint64_t commands_read_ = 0;
  std::uint64_t notices_written_ = 0;
  std::deque<shm::P2pEvent> notices_;
};

}  // namespace huddle::daemon
