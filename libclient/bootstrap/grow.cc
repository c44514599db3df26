// Growing is a join in which the old group's ranks take the places that they first had. So a
// newcomer needs nothing but huddle_join, and a restarted process runs the code that it ran before.
#include "libclient/bootstrap/grow.h"

#include "libclient/bootstrap/join.h"
#include "libclient/call/arguments.h"

namespace huddle::client {

std::shared_ptr<Group> grow(Group& old, const huddle_grow_options& options, Store* store) {
  const shm::Roster& roster = old.roster();
  const GroupOptions& inherited = old.options();
  const Origin& origin = inherited.origin;
  const std::string subject = "growing group " + quote(roster.name);
  const int size = options.size != 0 ? options.size : origin.size;
  const int* members = options.members != nullptr                       ? options.members
                       : size == origin.size && !origin.members.empty() ? origin.members.data()
                                                                        : nullptr;
  const char* url = origin.store_url.empty() ? nullptr : origin.store_url.c_str();
  try {
    if (size < origin.size) {
      reject("the size is ", size, ", but the group had ", origin.size, " ranks when it was made");
    }
    if (members == nullptr && !origin.members.empty()) {
      reject("the group was joined with members, so a larger one needs them too");
    }
  } catch (const StatusError& error) {
    throw error.about(subject);
  }

  huddle_join_options plan = HUDDLE_JOIN_OPTIONS_INIT;
  plan.rank = origin.rank;
  plan.size = size;
  plan.name = origin.name.c_str();
  plan.label = roster.name.c_str();
  plan.store_url = options.store_url != nullptr ? options.store_url : url;
  plan.timeout_ms = options.timeout_ms != 0 ? options.timeout_ms : inherited.timeout_ms;
  plan.flags = roster.flags;
  plan.weight = roster.weight;
  plan.members = members;
  plan.job = origin.job.empty() ? nullptr : origin.job.c_str();

  // The join would wait out its timeout for a rank that the old group knows to be dead.
  const auto check = [&old] { old.check(); };
  check();
  try {
    return join(plan, store,
                {.subject = subject,
                 .call_timeout_ms = inherited.timeout_ms,
                 .check = check,
                 .is_growing = true});
  } catch (const StatusError&) {
    // The old group's own error names the culprit by the number that the caller knows.
    check();
    throw;
  }
}

}  // namespace huddle::client
