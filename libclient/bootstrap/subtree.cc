#include "libclient/bootstrap/subtree.h"

#include <algorithm>
#include <utility>

namespace huddle::client::bootstrap {

Subtree::Subtree(Bootstrap& owner, Events events)
    : owner_(owner), me_(owner.me_), events_(std::move(events)) {
  const int first = me_.rank * me_.fan_out + 1;
  for (int rank = first; rank < std::min(first + me_.fan_out, me_.size); ++rank) {
    children_.push_back({rank, count_below(rank)});
  }
}

std::size_t Subtree::count_below(int rank) const {
  std::int64_t count = 0;
  for (std::int64_t first = rank, last = rank; (first = first * me_.fan_out + 1) < me_.size;) {
    last = (last + 1) * me_.fan_out;
    count += std::min<std::int64_t>(last + 1, me_.size) - first;
  }
  return static_cast<std::size_t>(count);
}

bool Subtree::is_below(int rank, int ancestor) const {
  if (rank <= ancestor || rank >= me_.size) return false;
  while (rank > ancestor) rank = me_.parent_of(rank);
  return rank == ancestor;
}

void Subtree::set_invitation(const Invitation& invitation, std::string network) {
  invitation_ = invitation;
  network_ = std::move(network);
}

bool Subtree::shows_presence(int rank, const Greeting& greeting) const {
  if (greeting.round != invitation_.round) return false;
  const auto details =
      spans_machines && !greeting.withdrawal ? greeting.read_details() : std::nullopt;
  // Rank 0 makes its own daemon listen, but a rank with children must know in order to tell them.
  return !details || details->listens_for_other_machines ||
         (details->node.id == invitation_.node && count_below(rank) == 0);
}

bool Subtree::poll(bool recheck) {
  bool has_changed = false;
  for (Child& child : children_) {
    events_.before_read();
    if (recheck || !child.is_complete()) has_changed |= poll(child, recheck);
  }
  return has_changed;
}

bool Subtree::poll(Child& child, bool recheck) {
  const bool was_present = std::exchange(child.is_present, false);
  std::optional<Greeting> greeting = owner_.read<Greeting>(owner_.greeting_key(child.rank));
  if (!greeting || child.invited == greeting->nonce) return was_present;
  // This greeting has an answer from the previous join, which a slow rank has yet to read. If it
  // were replaced, that rank's old attempt would take part in this round.
  if (greeting->round != invitation_.round &&
      owner_.store_.get(owner_.answer_key(greeting->nonce))) {
    return was_present;
  }
  const bool is_new = !child.greeting || child.greeting->nonce != greeting->nonce;
  child.greeting = std::move(greeting);
  events_.on_greeting(child.rank, *child.greeting);
  const std::optional<GreetingDetails> details = child.greeting->read_details();
  child.is_present = shows_presence(child.rank, *child.greeting);
  if (!child.is_present) {
    invite(child, details);
    return true;
  }
  const auto version = details ? std::pair(details->claim.attempt, details->bundles)
                               : decltype(child.bundle_version)();
  const bool has_new_bundle = std::exchange(child.bundle_version, version) != version;
  if (has_new_bundle) read_bundle(child);
  if (has_new_bundle || is_new || recheck) {
    child.present_below.clear();
    for (const auto& [rank, below] : child.bundle.entries) {
      if (shows_presence(rank, below)) child.present_below.push_back(rank);
    }
  }
  const std::uint32_t pulse = details ? details->pulse : 0;
  if (std::exchange(child.pulse, pulse) != pulse || is_new) child.last_moved = Clock::now();
  const bool has_stalled =
      !child.is_complete() && Clock::now() > child.last_moved + 4 * owner_.check_interval();
  return std::exchange(child.has_stalled, has_stalled) != has_stalled || is_new || has_new_bundle ||
         !was_present;
}

void Subtree::read_bundle(Child& child) {
  child.bundle = {};
  if (child.bundle_version.second == 0) return;
  child.bundle = owner_.read<Bundle>(owner_.bundle_key(child.rank)).value_or(Bundle());
  // A rank that was given another size has other ranks below it.
  std::erase_if(child.bundle.entries,
                [&](const auto& it) { return !is_below(it.rank, child.rank); });
  for (const auto& [rank, greeting] : child.bundle.entries) events_.on_greeting(rank, greeting);
}

void Subtree::invite(Child& child, const std::optional<GreetingDetails>& details) {
  if (child.invited) owner_.remove_key(owner_.answer_key(*child.invited));
  child.invited = child.greeting->nonce;
  const bool is_remote = !network_.empty() && details && details->node.network != network_;
  owner_.store_.set(owner_.answer_key(*child.invited),
                    encode(spans_machines || is_remote ? Answer(MultiMachineInvitation{invitation_})
                                                       : Answer(invitation_)));
}

Time Subtree::next_poll() const {
  const auto polled = std::ranges::count(children_, false, &Child::is_complete);
  return Clock::now() + std::max<Duration>(std::chrono::milliseconds(50),
                                           owner_.longest_pause() * polled / me_.fan_out);
}

bool Subtree::is_complete() const { return std::ranges::all_of(children_, &Child::is_complete); }

std::vector<int> Subtree::absent() const {
  std::vector<bool> is_present(static_cast<std::size_t>(me_.size));
  const auto at = [&](int rank) { return is_present[static_cast<std::size_t>(rank)]; };
  at(me_.rank) = true;
  for (const Child& child : children_) {
    if (!child.is_present || child.has_stalled) continue;
    at(child.rank) = true;
    for (const int rank : child.present_below) at(rank) = true;
  }
  std::vector<int> ranks;
  for (int rank = me_.rank + 1; rank < me_.size; ++rank) {
    if (!at(rank) && at(me_.parent_of(rank))) ranks.push_back(rank);
  }
  return ranks;
}

Bundle Subtree::bundle() const {
  Bundle all;
  for (const Child& child : children_) {
    // A child that is absent must not seem to be present by its last greeting.
    if (!child.greeting ||
        ((!child.is_present || child.has_stalled) && shows_presence(child.rank, *child.greeting)))
      continue;
    all.entries.push_back({child.rank, *child.greeting});
    if (child.is_present) std::ranges::copy(child.bundle.entries, std::back_inserter(all.entries));
  }
  return all;
}

std::optional<StatusError> Subtree::find_dropout() {
  for (Child& child : children_) {
    // A greeting is gone if its rank has read the verdict already.
    const auto greeting = owner_.read<Greeting>(owner_.greeting_key(child.rank));
    if (!greeting ||
        (child.is_present && greeting->nonce == child.greeting->nonce && !greeting->withdrawal)) {
      continue;
    }
    return greeting->withdrawal.value_or(Bootstrap::restart_error(child.rank));
  }
  return std::nullopt;
}

void Subtree::answer_all(const Answer& answer) {
  const std::string bytes = encode(answer);
  for (const Child& child : children_) {
    if (!child.is_present) {
      if (child.invited) owner_.remove_key(owner_.answer_key(*child.invited));
    } else if (!child.greeting->withdrawal) {
      owner_.store_.set(owner_.answer_key(child.greeting->nonce), bytes);
    }
  }
}

}  // namespace huddle::client::bootstrap
