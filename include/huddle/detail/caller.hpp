// Turns ranges into the arguments of the C API, and makes the call, blocking or not.
#pragma once

#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <huddle/huddle.h>
#include <huddle/detail/lengths.hpp>
#include <huddle/detail/ranges.hpp>
#include <huddle/error.hpp>
#include <huddle/options.hpp>
#include <huddle/request.hpp>

namespace huddle::detail {

/// Checks the lengths of one call's ranges, and issues the call. In each method, `function` is a
/// function of the C API, and `rest` is the arguments that it takes after the dtype: an op, a root,
/// both or neither.
template <Mode kMode>
class Caller {
 public:
  using Done = std::conditional_t<kMode == Mode::kAsync, Request, void>;
  template <class T>
  using Result = std::conditional_t<kMode == Mode::kAsync, Future<T>, T>;

  Caller(std::shared_ptr<huddle_group> group, const char* name, const CallOptions& options)
      : group_(std::move(group)), name_(name), options_(to_c(options)), lengths_(group_.get()) {}

  Lengths& lengths() { return lengths_; }

  template <class In, class Out>
  Done even(auto function, Sides sides, In& in, Out& out, auto... rest) {
    using T = Element<In>;
    const std::size_t count = lengths_.even(sides, std::ranges::size(in), std::ranges::size(out));
    return issue(function, std::ranges::data(in), std::ranges::data(out), count * kUnits<T>,
                 kUnit<T>, rest...);
  }

  template <class In, class Out>
  Done uneven(auto function, Sides sides, In& in, Out& out, std::span<const std::size_t> counts,
              auto... rest) {
    using T = Element<In>;
    lengths_.uneven("an input", sides.in, std::ranges::size(in), counts);
    lengths_.uneven("an output", sides.out, std::ranges::size(out), counts);
    return issue(function, std::ranges::data(in), std::ranges::data(out),
                 in_units<T>(counts).data(), kUnit<T>, rest...);
  }

  template <class In, class Out>
  Done alltoallv(In& in, Out& out, std::span<const std::size_t> in_counts,
                 std::span<const std::size_t> out_counts) {
    using T = Element<In>;
    lengths_.uneven("an input", Holds::kAllBlocks, std::ranges::size(in), in_counts);
    lengths_.uneven("an output", Holds::kAllBlocks, std::ranges::size(out), out_counts);
    return issue(huddle_alltoallv, std::ranges::data(in), std::ranges::data(out),
                 in_units<T>(in_counts).data(), in_units<T>(out_counts).data(), kUnit<T>);
  }

  template <class Ins, class Outs>
  Done coalesced(auto function, Sides sides, Ins& ins, Outs& outs, auto... rest) {
    using T = Element<Tensor<Ins>>;
    auto inputs = spans<const T>(ins);
    auto outputs = spans<Element<Tensor<Outs>>>(outs);
    if (sides.in == Holds::kNothing) inputs.assign(outputs.size(), {});
    if (sides.out == Holds::kNothing) outputs.assign(inputs.size(), {});
    const bool paired = lengths_.expect("a list of outputs", outputs.size(), inputs.size());
    std::vector<huddle_tensor> tensors(paired ? inputs.size() : 0);
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      const std::size_t count = lengths_.even(sides, inputs[index].size(), outputs[index].size());
      tensors[index] = {inputs[index].data(), outputs[index].data(), count * kUnits<T>};
      if (!lengths_.fault().empty()) {
        subject_ = ", as tensor " + std::to_string(index) + ",";
        break;
      }
    }
    return issue(function, tensors.data(), tensors.size(), kUnit<T>, rest...);
  }

  /// Calls `function`. `arguments` are the ones that it takes between the group and the options.
  Done issue(auto function, auto... arguments) {
    if (!lengths_.fault().empty()) {
      // The call must fail on every rank. Otherwise the other ranks' call would be matched with
      // this rank's next one. So issue it with arguments that the C API rejects.
      huddle_request* rejected = nullptr;
      function(group_.get(), spoiled(arguments)..., &options_, &rejected);
      huddle_request_free(rejected);
      const int rank = huddle_rank(group_.get());
      throw Error(HUDDLE_ERROR_ARGUMENT,
                  name_ + (" failed: rank " + std::to_string(rank)) + " passed" + subject_ + " " +
                      lengths_.fault(),
                  rank);
    }
    if constexpr (kMode == Mode::kAsync) {
      Request request(group_);
      check(function(group_.get(), arguments..., &options_, &request.handle_));
      return request;
    } else {
      check(function(group_.get(), arguments..., &options_, nullptr));
    }
  }

  /// Returns the result of a call, or a Future of it. `start` must issue a call that writes its
  /// result to the T that `start` is given.
  template <class T>
  static Result<T> produce(const auto& start) {
    Result<T> result{};
    if constexpr (kMode == Mode::kAsync) {
      result.result_ = std::make_unique<T>();
      result.request_ = start(*result.result_);
    } else {
      start(result);
    }
    return result;
  }

 private:
  /// Replaces every count with 1 and every pointer with null, which every collective rejects.
  template <class Argument>
  static Argument spoiled(Argument argument) {
    if constexpr (std::is_pointer_v<Argument>) return nullptr;
    if constexpr (std::is_same_v<Argument, std::size_t>) return 1;
    return argument;
  }

  template <class T>
  static std::vector<std::size_t> in_units(std::span<const std::size_t> counts) {
    std::vector<std::size_t> units(counts.begin(), counts.end());
    for (std::size_t& count : units) count = saturating_product(count, kUnits<T>);
    return units;
  }

  template <class T>
  static std::vector<std::span<T>> spans(auto& tensors) {
    std::vector<std::span<T>> all;
    all.reserve(static_cast<std::size_t>(std::ranges::distance(tensors)));
    for (auto&& each : tensors) all.emplace_back(std::ranges::data(each), std::ranges::size(each));
    return all;
  }

  std::shared_ptr<huddle_group> group_;
  const char* name_;
  huddle_call_options options_;
  Lengths lengths_;
  /// For a coalesced call, the words that say which tensor has the wrong length.
  std::string subject_;
};

}  // namespace huddle::detail
