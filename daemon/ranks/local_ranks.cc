#include "daemon/ranks/local_ranks.h"

#include "base/snapshot.h"
#include "daemon/runtime/log.h"

#include "daemon/ranks/lane_sets.h"

namespace huddle::daemon {
namespace {

/// This is more than credits let the other nodes send ahead.
constexpr std::size_t kSlicesInReserve = 32;
/// A group pays at its start for at most so much of that reserve, and of memory for tensors. A
/// large one pays for the rest if it comes to use it.
constexpr std::size_t kMaxPrepaidBytes = 16 << 20;

std::vector<Hardware::Location> locate(const std::vector<Member*>& members,
                                       const Hardware& hardware) {
  std::vector<Hardware::Location> locations;
  locations.reserve(members.size());
  for (const Member* member : members)
    locations.push_back(hardware.locate(member != nullptr ? member->pid() : 0));
  return locations;
}

std::size_t prepaid_bytes(const shm::ControlSegmentSize& size) {
  return std::min(shm::ControlSegment::bytes(size),
                  shm::ControlSegment::fixed_bytes(size) + kMaxPrepaidBytes);
}

}  // namespace

LocalRanks::LocalRanks(const shm::Roster& roster, const GroupLayout& layout,
                       const std::vector<Member*>& members, Account& account,
                       const Hardware& hardware, Gpu& gpu, metrics::Metrics& metrics,
                       GroupStats& stats)
    : roster_(roster),
      ranks_(layout.own_ranks()),
      members_(members),
      account_(account),
      gpu_(gpu),
      metrics_(metrics),
      stats_(stats),
      locations_(locate(members, hardware)),
      segment_size_{
          static_cast<std::uint32_t>(ranks_.size()),
          static_cast<std::uint32_t>(roster.ranks.size()), layout.slot_bytes(),
          roster.nodes.size() == 1 ? make_lane_sets(locations_) : std::vector<std::uint32_t>()},
      segment_charge_(account.charge(Resource::kMemory, prepaid_bytes(segment_size_))),
      reserve_(account, std::min(kSlicesInReserve * segment_size_.slot_bytes, kMaxPrepaidBytes)),
      memfd_(shm::create_segment("huddle-control", shm::ControlSegment::bytes(segment_size_))),
      control_segment_owner_(std::make_shared<shm::ControlSegment>(memfd_, segment_size_)) {
  // The daemon may be the first to touch these, but the rank uses them most. In the lane, a rank is
  // the first to touch its own.
  for (std::size_t local_rank = 0; local_rank < size(); ++local_rank) {
    hardware.prefer(locations_[local_rank], {control_segment_.slot(local_rank, 0),
                                             shm::kWindow * segment_size_.slot_bytes});
  }
}

bool LocalRanks::wake_ranks() {
  bool has_any = false;
  for (std::size_t i = 0; i < news_.size(); ++i) {
    if (news_[i] == 0) continue;
    control_segment_.sleeping_places()[i].events.wake(std::exchange(news_[i], 0));
    has_any = true;
  }
  return has_any;
}

void LocalRanks::hand_out_control_segment(const Token& group, std::uint32_t peer_timeout_ms,
                                          int doorbell) {
  for (std::uint32_t local_rank = 0; local_rank < size(); ++local_rank) {
    if (!is_attached(local_rank)) continue;
    members_[local_rank]->reply(
        shm::ControlSegmentReady{local_rank, segment_size_, group, peer_timeout_ms},
        std::array{memfd_.get(), doorbell});
  }
  memfd_.reset();
}

void LocalRanks::reply_to_all(const shm::Reply& message, std::span<const int> descriptors) const {
  for (Member* member : members_) {
    if (member != nullptr) member->reply(message, descriptors);
  }
}

StatusError LocalRanks::blame(std::size_t local_rank, huddle_status status,
                              std::string_view reason) const {
  return roster_.blame({rank(local_rank)}, status, reason);
}

std::optional<StatusError> LocalRanks::find_aborted_rank() const {
  for (std::size_t local_rank = 0; local_rank < size(); ++local_rank) {
    switch (control_segment_.submission_queue(local_rank).abort_reason.load()) {
      case shm::AbortReason::kNo:
        continue;
      case shm::AbortReason::kCallOverdue:
        return blame(local_rank, HUDDLE_ERROR_TIMEOUT,
                     "gave up on its daemon, which did not answer");
      case shm::AbortReason::kDaemonSilent:
        return blame(local_rank, HUDDLE_ERROR_DAEMON_LOST,
                     "gave up on its daemon, which was frozen");
      case shm::AbortReason::kOutOfMemory:
        return blame(local_rank, HUDDLE_ERROR_QUOTA, "ran out of memory");
      case shm::AbortReason::kShrinking:
        return blame(local_rank, HUDDLE_ERROR_ABORTED, "is shrinking the group");
      case shm::AbortReason::kGpuFailed:
        return blame(local_rank, HUDDLE_ERROR_DEVICE, "could not copy a buffer to or from its GPU");
      case shm::AbortReason::kGpuOverdue:
        return blame(local_rank, HUDDLE_ERROR_TIMEOUT,
                     "was still waiting for its GPU at its timeout");
      case shm::AbortReason::kErrorUnseen:
        return blame(local_rank, HUDDLE_ERROR_ABORTED, shm::kErrorUnseenReason);
      case shm::AbortReason::kLaneCorrupted:
        return blame(local_rank, HUDDLE_ERROR_RANK_LOST, "has found its shared memory corrupted");
      default:
        return blame(local_rank, HUDDLE_ERROR_ABORTED, "aborted the group");
    }
  }
  return std::nullopt;
}

Charge LocalRanks::charge_call(std::size_t local_rank) {
  try {
    return reserve_.charge(Resource::kCalls, 1);
  } catch (const StatusError& error) {
    throw blame(local_rank, error.status, "was refused: " + error.message);
  }
}

void LocalRanks::charge_use(std::size_t local_rank, std::size_t bytes) {
  const std::size_t prepaid = kMaxPrepaidBytes / size();
  Charge& charge = use_charges_[local_rank];
  if (bytes <= prepaid + charge.amount()) return;
  try {
    charge.add(account_.charge(Resource::kMemory, bytes - prepaid - charge.amount()));
  } catch (const StatusError& error) {
    throw blame(local_rank, error.status, "was refused: " + error.message);
  }
}

auto LocalRanks::on_behalf_of(std::size_t local_rank, const auto& use) const {
  try {
    if (!is_attached(local_rank)) throw StatusError(HUDDLE_ERROR_RANK_LOST, "it has gone");
    return use(*members_[local_rank]);
  } catch (const StatusError& error) {
    throw blame(local_rank, error.status,
                "passed a buffer that its daemon cannot use: " + error.message);
  }
}

RankMemory LocalRanks::resolve(std::size_t local_rank, const shm::BufferRef& buffer,
                               std::uint64_t bytes) const {
  if (buffer.segment == shm::BufferRef::kStaged) return {};
  const auto require_within = [&](std::uint64_t size) {
    if (buffer.offset > size || bytes > size - buffer.offset) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, "it lies outside its segment");
    }
  };
  return on_behalf_of(local_rank, [&](Member& member) {
    if (buffer.is_on_gpu()) {
      auto allocation = member.exported(buffer.segment);
      require_within(allocation->bytes);
      return bytes != 0 ? RankMemory{.gpu = {std::move(allocation), buffer.offset}} : RankMemory{};
    }
    auto mapping = member.segment(buffer.segment);
    require_within(mapping->size());
    const std::span<std::byte> range(mapping->data() + buffer.offset, bytes);
    const auto& releases = control_segment_.submission_queue(local_rank).heap_releases;
    return RankMemory{range.data(), {range, std::move(mapping), releases.load()}};
  });
}

