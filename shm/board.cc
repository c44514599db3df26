#include "shm/board.h"

#include <sys/mman.h>

#include <cstring>

namespace huddle::shm {
namespace {

std::size_t slots_offset(std::size_t seats) {
  constexpr std::size_t kPage = 4096;
  return (sizeof(Bulletin) + seats * sizeof(Seat) + kPage - 1) / kPage * kPage;
}

}  // namespace

void Verdict::set(const Error& error) {
  status = error.status;
  culprit = error.culprit;
  message[error.message.copy(message.data(), message.size() - 1)] = '\0';
}

Error Verdict::get() const {
  const Verdict copy = snapshot(*this);
  const char* text = copy.message.data();
  return {copy.status, std::string(text, strnlen(text, copy.message.size())), copy.culprit};
}

std::size_t Board::bytes(std::size_t seats, std::size_t slot_bytes) {
  return slots_offset(seats) + seats * kWindow * slot_bytes;
}

Board::Board(const Descriptor& segment, std::size_t seats, std::size_t slot_bytes)
    : mapping_(segment), slot_bytes_(slot_bytes), slots_(mapping_.data() + slots_offset(seats)) {
  if (mapping_.size() < bytes(seats, slot_bytes)) {
    throw Error(HUDDLE_ERROR_SYSTEM, "the board is too small for its seats");
  }
  // A forked child has no business here, and must not keep the memory alive.
  madvise(mapping_.data(), mapping_.size(), MADV_DONTFORK);
}

}  // namespace huddle::shm
