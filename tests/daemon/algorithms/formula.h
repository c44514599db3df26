#pragma once

#include <cctype>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

namespace huddle::daemon {

/// Evaluates a formula as docs/algorithms.md writes it, such as "2S(P-1)/P". It may have whole
/// numbers, one-letter variables, brackets, the operators + - /, and products without a sign.
class Formula {
 public:
  using Variables = std::map<char, double>;

  static double evaluate(std::string_view text, const Variables& variables) {
    Formula formula(text, variables);
    const double value = formula.sum();
    if (formula.peek() != '\0') throw std::invalid_argument("bad formula: " + std::string(text));
    return value;
  }

 private:
  Formula(std::string_view text, const Variables& variables) : rest_(text), variables_(variables) {}

  char peek() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_.front();
  }

  char take() {
    const char next = peek();
    if (next == '\0') throw std::invalid_argument("a formula ends too soon");
    rest_.remove_prefix(1);
    return next;
  }

  double sum() {
    double value = product();
    while (peek() == '+' || peek() == '-') {
      const bool adds = take() == '+';
      value += adds ? product() : -product();
    }
    return value;
  }

  double product() {
    double value = factor();
    while (peek() == '/' || peek() == '(' || std::isalnum(peek()) != 0) {
      const bool divides = peek() == '/' && take() == '/';
      value = divides ? value / factor() : value * factor();
    }
    return value;
  }

  double factor() {
    const char first = take();
    if (first == '(') {
      const double value = sum();
      if (take() != ')') throw std::invalid_argument("a formula lacks a bracket");
      return value;
    }
    if (std::isdigit(first) == 0) return variables_.at(first);
    double value = first - '0';
    while (std::isdigit(peek()) != 0) value = 10 * value + (take() - '0');
    return value;
  }

  std::string_view rest_;
  const Variables& variables_;
};

}  // namespace huddle::daemon
