#include "cli/bench/collectives.h"

#include <array>

#include <huddle/huddle.hpp>

namespace huddle::cli {
namespace {

using Kind = shm::Collective;

constexpr shm::Traits kSendrecv{
    .name = "sendrecv", .in = shm::Side::kWhole, .out = shm::Side::kWhole};

double once(int /*ranks*/) { return 1; }
double all_but_own(int ranks) { return (ranks - 1.0) / ranks; }
double twice_all_but_own(int ranks) { return 2 * all_but_own(ranks); }

/// Calls the C API, since the dtype is known only at run time. `kRest` names the members of
/// Arguments that `kFunction` takes after the dtype.
template <auto kFunction, auto... kRest>
void call(const Arguments& with) {
  detail::check(kFunction(with.group.handle(), with.in.data(), with.out.data(), with.count,
                          with.dtype, with.*kRest..., &with.options, nullptr));
}

void barrier(const Arguments& with) {
  detail::check(huddle_barrier(with.group.handle(), &with.options, nullptr));
}

void sendrecv(const Arguments& with) {
  Group& group = with.group;
  const CallOptions options{.stream = with.options.stream};
  const Request sending =
      group.async().send(with.in, (group.rank() + 1) % group.size(), 0, options);
  group.recv(with.out, (group.rank() + group.size() - 1) % group.size(), 0, options);
  sending.wait();
}

}  // namespace

std::span<const Collective> collectives() {
  constexpr auto kOp = &Arguments::op;
  constexpr auto kRoot = &Arguments::root;
  // Allreduce and broadcast run in place, as training frameworks call them.
  constexpr bool kInPlace = true;
  static const auto table = std::to_array<Collective>({
      {traits(Kind::kAllreduce), twice_all_but_own, call<huddle_allreduce, kOp>, kInPlace},
      {traits(Kind::kReduce), once, call<huddle_reduce, kOp, kRoot>},
      {traits(Kind::kBroadcast), once, call<huddle_broadcast, kRoot>, kInPlace},
      {traits(Kind::kAllgather), all_but_own, call<huddle_allgather>},
      {traits(Kind::kGather), all_but_own, call<huddle_gather, kRoot>},
      {traits(Kind::kScatter), all_but_own, call<huddle_scatter, kRoot>},
      {traits(Kind::kReduceScatter), all_but_own, call<huddle_reduce_scatter, kOp>},
      {traits(Kind::kAlltoall), all_but_own, call<huddle_alltoall>},
      {traits(Kind::kBarrier), once, barrier},
      {kSendrecv, once, sendrecv},
  });
  return table;
}

}  // namespace huddle::cli
