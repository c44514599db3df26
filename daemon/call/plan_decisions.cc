#include "daemon/call/plan_decisions.h"

#include "base/text.h"

namespace huddle::daemon {
namespace {

/// What `own` has that `other` does not: "algorithm ring and slices of 65536 elements".
std::string spell_difference(const Choice& own, const Choice& other) {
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

void Choices::add(const Entry& entry) {
  if (!first_ || entry.rank < first_->rank) {
    if (first_ && first_->choice != entry.choice) dissent_ = first_;
    first_ = entry;
  } else if (entry.choice != first_->choice && (!dissent_ || entry.rank < dissent_->rank)) {
    dissent_ = entry;
  }
}

std::optional<StatusError> Choices::fault() const {
  if (!first_ || !dissent_) return std::nullopt;
  return StatusError(
      HUDDLE_ERROR_MISMATCH,
      concat("rank ", dissent_->rank, "'s daemon chose ",
             spell_difference(dissent_->choice, first_->choice), ", but rank ", first_->rank,
             "'s chose ", spell_difference(first_->choice, dissent_->choice),
             ". Run the same build of huddled on every node"),
      static_cast<std::int32_t>(dissent_->rank));
}

}  // namespace huddle::daemon
