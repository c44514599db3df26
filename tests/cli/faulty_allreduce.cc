// Linked between the `huddle` command and libhuddle, to spoil results. On the last rank, it flips
// one bit of every float32 allreduce of 256 elements.
#include <huddle/huddle.h>

extern "C" {

decltype(huddle_allreduce) __real_huddle_allreduce;

huddle_status __wrap_huddle_allreduce(huddle_group* group, const void* in, void* out, size_t count,
                                      huddle_dtype dtype, huddle_op op,
                                      const huddle_call_options* options,
                                      huddle_request** request) {
  const huddle_status status =
      __real_huddle_allreduce(group, in, out, count, dtype, op, options, request);
  if (dtype == HUDDLE_FLOAT32 && count == 256 && huddle_rank(group) == huddle_size(group) - 1) {
    static_cast<unsigned char*>(out)[(count - 1) * sizeof(float)] ^= 1;
  }
  return status;
}
}
