#include "daemon/engine/check/signature_check.h"

#include "base/codec.h"

namespace huddle::daemon {

SignatureCheck::SignatureCheck(const Butterfly& butterfly, FrameMatcher& matcher,
                               std::uint64_t call, SignatureSummary& summary)
    : butterfly_(butterfly),
      matcher_(matcher),
      id_{.call = call, .kind = FrameKind::kSummary},
      summary_(summary),
      awaiting_extra_(butterfly.extra.has_value()) {
  if (butterfly_.proxy) send_to(*butterfly_.proxy);
}

bool SignatureCheck::advance() {
  if (done_) return false;
  if (butterfly_.proxy) {
    auto whole = try_receive_from(*butterfly_.proxy);
    if (whole) {
      whole->arrivals.merge(summary_.arrivals);
      summary_ = std::move(*whole);
    }
    return done_ = whole.has_value();
  }

  bool worked = false;
  while (awaiting_extra_ || partners_received_ < butterfly_.partners.size()) {
    const Node next = awaiting_extra_ ? *butterfly_.extra : butterfly_.partners[partners_received_];
    if (!awaiting_extra_ && partners_sent_ == partners_received_) {
      send_to(next);
      ++partners_sent_;
    }
    const auto theirs = try_receive_from(next);
    if (!theirs) return worked;
    summary_.merge(*theirs);
    if (!std::exchange(awaiting_extra_, false)) ++partners_received_;
    worked = true;
  }
  if (butterfly_.extra) send_to(*butterfly_.extra);
  return done_ = true;
}

void SignatureCheck::send_to(Node node) {
  matcher_.routes().send_message(node, id_, encode(summary_));
}

std::optional<SignatureSummary> SignatureCheck::try_receive_from(Node node) {
  const auto bytes = matcher_.take(node, id_);
  if (!bytes) return std::nullopt;
  auto summary = decode<SignatureSummary>(bytes->text());
  summary.arrivals.translate(matcher_.routes().clock_ahead(node));
  return summary;
}

}  // namespace huddle::daemon
