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

  bool operator==(const Token&) const = default;
  bool operator<(const Token& other) const { return words < other.words; }
  void fields(auto& codec) { codec(words); }

  struct Hash {
    std::size_t operator()(const Token& token) const { return token.words[0]; }
  };
};

}  // namespace huddle
