// The reduction kernel for GPUs. It uses the same element operations as the CPU's loops in
// variant.cc, so it gives the same bits. The tests also compile this file for the CPU, as part of
// their stand-in for the CUDA driver.
#include "kernels/device_fold.h"
#include "kernels/element.h"
#include "kernels/select.h"

namespace huddle::kernels {
namespace {

template <class In, class Operation, class Out>
class Loop {
 public:
  /// Neighbouring threads take neighbouring elements, and the grid strides over the rest.
  __device__ static void run(const KernelArgs& args) {
    const std::size_t thread = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
#pragma unroll 1
    for (std::size_t at = args.begin + thread; at < args.end; at += threads) {
      Value total = load(args, 0, at);
#pragma unroll 1
      for (std::size_t source = 1; source < args.source_count; ++source) {
        total = Operation::template combine<Value, Scalar>(total, load(args, source, at));
      }
      if constexpr (kMayDivide<Operation, Value>) {
        if (args.divisor > 1) total = divided<Value, Scalar>(total, args.divisor);
      }
      const auto result = Out::template store<Scalar>(total);
#pragma unroll 1
      for (std::size_t destination = 0; destination < args.destination_count; ++destination) {
        reinterpret_cast<typename Out::Stored*>(args.destinations[destination])[at] = result;
      }
    }
  }

 private:
  using Value = typename In::Value;

  __device__ static Value load(const KernelArgs& args, std::size_t source, std::size_t at) {
    const auto* elements = reinterpret_cast<const typename In::Stored*>(args.sources[source]);
    const Value value = In::template load<Scalar>(elements[at]);
    if constexpr (std::is_same_v<Operation, Add>) {
      if (args.scales != nullptr) return scaled<Value, Scalar>(value, args.scales[source]);
    }
    return value;
  }
};

}  // namespace

extern "C" __global__ void huddle_fold(const __grid_constant__ DeviceFold fold) {
  KernelArgs args = fold.args;
  args.sources = fold.sources;
  args.destinations = fold.destinations;
  if (args.scales != nullptr) args.scales = fold.scales;
  Select<Loop>::run(args);
}

}  // namespace huddle::kernels
