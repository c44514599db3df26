#include "tests/simulation/member.h"

#include "daemon/keys/group_secret.h"

namespace huddle::simulation {

void SimulatedMember::attach(Node& node, daemon::Account& account, const shm::Attach& request) {
  node_ = &node;
  try {
    shm::Attached answer;
    if (request.wants_encrypted_secrets) {
      daemon::SecretEncryptor encryptor(node.identity, request.roster);
      while (!encryptor.advance()) {
      }
      answer.encrypted_secrets = encryptor.copies();
    }
    node.groups.attach(*this, request, account, answer);
  } catch (const StatusError& error) {
    refusal = error;
  }
}

void SimulatedMember::shrink(Node& node, daemon::Account& account, const shm::Shrink& request) {
  node_ = &node;
  try {
    node.groups.shrink(*this, request, account);
  } catch (const StatusError& error) {
    refusal = error;
  }
}

void SimulatedMember::depart(const std::optional<shm::Leave>& leave) {
  if (daemon::Group* group = std::exchange(group_, nullptr)) group->depart(*this, leave);
}

daemon::DeliveryCheck SimulatedMember::leave() {
  daemon::Group& group = *group_;
  depart(shm::Leave{});
  return group.watch_delivery();
}

void SimulatedMember::post_sum(std::uint64_t offset, std::uint64_t count, std::int64_t timeout_ms,
                               huddle_algorithm algorithm) {
  shm::Signature signature;
  signature.collective = shm::Collective::kAllreduce;
  signature.dtype = HUDDLE_UINT32;
  signature.op = HUDDLE_SUM;
  signature.count = count;
  signature.choice.algorithm = algorithm;
  const shm::BufferRef buffer{kSegment, offset};
  post(shm::SubmissionEntry{
      .signature = signature, .in = buffer, .out = buffer, .timeout_ms = timeout_ms});
}

void SimulatedMember::post(const shm::SubmissionEntry& entry) {
  submission_queue().entries[posted % shm::kQueueDepth] = entry;
  submission_queue().posted.store(++posted);
  ring();
}

void SimulatedMember::post(const shm::P2pSubmit& submit) {
  submission_queue().p2p_submits.push(p2p_submits_written_, submit);
  ring();
}

void SimulatedMember::abort(shm::AbortReason why) {
  if (submission_queue().abort_reason.load() == shm::AbortReason::kNo)
    submission_queue().abort_reason.store(why);
  ring();
}

void SimulatedMember::reply(const shm::Reply& message, std::span<const int> descriptors) {
  if (const auto* error = std::get_if<StatusError>(&message)) refusal = *error;
  if (const auto* answer = std::get_if<shm::Shrunk>(&message)) shrunk = *answer;
  if (const auto* answer = std::get_if<shm::Attached>(&message)) attached = *answer;
  has_joined |= std::holds_alternative<shm::Joined>(message);
  if (const auto* ready = std::get_if<shm::ControlSegmentReady>(&message)) {
    segment_info = *ready;
    control_segment.emplace(Descriptor(dup(descriptors[0])), segment_info.size);
    doorbell_.reset(dup(descriptors[1]));
    node_->request([this] {
      if (group_ != nullptr) group_->note_control_segment_mapped(*this);
    });
  }
}

std::shared_ptr<const shm::Mapping> SimulatedMember::segment(std::uint64_t id) {
  if (id != kSegment) throw StatusError(HUDDLE_ERROR_ARGUMENT, "its segment is not shared");
  return memory_;
}

}  // namespace huddle::simulation
