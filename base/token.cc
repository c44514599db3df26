#include "base/token.h"

#include <sys/random.h>

#include "base/error.h"

namespace huddle {

Token Token::random() {
  Token token;
  while (getrandom(token.words.data(), sizeof token.words, 0) != sizeof token.words) {
    if (errno != EINTR) throw system_error("cannot get random bytes");
  }
  return token;
}

std::string Token::hex() const {
  std::string text;
  for (const std::uint64_t word : words) {
    for (int shift = 60; shift >= 0; shift -= 4) text += "0123456789abcdef"[(word >> shift) & 15];
  }
  return text;
}

}  // namespace huddle
