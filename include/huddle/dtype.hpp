// The mapping from C++ types to dtypes.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include <huddle/types.h>

namespace huddle {

/// These hold the bits of a 16-bit float, and have no arithmetic. To use your own type instead, see
/// dtype_of.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

namespace detail {

template <class T, class... Candidates>
inline constexpr bool is_any_of = (std::same_as<T, Candidates> || ...);

/// Plain char has no dtype, because it is signed on some nodes and unsigned on others.
template <class T>
constexpr huddle_dtype builtin_dtype() {
  if (std::same_as<T, Float16>) return HUDDLE_FLOAT16;
  if (std::same_as<T, BFloat16>) return HUDDLE_BFLOAT16;
  if (std::same_as<T, float>) return HUDDLE_FLOAT32;
  if (std::same_as<T, double>) return HUDDLE_FLOAT64;
  if (std::same_as<T, bool>) return HUDDLE_BOOL;
  if (std::same_as<T, signed char>) return HUDDLE_INT8;
  if (std::same_as<T, short>) return HUDDLE_INT16;
  if (is_any_of<T, int, long, long long>) return sizeof(T) == 4 ? HUDDLE_INT32 : HUDDLE_INT64;
  if (is_any_of<T, unsigned char, std::byte>) return HUDDLE_UINT8;
  if (std::same_as<T, unsigned short>) return HUDDLE_UINT16;
  if (is_any_of<T, unsigned, unsigned long, unsigned long long>) {
    return sizeof(T) == 4 ? HUDDLE_UINT32 : HUDDLE_UINT64;
  }
  return {};
}

}  // namespace detail

/// The dtype of T, or 0 if it has none. Specialise it for a type with the same layout as a dtype:
///
///   template <> inline constexpr huddle_dtype huddle::dtype_of<__half> = HUDDLE_FLOAT16;
template <class T>
inline constexpr huddle_dtype dtype_of = detail::builtin_dtype<T>();

}  // namespace huddle
