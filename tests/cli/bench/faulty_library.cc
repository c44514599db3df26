// Linked between the `huddle` command and libhuddle, to spoil the calls that `huddle bench` times.
// The variable FAULT says how:
//
//   flip      The last rank flips one bit of its output.
//   stale     Every other call returns without doing anything.
//   swap      The last rank swaps the first two blocks of its output.
//   scribble  The last rank flips one bit of its input.
//   tell      The last rank spoils nothing, but prints the call's options and its root.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include <huddle/huddle.h>

namespace {

bool fault_is(std::string_view name) {
  const char* fault = std::getenv("FAULT");
  return fault != nullptr && fault == name;
}

bool is_last(const huddle_group* group) { return huddle_rank(group) == huddle_size(group) - 1; }

void flip(const void* buffer) { *static_cast<unsigned char*>(const_cast<void*>(buffer)) ^= 1; }

void tell(int root) { std::fprintf(stderr, "root %d, ", root); }
void tell(huddle_op /*op*/) {}
void tell(const huddle_call_options* options) {
  std::fprintf(stderr, "algorithm %d, base %d", options->algorithm, options->base);
}
void tell(huddle_request** /*request*/) { std::fputs("\n", stderr); }

template <auto kReal>
huddle_status spoil(huddle_group* group, const void* in, void* out, size_t count,
                    huddle_dtype dtype, auto... rest) {
  // Leave alone the calls with which the command adds up its own figures, which are float64.
  if (dtype != HUDDLE_FLOAT32) return kReal(group, in, out, count, dtype, rest...);
  static int calls = 0;
  if (fault_is("stale") && ++calls % 2 == 0) return HUDDLE_OK;
  const huddle_status status = kReal(group, in, out, count, dtype, rest...);
  if (status != HUDDLE_OK || !is_last(group)) return status;
  if (fault_is("flip")) flip(out);
  if (fault_is("scribble")) flip(in);
  if (fault_is("tell")) (tell(rest), ...);
  if (fault_is("swap")) {
    auto* const blocks = static_cast<float*>(out);
    std::swap_ranges(blocks, blocks + count, blocks + count);
  }
  return status;
}

using Options = const huddle_call_options*;
using RequestOut = huddle_request**;

}  // namespace

extern "C" {

decltype(huddle_allreduce) __real_huddle_allreduce, __real_huddle_reduce_scatter;
decltype(huddle_reduce) __real_huddle_reduce;
decltype(huddle_broadcast) __real_huddle_broadcast, __real_huddle_gather, __real_huddle_scatter;
decltype(huddle_allgather) __real_huddle_allgather, __real_huddle_alltoall;
decltype(huddle_recv) __real_huddle_recv;

huddle_status __wrap_huddle_allreduce(huddle_group* group, const void* in, void* out, size_t count,
                                      huddle_dtype dtype, huddle_op op, Options options,
                                      RequestOut request) {
  return spoil<__real_huddle_allreduce>(group, in, out, count, dtype, op, options, request);
}
huddle_status __wrap_huddle_reduce(huddle_group* group, const void* in, void* out, size_t count,
                                   huddle_dtype dtype, huddle_op op, int root, Options options,
                                   RequestOut request) {
  return spoil<__real_huddle_reduce>(group, in, out, count, dtype, op, root, options, request);
}
huddle_status __wrap_huddle_broadcast(huddle_group* group, const void* in, void* out, size_t count,
                                      huddle_dtype dtype, int root, Options options,
                                      RequestOut request) {
  return spoil<__real_huddle_broadcast>(group, in, out, count, dtype, root, options, request);
}
huddle_status __wrap_huddle_allgather(huddle_group* group, const void* in, void* out, size_t count,
                                      huddle_dtype dtype, Options options, RequestOut request) {
  return spoil<__real_huddle_allgather>(group, in, out, count, dtype, options, request);
}
huddle_status __wrap_huddle_gather(huddle_group* group, const void* in, void* out, size_t count,
                                   huddle_dtype dtype, int root, Options options,
                                   RequestOut request) {
  return spoil<__real_huddle_gather>(group, in, out, count, dtype, root, options, request);
}
huddle_status __wrap_huddle_scatter(huddle_group* group, const void* in, void* out, size_t count,
                                    huddle_dtype dtype, int root, Options options,
                                    RequestOut request) {
  return spoil<__real_huddle_scatter>(group, in, out, count, dtype, root, options, request);
}
huddle_status __wrap_huddle_reduce_scatter(huddle_group* group, const void* in, void* out,
                                           size_t count, huddle_dtype dtype, huddle_op op,
                                           Options options, RequestOut request) {
  return spoil<__real_huddle_reduce_scatter>(group, in, out, count, dtype, op, options, request);
}
huddle_status __wrap_huddle_alltoall(huddle_group* group, const void* in, void* out, size_t count,
                                     huddle_dtype dtype, Options options, RequestOut request) {
  return spoil<__real_huddle_alltoall>(group, in, out, count, dtype, options, request);
}
huddle_status __wrap_huddle_recv(huddle_group* group, void* out, size_t count, huddle_dtype dtype,
                                 int source, int64_t tag, int* sender, Options options,
                                 RequestOut request) {
  const huddle_status status =
      __real_huddle_recv(group, out, count, dtype, source, tag, sender, options, request);
  if (status == HUDDLE_OK && is_last(group) && fault_is("flip")) flip(out);
  return status;
}
}
