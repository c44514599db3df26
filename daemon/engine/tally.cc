#include "daemon/engine/tally.h"

#include <algorithm>

#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using shm::concat;
using shm::Signature;

/// Two would show a mismatch. More keep the majority in sight while tallies merge.
constexpr std::size_t kMaxCamps = 8;

/// What `own` has that `other` does not: "passed 9001 x int32", "called barrier".
std::string difference(const Signature& own, const Signature& other) {
  if (own.collective != other.collective) return concat("called ", name(own.collective));
  std::string text;
  const auto note = [&](bool differs, const auto&... words) {
    if (differs) text += concat(text.empty() ? "passed " : " and ", words...);
  };
  note(own.count != other.count || own.dtype != other.dtype, own.count, " x ",
       kernels::name(own.dtype));
  note(own.op != other.op, "op ", kernels::name(own.op));
  note(own.algorithm != other.algorithm, "algorithm ", shm::name(own.algorithm));
  return text;
}

}  // namespace

void Tally::add(shm::Rank rank, const Signature& signature) {
  add(Camp{signature, 1, rank});
  keep_largest();
}

void Tally::add(const shm::Error& rejection) {
  if (!rejection_ || rejection.culprit < rejection_->culprit) rejection_ = rejection;
}

void Tally::merge(const Tally& other) {
  for (const Camp& camp : other.camps_) add(camp);
  keep_largest();
  if (other.rejection_) add(*other.rejection_);
}

void Tally::add(const Camp& camp) {
  for (Camp& known : camps_) {
    if (known.signature != camp.signature) continue;
    known.ranks += camp.ranks;
    known.lowest = std::min(known.lowest, camp.lowest);
    return;
  }
  camps_.push_back(camp);
}

void Tally::keep_largest() {
  std::sort(camps_.begin(), camps_.end(), [](const Camp& a, const Camp& b) {
    return a.ranks != b.ranks ? a.ranks > b.ranks : a.lowest < b.lowest;
  });
  if (camps_.size() > kMaxCamps) camps_.resize(kMaxCamps);
}

std::optional<shm::Error> Tally::fault() const {
  if (camps_.size() < 2) return rejection_;
  const auto who = [](const Camp& camp) {
    return camp.ranks == 1 ? concat("rank ", camp.lowest)
                           : concat("rank ", camp.lowest, " and ", camp.ranks - 1, " more");
  };
  const Camp& most = camps_[0];
  const Camp& odd = camps_[1];
  return shm::Error(HUDDLE_ERROR_MISMATCH,
                    concat(who(odd), " ", difference(odd.signature, most.signature), ", but ",
                           camps_.size() == 2 && !rejection_ ? "the others" : who(most), " ",
                           difference(most.signature, odd.signature)),
                    static_cast<std::int32_t>(odd.lowest));
}

}  // namespace huddle::daemon
