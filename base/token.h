#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace huddle {

/// 128 bits that nobody can guess: a node's id, a nonce, a group's secret.
struct Token {
  std::array<std::uint64_t, 2> words{};

  static Token random();
  std::string hex() const;

  /// The default comparison of the arrays calls memcmp, and this runs for every frame.
  bool operator==(const Token& other) const {
    return words[0] == other.words[0] && words[1] == other.words[1];
  }
  bool operator<(const Token& other) const { return words < other.words; }
  void fields(auto& codec) { codec(words); }

  struct Hash {
    std::size_t operator()(const Token& token) const { return token.words[0]; }
  };
};

}  // namespace huddle
