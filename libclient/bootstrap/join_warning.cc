#include "libclient/bootstrap/join_warning.h"

#include "libclient/process/standard_error.h"

namespace huddle::client {

void JoinWarning::on_absent(LocalDaemon* daemon, const std::vector<int>& ranks, bool may_print) {
  constexpr std::chrono::milliseconds kUsualWait{200};
  // A group that grows expects to wait for its newcomers.
  if (me_.is_growing || daemon == nullptr || Clock::now() < began_ + kUsualWait) return;
  if (me_.own_job) {
    tell_daemon(*daemon, ranks);
  } else if (may_print) {
    print_if_due(ranks);
  }
}

void JoinWarning::tell_daemon(LocalDaemon& daemon, const std::vector<int>& ranks) {
  std::vector<std::int32_t> absent(std::min(ranks.size(), shm::JoinWait::kMaxAbsent));
  for (std::size_t i = 0; i < absent.size(); ++i) absent[i] = me_.global_rank_of(ranks[i]);
  const Time now = Clock::now();
  if (std::exchange(reported_, absent) != absent) {
    daemon.report_wait(
        {*me_.own_job, me_.global_rank(), {me_.shown_name(), (now - began_).count(), absent}});
  }
  if (const std::optional<shm::Warning> warning = daemon.take_warning()) {
    warned_wait_began_ = now - Duration(warning->call.age);
    print_warning(warning->text);
  }
}

void JoinWarning::print_if_due(const std::vector<int>& ranks) {
  const Time now = Clock::now();
  if (now < due_) return;
  due_ = now + (now - began_);
  warned_wait_began_ = began_;
  const std::string who = list_ranks(
      ranks.size(), [&](std::size_t i) { return concat("rank ", me_.global_rank_of(ranks[i])); });
  const char* verb = ranks.size() == 1 ? " has" : " have";
  print_warning(me_.new_job.has_waited(
      now - began_, concat(who, verb, " not joined group ", quote(me_.shown_name()))));
}

void JoinWarning::on_all_present() const {
  if (warned_wait_began_ == kNever) return;
  print_warning(me_.new_job.has_moved_on(Clock::now() - warned_wait_began_));
}

}  // namespace huddle::client
