#include "libclient/call.h"

#include "kernels/types.h"
#include "libclient/options.h"

namespace huddle::client {
namespace {

template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  throw shm::Error(HUDDLE_ERROR_ARGUMENT, shm::concat(parts...));
}

huddle_call_options take_options(Call& call, const huddle_call_options* given) {
  const auto options =
      read_options<huddle_call_options>(given, HUDDLE_CALL_OPTIONS_INIT, "huddle_call_options");
  call.timeout_ms = options.timeout_ms;
  return options;
}

Buffer take_buffer(const void* data, std::size_t count, huddle_dtype dtype, const char* role) {
  const std::size_t width = kernels::element_bytes(dtype);
  if (count > shm::kMaxBufferBytes / width) {
    reject("a count of ", count, ", which is more ", kernels::name(dtype), " than memory can hold");
  }
  if (count == 0) return {};
  if (data == nullptr) reject("NULL as ", role, " of ", count, " x ", kernels::name(dtype));
  const std::size_t bytes = count * width;
  return {static_cast<std::byte*>(const_cast<void*>(data)), bytes,
          find_allocation(data, bytes, role)};
}

void take_reduction(Call& call, huddle_dtype dtype, huddle_op op, double scale) {
  if (kernels::element_bytes(dtype) == 0) reject("the unknown dtype ", dtype);
  if (kernels::name(op).empty()) reject("the unknown op ", op);
  if (!kernels::is_defined(op, dtype)) {
    reject("op ", kernels::name(op), ", which is not defined for ", kernels::name(dtype));
  }
  if (op == HUDDLE_PREMUL_SUM) {
    if (!kernels::is_valid_scale(scale, dtype)) {
      reject("the scale ", scale, ", but ", kernels::name(dtype), " needs a whole number");
    }
    call.scale = scale;
  }
  call.signature.dtype = dtype;
  call.signature.op = op;
}

}  // namespace

void describe_allreduce(Call& call, const void* in, void* out, std::size_t count,
                        huddle_dtype dtype, huddle_op op, const huddle_call_options* given) {
  const huddle_call_options options = take_options(call, given);
  take_reduction(call, dtype, op, options.scale);
  if (shm::name(options.algorithm).empty()) reject("the unknown algorithm ", options.algorithm);
  call.signature.algorithm = options.algorithm;
  call.signature.count = count;
  call.in = take_buffer(in, count, dtype, "an input");
  call.out = in == out ? call.in : take_buffer(out, count, dtype, "an output");
  if (in != out && call.in.overlaps(call.out)) {
    reject("an input and an output that overlap but are not the same");
  }
}

void describe_barrier(Call& call, const huddle_call_options* options) {
  take_options(call, options);
}

}  // namespace huddle::client
