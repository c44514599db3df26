#include "base/error.h"

#include <sys/resource.h>

#include <system_error>

#include "base/clock.h"
#include "base/text.h"

namespace huddle {
namespace {

constexpr std::string_view kTimedOut = "timed out after ";

}  // namespace

StatusError StatusError::about(std::string_view subject) const {
  const char* verb = message.starts_with(kTimedOut) ? " " : " failed: ";
  return {status, concat(subject, verb, message), culprit};
}

StatusError timeout_error(std::int64_t timeout_ms, std::string_view reason, std::int32_t culprit) {
  return {HUDDLE_ERROR_TIMEOUT, concat(kTimedOut, in_seconds(timeout_ms), ": ", reason), culprit};
}

StatusError system_error(std::string_view action, int code) {
  std::string message = concat(action, ": ", std::generic_category().message(code));
  rlimit limit{};
  if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    message += concat(" (all ", limit.rlim_cur, " descriptors are in use; raise `ulimit -n`)");
  }
  const bool exhausted = code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOSPC;
  return {exhausted ? HUDDLE_ERROR_QUOTA : HUDDLE_ERROR_SYSTEM, std::move(message)};
}

const char* status_name(huddle_status status) {
  switch (status) {
    case HUDDLE_OK:
      return "ok";
    case HUDDLE_ERROR_ARGUMENT:
      return "argument";
    case HUDDLE_ERROR_MISMATCH:
      return "mismatch";
    case HUDDLE_ERROR_TIMEOUT:
      return "timeout";
    case HUDDLE_ERROR_RANK_LOST:
      return "rank_lost";
    case HUDDLE_ERROR_DAEMON_LOST:
      return "daemon_lost";
    case HUDDLE_ERROR_ABORTED:
      return "aborted";
    case HUDDLE_ERROR_QUOTA:
      return "quota";
    case HUDDLE_ERROR_VERSION:
      return "version";
    case HUDDLE_ERROR_UNCONFIRMED:
      return "unconfirmed";
    case HUDDLE_ERROR_STORE:
      return "store";
    case HUDDLE_ERROR_SYSTEM:
      return "system";
    case HUDDLE_PENDING:
      return "pending";
    case HUDDLE_ERROR_DEVICE:
      return "device";
  }
  return "unknown";
}

}  // namespace huddle