Region LocalRanks::staging_slots(std::size_t local_rank) const {
  const std::size_t slot_bytes = control_segment_.slot_bytes();
  const auto wide = snapshot(control_segment_.submission_queue(local_rank).wide_window);
  if (wide.slots == 0) {
    return {{control_segment_.slot(local_rank, 0), shm::kWindow * slot_bytes},
            control_segment_owner_};
  }
  RankMemory memory;
  if (wide.slots <= shm::kMaxWindow)
    memory = resolve(local_rank, wide.memory, wide.slots * slot_bytes);
  if (memory.host == nullptr)
    throw blame(local_rank, HUDDLE_ERROR_ARGUMENT, "posted a malformed call");
  return memory.region;
}

GpuFuture LocalRanks::await_stream(std::size_t local_rank, std::uint64_t event) const {
  if (event == 0) return nullptr;
  return on_behalf_of(local_rank,
                      [&](Member& member) { return gpu_.await(member.exported(event)); });
}

std::int64_t LocalRanks::take_time_held_up(std::int32_t last) {
  // A rank may have written any number there.
  constexpr std::uint64_t kLongest = INT64_MAX / CallLog::kMaxEntries;
  std::uint64_t longest = 0;
  for (std::size_t local_rank = 0; local_rank < size(); ++local_rank) {
    const std::uint64_t total = control_segment_.submission_queue(local_rank).time_held_up.load();
    const std::uint64_t more = total - std::exchange(times_held_up_[local_rank], total);
    if (rank(local_rank) != shm::Rank{last}) longest = std::max(longest, std::min(more, kLongest));
  }
  return static_cast<std::int64_t>(longest);
}

void LocalRanks::count_path(std::size_t local_rank, bool is_exported,
                            shm::Fallback fallback) const {
  // A rank may have written any number there.
  const auto path = static_cast<std::size_t>(fallback);
  if (path >= shm::kGpuPathNames.size() || (fallback == shm::Fallback::kNone && !is_exported)) {
    return;
  }
  metrics_.count_gpu_call(fallback);
  shm::GpuUse& use = stats_.gpu_use();
  ++use.calls[path];
  if (!is_attached(local_rank)) return;
  const std::string_view fault = members_[local_rank]->gpu_fault();
  if (fault.empty()) return;
  if (use.fault.empty()) {
    log::warn("GPU memory of group ", quote(roster_.name), " takes a slower path: ", fault);
  }
  use.fault = fault;
}

}  // namespace huddle::daemon
