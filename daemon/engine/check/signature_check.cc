#include "daemon/engine/check/signature_check.h"

#include "base/codec.h"

namespace huddle::daemon {

SignatureCheck::SignatureCheck(const Butterfly& butterfly, FrameMatcher& exchange,
                               std::uint64_t call, SignatureSummary& summary)
    : butterfly_(butterfly),
      exchange_(exchange),
      id_{.call = call, .kind = FrameKind::kSummary},
      summary_(summary),
      awaiting_guest_(butterfly.guest.has_value()) {
  if (butterfly_.host) tell(*butterfly_.host);
}

bool SignatureCheck::advance() {
  if (done_) return false;
  if (butterfly_.host) {
    auto whole = hear(*butterfly_.host);
    if (whole) {
      whole->arrivals.merge(summary_.arrivals);
      summary_ = std::move(*whole);
    }
    return done_ = whole.has_value();
  }

  bool worked = false;
  while (awaiting_guest_ || partners_heard_ < butterfly_.partners.size()) {
    const Node next = awaiting_guest_ ? *butterfly_.guest : butterfly_.partners[partners_heard_];
    if (!awaiting_guest_ && partners_told_ == partners_heard_) {
      tell(next);
      ++partners_told_;
    }
    const auto theirs = hear(next);
    if (!theirs) return worked;
    summary_.merge(*theirs);
    if (!std::exchange(awaiting_guest_, false)) ++partners_heard_;
    worked = true;
  }
  if (butterfly_.guest) tell(*butterfly_.guest);
  return done_ = true;
}

void SignatureCheck::tell(Node node) { exchange_.routes().send_bcopy(node, id_, encode(summary_)); }

std::optional<SignatureSummary> SignatureCheck::hear(Node node) {
  const auto bytes = exchange_.take(node, id_);
  if (!bytes) return std::nullopt;
  auto summary = decode<SignatureSummary>(*bytes);
  summary.arrivals.translate(exchange_.routes().clock_ahead(node));
  return summary;
}

}  // namespace huddle::daemon
