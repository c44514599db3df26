#include "daemon/call/summary.h"

#include <algorithm>

#include "kernels/types.h"
#include "shm/collective/shape.h"

namespace huddle::daemon {
namespace {

using shm::Signature;

/// Two classes would be enough to detect a mismatch. Keeping more makes it unlikely that the
/// majority's class is dropped while summaries are merged.
constexpr std::size_t kMaxClasses = 8;

std::string function_of(const Signature& signature) {
  const char* suffix = signature.form == shm::CountForm::kUneven      ? "v"
                       : signature.form == shm::CountForm::kCoalesced ? "_coalesced"
                                                                      : "";
  return concat(name(signature.collective), suffix);
}

/// Describes how `own` differs from `other`, such as "passed 9001 x int32" or "called barrier".
std::string difference(const Signature& own, const Signature& other) {
  if (function_of(own) != function_of(other)) return "called " + function_of(own);
  std::string text;
  const auto note = [&](bool differs, const auto&... words) {
    if (differs) text += concat(text.empty() ? "passed " : " and ", words...);
  };
  if (own.list_size != 0) {
    note(own.dtype != other.dtype, kernels::name(own.dtype));
  } else {
    note(own.count != other.count || own.dtype != other.dtype, own.count, " x ",
         kernels::name(own.dtype));
  }
  note(own.op != other.op, "op ", kernels::name(own.op));
  note(own.root != other.root, "root ", own.root);
  note(own.choice != other.choice, "algorithm ", shm::name(own.choice.algorithm),
       own.choice.base != 0 ? concat(" with base ", own.choice.base) : "");
  if (text.empty()) {
    text = concat("passed tensors of ", own.count, " elements in all, with counts that hash to ",
                  own.digest % 1'000'000);
  }
  return text;
}

}  // namespace

void SignatureSummary::add(shm::Rank rank, const Signature& signature) {
  add(SignatureClass{signature, 1, rank});
  keep_largest();
}

void SignatureSummary::add(const StatusError& rejection) {
  if (!rejection_ || rejection.culprit < rejection_->culprit) rejection_ = rejection;
}

void SignatureSummary::add_pairs(shm::Rank rank, std::span<const std::uint64_t> list) {
  balance_ += shm::balance_of(rank, list);
}

void SignatureSummary::merge(const SignatureSummary& other) {
  balance_ += other.balance_;
  arrivals.merge(other.arrivals);
  decisions_.merge(other.decisions_);
  for (const SignatureClass& signature_class : other.classes_) add(signature_class);
  keep_largest();
  if (other.rejection_) add(*other.rejection_);
}

void SignatureSummary::add(const SignatureClass& signature_class) {
  for (SignatureClass& known : classes_) {
    if (known.signature != signature_class.signature) continue;
    known.ranks += signature_class.ranks;
    known.lowest = std::min(known.lowest, signature_class.lowest);
    return;
  }
  classes_.push_back(signature_class);
}

void SignatureSummary::keep_largest() {
  std::sort(classes_.begin(), classes_.end(), [](const SignatureClass& a, const SignatureClass& b) {
    return a.ranks != b.ranks ? a.ranks > b.ranks : a.lowest < b.lowest;
  });
  if (classes_.size() > kMaxClasses) classes_.resize(kMaxClasses);
}

std::optional<std::pair<shm::Rank, shm::Rank>> SignatureSummary::ranks_whose_lists_differ() const {
  if (classes_.size() < 2 || classes_[0].signature.list_size == 0) return std::nullopt;
  Signature odd = classes_[1].signature;
  const Signature& most = classes_[0].signature;
  // Ignore the fields that depend on the list. For a sparse tensor, the count is one of them.
  odd.list_size = most.list_size;
  odd.count = most.count;
  odd.digest = most.digest;
  if (odd != most) return std::nullopt;
  return std::pair(classes_[0].lowest, classes_[1].lowest);
}

std::optional<StatusError> SignatureSummary::fault() const {
  if (classes_.size() < 2) return rejection_ ? rejection_ : decisions_.fault();
  const auto who = [](const SignatureClass& signature_class) {
    return signature_class.ranks == 1 ? concat("rank ", signature_class.lowest)
                                      : concat("rank ", signature_class.lowest, " and ",
                                               signature_class.ranks - 1, " more");
  };
  const SignatureClass& most = classes_[0];
  const SignatureClass& odd = classes_[1];
  return StatusError(HUDDLE_ERROR_MISMATCH,
                     concat(who(odd), " ", difference(odd.signature, most.signature), ", but ",
                            classes_.size() == 2 && !rejection_ ? "the others" : who(most), " ",
                            difference(most.signature, odd.signature)),
                     static_cast<std::int32_t>(odd.lowest));
}

}  // namespace huddle::daemon
