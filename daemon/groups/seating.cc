#include "daemon/groups/seating.h"

namespace huddle::daemon {

using shm::Error;

Error Seating::blame(std::size_t seat, huddle_status status, std::string_view deed) const {
  return roster.blame({occupants[seat].rank}, status, deed);
}

std::optional<Error> Seating::find_quitter() const {
  for (std::size_t seat = 0; seat < size(); ++seat) {
    switch (board.seat(seat).quit.load()) {
      case shm::Quit::kNo:
        continue;
      case shm::Quit::kCallOverdue:
        return blame(seat, HUDDLE_ERROR_TIMEOUT, "gave up on its daemon, which did not answer");
      case shm::Quit::kDaemonSilent:
        return blame(seat, HUDDLE_ERROR_DAEMON_LOST, "gave up on its daemon, which was frozen");
      case shm::Quit::kOutOfMemory:
        return blame(seat, HUDDLE_ERROR_QUOTA, "ran out of memory");
      case shm::Quit::kShrinking:
        return blame(seat, HUDDLE_ERROR_ABORTED, "is shrinking the group");
      default:
        return blame(seat, HUDDLE_ERROR_ABORTED, "aborted the group");
    }
  }
  return std::nullopt;
}

Charge Seating::charge_call(std::size_t seat) const {
  try {
    return account.charge(Resource::kCalls, 1);
  } catch (const Error& error) {
    throw blame(seat, error.status, "was refused: " + error.message);
  }
}

std::byte* Seating::resolve(std::size_t seat, const shm::BufferRef& buffer, std::uint64_t bytes,
                            std::shared_ptr<const void>& owner) const {
  if (buffer.segment == shm::BufferRef::kStaged) return nullptr;
  try {
    if (occupants[seat].member == nullptr) throw Error(HUDDLE_ERROR_RANK_LOST, "it has gone");
    auto mapping = occupants[seat].member->segment(buffer.segment);
    if (buffer.offset > mapping->size() || bytes > mapping->size() - buffer.offset) {
      throw Error(HUDDLE_ERROR_ARGUMENT, "it lies outside its segment");
    }
    std::byte* data = mapping->data() + buffer.offset;
    owner = std::move(mapping);
    return data;
  } catch (const Error& error) {
    throw blame(seat, error.status, "passed a buffer that its daemon cannot use: " + error.message);
  }
}

}  // namespace huddle::daemon
