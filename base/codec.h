// The encoding of every variable-length message: between a client and its daemon, between daemons,
// and in the store. Numbers are little-endian, strings and vectors start with a 32-bit length, and
// a variant starts with a one-byte index. A struct lists its members in `fields`.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "base/error.h"

namespace huddle {

static_assert(std::endian::native == std::endian::little);

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;
/// Any bytes are a valid value of these, so arrays of them are copied whole.
template <class T>
concept Number = Scalar<T> && !std::is_same_v<T, bool>;

class Encoder {
 public:
  /// This is room for the messages that are made for every call.
  Encoder() { bytes_.reserve(200); }

  template <class... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }
  std::string take() && { return std::move(bytes_); }

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (Scalar<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      // One `fields` serves both directions, so it cannot be const.
      const_cast<T&>(value).fields(*this);
    }
  }
  void put(const std::string& text) {
    put(static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }
  template <class T, std::size_t N>
  void put(const std::array<T, N>& values) {
    if constexpr (Number<T>) {
      bytes_.append(reinterpret_cast<const char*>(values.data()), sizeof values);
      return;
    }
    for (const T& value : values) put(value);
  }
  template <class T>
  void put(const std::vector<T>& values) {
    put(static_cast<std::uint32_t>(values.size()));
    for (const T& value : values) put(value);
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  /// The pointer must not be null.
  template <class T>
  void put(const std::shared_ptr<const T>& value) {
    put(*value);
  }
  template <class... Ts>
  void put(const std::variant<Ts...>& value) {
    put(static_cast<std::uint8_t>(value.index()));
    std::visit([this](const auto& alternative) { this->put(alternative); }, value);
  }

  std::string bytes_;
};

/// Takes any bytes. It reserves memory only for elements that it has already read.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <class... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }

 private:
  [[noreturn]] static void malformed() {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "malformed message");
  }

  std::string_view take(std::size_t bytes) {
    if (bytes > rest_.size()) malformed();
    const std::string_view front = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return front;
  }
  template <class T>
  T next() {
    T value{};
    get(value);
    return value;
  }

  template <class T>
  void get(T& value) {
    if constexpr (Scalar<T>) {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else {
      value.fields(*this);
    }
  }
  void get(bool& value) { value = next<std::uint8_t>() != 0; }
  void get(std::string& text) { text = take(next<std::uint32_t>()); }
  template <class T, std::size_t N>
  void get(std::array<T, N>& values) {
    if constexpr (Number<T>) {
      take(sizeof values).copy(reinterpret_cast<char*>(values.data()), sizeof values);
      return;
    }
    for (T& value : values) get(value);
  }
  template <class T>
  void get(std::vector<T>& values) {
    const auto size = next<std::uint32_t>();
    if (size > rest_.size()) malformed();
    values.clear();
    for (std::uint32_t i = 0; i < size; ++i) values.push_back(next<T>());
  }
  template <class T>
  void get(std::optional<T>& value) {
    value.reset();
    if (next<bool>()) value = next<T>();
  }
  template <class T>
  void get(std::shared_ptr<const T>& value) {
    value = std::make_shared<const T>(next<T>());
  }
  template <class... Ts>
  void get(std::variant<Ts...>& value) {
    const auto wanted = next<std::uint8_t>();
    if (wanted >= sizeof...(Ts)) malformed();
    std::size_t index = 0;
    ((index++ == wanted ? get(value.template emplace<Ts>()) : void()), ...);
  }

  std::string_view rest_;
};

template <class T>
std::string encode(const T& value) {
  Encoder encoder;
  encoder(value);
  return std::move(encoder).take();
}

/// Bytes left over are ignored, so that a message's first fields can be read across versions.
template <class T>
T decode(std::string_view bytes) {
  T value{};
  Decoder decoder(bytes);
  decoder(value);
  return value;
}

}  // namespace huddle
