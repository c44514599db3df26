#include "daemon/groups/gossip.h"

#include <utility>

namespace huddle::daemon {

namespace {

/// A private daemon stays for twice as long after its last rank.
constexpr std::chrono::seconds kQuiet{1};

}  // namespace

Gossip::Gossip(EventLoop& loop, const Membership& membership, std::function<void()> on_quiet)
    : membership_(membership),
      batch_(loop, [this] { flush(); }),
      quiet_(loop, std::move(on_quiet)) {
  for (const Node node : membership.overlay().neighbours()) told_[node];
}

bool Gossip::add(const News::Departure& departure) {
  kinds_.resize(membership_.roster().ranks.size());
  std::uint8_t& kinds = kinds_[index(departure.rank)];
  const auto bit = static_cast<std::uint8_t>(1 << static_cast<int>(departure.kind));
  if ((kinds & bit) != 0) return false;
  kinds |= bit;
  departures_.push_back(departure);
  on_news(/*is_urgent=*/false);
  return true;
}

void Gossip::add(const Left& left) {
  if (left_ && left_->completed <= left.completed) return;
  left_ = left;
  ++failures_;
  on_news(/*is_urgent=*/true);
}

void Gossip::add(const Ended& ended) {
  if (ended_ && ended_->completed <= ended.completed) return;
  ended_ = Ended{ended.completed, ended.cause, ended.started, ended.collectives_error};
  ++failures_;
  on_news(/*is_urgent=*/true);
}

void Gossip::on_news(bool is_urgent) {
  // Otherwise every node is a contact, and has heard it at first hand.
  if (membership_.overlay().is_complete()) return;
  quiet_.set_after(kQuiet);
  if (is_urgent) return flush();
  batch_.set(pacer_.next());
}

void Gossip::start_again_with(Node node) {
  if (const auto told = told_.find(node); told != told_.end()) told->second = {};
  if (failures_ != 0 || !departures_.empty()) on_news(/*is_urgent=*/false);
}

void Gossip::flush() {
  batch_.set(kNever);
  pacer_.note_sent(Clock::now());
  send(/*to_all=*/true);
}

void Gossip::send(bool to_all) {
  if (membership_.overlay().is_complete()) return;
  for (const Node node : membership_.overlay().neighbours()) {
    const auto [entry, is_new] = told_.try_emplace(node);
    Told& told = entry->second;
    const bool is_behind = told.departures < departures_.size() || told.failures < failures_;
    if (!is_new && (!to_all || !is_behind || !membership_.may_listen(node))) continue;
    News news{
        {departures_.begin() + static_cast<std::ptrdiff_t>(told.departures), departures_.end()}};
    if (told.failures < failures_) std::tie(news.left, news.ended) = std::tie(left_, ended_);
    told = {departures_.size(), failures_};
    membership_.send(node, news);
  }
}

}  // namespace huddle::daemon
