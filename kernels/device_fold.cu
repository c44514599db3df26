// The loop for a GPU. It gives the same bits as the loops in variant.cc, from the same element
// operations. The tests also compile this file for the CPU, inside their double of the driver.
#include "kernels/device_fold.h"
#include "kernels/element.h"
#include "kernels/select.h"

namespace huddle::kernels {
namespace {

template <class In, class Operation, class Out>
class Loop {
 public:
  /// Neighbouring threads take neighbouring elements, and the grid strides over the rest.
  __device__ static void run(const KernelArgs& pass) {
    const std::size_t thread = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    const std::size_t threads = std::size_t{gridDim.x} * blockDim.x;
#pragma unroll 1
    for (std::size_t at = pass.begin + thread; at < pass.end; at += threads) {
      Value total = load(pass, 0, at);
#pragma unroll 1
      for (std::size_t source = 1; source < pass.source_count; ++source) {
        total = Operation::template combine<Value, OneLane>(total, load(pass, source, at));
      }
      if constexpr (kMayDivide<Operation, Value>) {
        if (pass.divisor > 1) total = divided<Value, OneLane>(total, pass.divisor);
      }
      const auto result = Out::template store<OneLane>(total);
#pragma unroll 1
      for (std::size_t destination = 0; destination < pass.destination_count; ++destination) {
        reinterpret_cast<typename Out::Stored*>(pass.destinations[destination])[at] = result;
      }
    }
  }

 private:
  using Value = typename In::Value;

  __device__ static Value load(const KernelArgs& pass, std::size_t source, std::size_t at) {
    const auto* elements = reinterpret_cast<const typename In::Stored*>(pass.sources[source]);
    const Value value = In::template load<OneLane>(elements[at]);
    if constexpr (std::is_same_v<Operation, Add>) {
      if (pass.scales != nullptr) return scaled<Value, OneLane>(value, pass.scales[source]);
    }
    return value;
  }
};

}  // namespace

extern "C" __global__ void huddle_fold(const __grid_constant__ DeviceFold fold) {
  KernelArgs pass = fold.pass;
  pass.sources = fold.sources;
  pass.destinations = fold.destinations;
  if (pass.scales != nullptr) pass.scales = fold.scales;
  Select<Loop>::run(pass);
}

}  // namespace huddle::kernels
