#pragma once

#include <optional>

#include "tests/simulation/node.h"

namespace huddle::simulation {

/// Stands in for libhuddle and for its connection to the daemon, for one rank in one group. It
/// writes to the control segment directly and never blocks, so it needs no thread, and a fuzzer can
/// make it post anything.
class SimulatedMember final : public daemon::Member {
 public:
  static constexpr std::uint64_t kSegment = 1;

  /// `memory` is the only segment that the rank shares with its daemon. Its id is `kSegment`.
  explicit SimulatedMember(std::shared_ptr<const shm::Mapping> memory)
      : memory_(std::move(memory)) {}

  /// These do what the daemon does when it receives the request. An error is stored in `refusal`.
  void attach(Node& node, daemon::Account& account, const shm::Attach& request);
  void shrink(Node& node, daemon::Account& account, const shm::Shrink& request);
  void depart(const std::optional<shm::Leave>& leave);
  /// Departs in good order. The rank may exit once the result says so.
  daemon::DeliveryCheck leave();
  /// Lets go of the control segment and the doorbell.
  void unmap() {
    control_segment.reset();
    doorbell_.reset();
  }

  /// Posts an in-place allreduce that sums `count` 32-bit words, at byte `offset` of the segment.
  void post_sum(std::uint64_t offset, std::uint64_t count, std::int64_t timeout_ms,
                huddle_algorithm algorithm = HUDDLE_ALGORITHM_AUTO);
  void post(const shm::SubmissionEntry& entry);
  void post(const shm::P2pSubmit& submit);
  void abort(shm::AbortReason why);
  void ring() { completion_queue().doorbell.ring(doorbell_.get()); }

  shm::SubmissionQueue& submission_queue() const {
    return control_segment->submission_queue(segment_info.local_rank);
  }
  shm::CompletionQueue& completion_queue() const { return control_segment->completion_queue(); }

  std::optional<shm::Attached> attached;
  std::optional<StatusError> refusal;
  std::optional<shm::Shrunk> shrunk;
  shm::ControlSegmentReady segment_info;
  bool has_joined = false;
  std::optional<shm::ControlSegment> control_segment;
  std::uint64_t posted = 0;

 private:
  void reply(const shm::Reply& message, std::span<const int> descriptors) override;
  std::shared_ptr<const shm::Mapping> segment(std::uint64_t id) override;
  std::shared_ptr<const daemon::GpuObject> exported(std::uint64_t /*id*/) override {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "it has no GPU");
  }
  pid_t pid() const override { return 0; }
  void belongs_to(daemon::Group* group) override { group_ = group; }

  const std::shared_ptr<const shm::Mapping> memory_;
  Node* node_ = nullptr;
  daemon::Group* group_ = nullptr;
  Descriptor doorbell_;
  std::uint64_t p2p_submits_written_ = 0;
};

}  // namespace huddle::simulation
