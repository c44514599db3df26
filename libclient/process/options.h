#pragma once

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace huddle::client {

/// Reads an option struct from a program built against any release. Fields that the program does
/// not have keep their defaults, and fields that this library does not have must be zero.
template <class Options>
Options read_options(const Options* given, Options defaults, const char* type) {
  if (given == nullptr) return defaults;
  constexpr std::size_t kLargest = 4096;
  const std::size_t size = given->struct_size;
  // The likely mistake is to pass the size of a pointer, which would make every field be ignored.
  if (size <= sizeof size || size > kLargest || size % alignof(Options) != 0) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat("options whose struct_size is ", size, ", not sizeof(", type, ")"));
  }
  const auto* bytes = reinterpret_cast<const char*>(given);
  const std::size_t known = std::min(size, sizeof defaults);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    throw StatusError(HUDDLE_ERROR_VERSION,
                      "options that libhuddle " HUDDLE_RELEASE " is too old to understand");
  }
  std::memcpy(&defaults, given, known);
  return defaults;
}

}  // namespace huddle::client
