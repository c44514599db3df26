// Dispatches a fold, by its dtype and op, to the loop for the right formats and operation. The
// CPU's and the GPU's loops share it. variant.h explains the unnamed namespace.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <type_traits>

#include "kernels/element.h"
#include "kernels/variant.h"

#if defined(__CUDACC__)
#define HUDDLE_SELECT_FUNCTION __device__
#else
#define HUDDLE_SELECT_FUNCTION
#endif

namespace huddle::kernels {
namespace {

/// Runs `Loop<In, Operation, Out>::run(args)`, where In and Out are the formats of the sources and
/// the destinations. Cases that give the same bits share a loop, which keeps the code small.
template <template <class In, class Operation, class Out> class Loop>
class Select {
 public:
  HUDDLE_SELECT_FUNCTION static void run(const KernelArgs& args) {
    switch (args.dtype) {
      case HUDDLE_FLOAT16:
        return floats<Float16>(args);
      case HUDDLE_BFLOAT16:
        return floats<BFloat16>(args);
      case HUDDLE_FLOAT32:
        return floats<Native<float>>(args);
      case HUDDLE_FLOAT64:
        return floats<Native<double>>(args);
      case HUDDLE_INT8:
        return integers<std::int8_t, std::int32_t>(args);
      case HUDDLE_INT16:
        return integers<std::int16_t, std::int32_t>(args);
      case HUDDLE_INT32:
        return integers<std::int32_t, std::int64_t>(args);
      case HUDDLE_INT64:
        return integers<std::int64_t, __int128_t>(args);
      case HUDDLE_UINT8:
        return integers<std::uint8_t, std::uint32_t>(args);
      case HUDDLE_UINT16:
        return integers<std::uint16_t, std::uint32_t>(args);
      case HUDDLE_UINT32:
        return integers<std::uint32_t, std::uint64_t>(args);
      case HUDDLE_UINT64:
        return integers<std::uint64_t, __uint128_t>(args);
      case HUDDLE_BOOL:
        return bools(args);
      default:
        undefined();
    }
  }

 private:
  /// Reached only if the caller did not check is_defined. It aborts, because returning would pass
  /// the unwritten destinations off as a result.
  HUDDLE_SELECT_FUNCTION static void undefined() {
#if defined(__CUDACC__)
    __trap();
#else
    std::abort();
#endif
  }

  template <class Format, class Operation>
  HUDDLE_SELECT_FUNCTION static void same_width(const KernelArgs& args) {
    Loop<Format, Operation, Format>::run(args);
  }

  template <class Format, class Operation>
  HUDDLE_SELECT_FUNCTION static void either_width(const KernelArgs& args) {
    using Wide = Native<typename Format::Value>;
    if (args.wide_sources && args.wide_destinations) return same_width<Wide, Operation>(args);
    if (args.wide_sources) return Loop<Wide, Operation, Format>::run(args);
    if (args.wide_destinations) return Loop<Format, Operation, Wide>::run(args);
    same_width<Format, Operation>(args);
  }

  template <class Format>
  HUDDLE_SELECT_FUNCTION static void floats(const KernelArgs& args) {
    switch (args.op) {
      case HUDDLE_SUM:
      case HUDDLE_AVG:
      case HUDDLE_PREMUL_SUM:
        return either_width<Format, Add>(args);
      case HUDDLE_PRODUCT:
        return either_width<Format, Multiply>(args);
      case HUDDLE_MIN:
        return same_width<Format, Minimum>(args);
      case HUDDLE_MAX:
        return same_width<Format, Maximum>(args);
      default:
        undefined();
    }
  }

  template <class T, class Sum>
  HUDDLE_SELECT_FUNCTION static void integers(const KernelArgs& args) {
    using Wrapping = Native<std::make_unsigned_t<T>>;
    switch (args.op) {
      case HUDDLE_SUM:
      case HUDDLE_PREMUL_SUM:
        return same_width<Wrapping, Add>(args);
      case HUDDLE_AVG:
        return either_width<Native<T, Sum>, AddExactly>(args);
      case HUDDLE_PRODUCT:
        return same_width<Wrapping, Multiply>(args);
      case HUDDLE_MIN:
        return same_width<Native<T>, Minimum>(args);
      case HUDDLE_MAX:
        return same_width<Native<T>, Maximum>(args);
      case HUDDLE_BAND:
        return same_width<Wrapping, And>(args);
      case HUDDLE_BOR:
        return same_width<Wrapping, Or>(args);
      case HUDDLE_BXOR:
        return same_width<Wrapping, Xor>(args);
    }
    undefined();
  }

  HUDDLE_SELECT_FUNCTION static void bools(const KernelArgs& args) {
    switch (args.op) {
      case HUDDLE_SUM:
      case HUDDLE_MAX:
      case HUDDLE_BOR:
        return same_width<Bool, Or>(args);
      case HUDDLE_PRODUCT:
      case HUDDLE_MIN:
      case HUDDLE_BAND:
        return same_width<Bool, And>(args);
      case HUDDLE_BXOR:
        return same_width<Bool, Xor>(args);
      default:
        undefined();
    }
  }
};

}  // namespace
}  // namespace huddle::kernels
