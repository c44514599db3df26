#include "daemon/control/ticket.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>
#include <cstring>

#include "shm/error.h"

namespace huddle::daemon {

Ticket make_ticket(const shm::Token& secret, const shm::Token& from, const shm::Token& to) {
  const std::array direction{from, to};
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  if (HMAC(EVP_sha256(), secret.words.data(), sizeof secret.words,
           reinterpret_cast<const unsigned char*>(direction.data()), sizeof direction,
           digest.data(), nullptr) == nullptr) {
    throw shm::Error(HUDDLE_ERROR_SYSTEM, "OpenSSL cannot compute HMAC-SHA-256");
  }
  Ticket ticket;
  std::memcpy(ticket.words.data(), digest.data(), sizeof ticket.words);
  return ticket;
}

}  // namespace huddle::daemon
