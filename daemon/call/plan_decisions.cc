#include "daemon/call/plan_decisions.h"

#include "base/text.h"

namespace huddle::daemon {
namespace {

/// Describes the fields in which `own` differs from `other`, such as "algorithm ring and slices of
/// 65536 elements".
std::string describe_difference(const PlanDecision& own, const PlanDecision& other) {
  std::string text;
  const auto note = [&](bool differs, const auto&... words) {
    if (differs) text += concat(text.empty() ? "" : " and ", words...);
  };
  note(own.choice != other.choice, "algorithm ", shm::name(own.choice.algorithm),
       own.choice.base != 0 ? concat(" with base ", own.choice.base) : "");
  note(own.step != other.step, "slices of ", own.step, " elements");
  note(own.partial_bytes != other.partial_bytes, "partials of ", own.partial_bytes, " bytes");
  note(own.frame_bytes != other.frame_bytes, "frames of ", own.frame_bytes, " bytes");
  return text;
}

}  // namespace

void PlanDecisions::add(const Entry& entry) {
  if (!first_ || entry.rank < first_->rank) {
    if (first_ && first_->decision != entry.decision) different_ = first_;
    first_ = entry;
  } else if (entry.decision != first_->decision && (!different_ || entry.rank < different_->rank)) {
    different_ = entry;
  }
}

std::optional<StatusError> PlanDecisions::fault() const {
  if (!first_ || !different_) return std::nullopt;
  return StatusError(
      HUDDLE_ERROR_MISMATCH,
      concat("rank ", different_->rank, "'s daemon chose ",
             describe_difference(different_->decision, first_->decision), ", but rank ",
             first_->rank, "'s chose ", describe_difference(first_->decision, different_->decision),
             ". Run the same build of huddled on every node"),
      static_cast<std::int32_t>(different_->rank));
}

}  // namespace huddle::daemon
