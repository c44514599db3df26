#include <algorithm>

#include "python/native/backend.h"

namespace huddle::pytorch {
namespace {

using c10d::OpType;
using WorkPtr = Backend::WorkPtr;
using Indices = std::vector<std::size_t>;

// The titles are Gloo's, so that tools that read profiles need only the new prefix.
constexpr Kind kAllreduce{"huddle:all_reduce", OpType::ALLREDUCE, Family::kAllreduce};
constexpr Kind kReduce{"huddle:reduce", OpType::REDUCE, Family::kReduce};
constexpr Kind kBroadcast{"huddle:broadcast", OpType::BROADCAST, Family::kBroadcast};
constexpr Kind kAllgather{"huddle:all_gather", OpType::ALLGATHER, Family::kAllgather};
constexpr Kind kGather{"huddle:gather", OpType::GATHER, Family::kGather};
constexpr Kind kScatter{"huddle:scatter", OpType::SCATTER, Family::kScatter};
constexpr Kind kReduceScatter{"huddle:reduce_scatter", OpType::REDUCE_SCATTER,
                              Family::kReduceScatter};
constexpr Kind kAlltoall{"huddle:all_to_all", OpType::ALLTOALL, Family::kAlltoall};
constexpr Kind kBarrier{"huddle:barrier", OpType::BARRIER, Family::kBarrier};
constexpr Kind kSend{"huddle:send", OpType::SEND, Family::kSend};
constexpr Kind kReceive{"huddle:recv", OpType::RECV, Family::kReceive};
constexpr Kind kReceiveAny{"huddle:recvAnySource", OpType::RECVANYSOURCE, Family::kReceive};

/// Out of range, it must not wrap around into range.
int root_of(const auto& options) {
  return static_cast<int>(std::clamp<std::int64_t>(options.rootRank, INT_MIN, INT_MAX));
}

void check_same_length(std::size_t outputs, std::size_t inputs) {
  if (outputs != inputs) reject(outputs, " outputs for ", inputs, " inputs");
}

}  // namespace

WorkQueue::CallPtr Backend::make_call(const Order& order, const auto& describe) {
  auto call = std::make_shared<Call>(order.kind.family, timeout_ms(order.manner.timeout));
  if (order.manner.is_blocking) call->expect_wait();
  try {
    if (!order.inputs.empty()) call->set_device(order.inputs.front().device(), streams_);
    describe(*call);
  } catch (const Mistake& mistake) {
    call->refuse(mistake.what());
  } catch (const c10::Error& error) {
    call->refuse("a tensor that cannot be used: " + words_of(error));
  }
  return call;
}

WorkPtr Backend::make_work(Order order, std::vector<WorkQueue::CallPtr> calls) {
  const std::uint64_t number = calls.front()->is_collective() ? ++collectives_ : 0;
  auto work = c10::make_intrusive<Work>(channel_, getRank(), order.kind, number, order.inputs,
                                        std::move(order.results));
  work->submit(std::move(calls));
  return work;
}

WorkPtr Backend::submit(Order order, const auto& describe) {
  WorkQueue::CallPtr call = make_call(order, describe);
  return make_work(std::move(order), {std::move(call)});
}

WorkPtr Backend::submit_by_dtype(Order order, const auto& describe) {
  std::vector<Indices> sets;
  for (std::size_t i = 0; i < order.inputs.size(); ++i) {
    const auto same = std::find_if(sets.begin(), sets.end(), [&](const Indices& set) {
      return order.inputs[set.front()].scalar_type() == order.inputs[i].scalar_type();
    });
    (same != sets.end() ? *same : sets.emplace_back()).push_back(i);
  }
  if (sets.empty()) sets.emplace_back();
  std::vector<WorkQueue::CallPtr> calls;
  calls.reserve(sets.size());
  for (const Indices& set : sets) {
    calls.push_back(make_call(order, [&](Call& call) { describe(call, set); }));
  }
  return make_work(std::move(order), std::move(calls));
}

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return submit({kAllreduce, options, tensors, {tensors}}, [&](Call& call) {
    if (only(tensors).is_sparse()) {
      describe_sparse_allreduce(call, tensors.front(), options.reduceOp);
    } else {
      describe_allreduce(call, place(), tensors, options.reduceOp, /*is_coalesced=*/false);
    }
  });
}

WorkPtr Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

WorkPtr Backend::allreduce_coalesced(Tensors& tensors,
                                     const c10d::AllreduceCoalescedOptions& options) {
  const auto describe = [&](Call& call, const Indices& set) {
    Tensors chosen;
    for (const std::size_t i : set) chosen.push_back(tensors[i]);
    describe_allreduce(call, place(), chosen, options.reduceOp, /*is_coalesced=*/true);
  };
  return submit_by_dtype({kAllreduce, options, tensors, {tensors}}, describe);
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return submit({kReduce, options, tensors, {tensors}}, [&](Call& call) {
    describe_reduce(call, place(), only(tensors), options.reduceOp, root_of(options));
  });
}

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return submit({kBroadcast, options, tensors, {tensors}}, [&](Call& call) {
    describe_broadcast(call, place(), only(tensors), root_of(options));
  });
}

WorkPtr Backend::allgather(TensorLists& outputs, Tensors& inputs,
                           const c10d::AllgatherOptions& options) {
  return submit({kAllgather, options, inputs, outputs}, [&](Call& call) {
    describe_allgather(call, place(),
                       {{only(inputs), Blocks::listed(only(outputs), place(), "an output")}});
  });
}

WorkPtr Backend::all_gather_single(at::Tensor& output, at::Tensor& input,
                                   const c10d::AllgatherOptions& options) {
  Tensors outputs{output};
  Tensors inputs{input};
  return all_gather_single_coalesced(outputs, inputs, options);
}

WorkPtr Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                     const c10d::AllgatherOptions& options) {
  const auto describe = [&](Call& call, const Indices& set) {
    std::vector<Pairing> tensors;
    for (const std::size_t i : set) {
      Tensors from_each;
      for (const Tensors& of_rank : outputs) {
        check_same_length(of_rank.size(), inputs.size());
        from_each.push_back(of_rank[i]);
      }
      tensors.push_back({inputs[i], Blocks::listed(from_each, place(), "an output")});
    }
    describe_allgather(call, place(), tensors);
  };
  return submit_by_dtype({kAllgather, options, inputs, outputs}, describe);
}

WorkPtr Backend::all_gather_single_coalesced(Tensors& outputs, Tensors& inputs,
                                             const c10d::AllgatherOptions& options) {
  const auto describe = [&](Call& call, const Indices& set) {
    check_same_length(outputs.size(), inputs.size());
    std::vector<Pairing> tensors;
    for (const std::size_t i : set) {
      tensors.push_back(
          {inputs[i], Blocks::equal(outputs[i], inputs[i].numel(), place(), "an output")});
    }
    describe_allgather(call, place(), tensors);
  };
  return submit_by_dtype({kAllgather, options, inputs, {outputs}}, describe);
}

WorkPtr Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  return submit({kGather, options, inputs, outputs}, [&](Call& call) {
    Pairing tensors{only(inputs), {}};
    if (options.rootRank == getRank()) {
      tensors.all = Blocks::listed(only(outputs), place(), "an output");
    }
    describe_gather(call, tensors, root_of(options));
  });
}

WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input,
                               const c10d::GatherOptions& options) {
  const bool is_root = options.rootRank == getRank();
  const TensorLists results = is_root ? TensorLists{{output}} : TensorLists{};
  return submit({kGather, options, {input}, results}, [&](Call& call) {
    Pairing tensors{input, {}};
    if (is_root) tensors.all = Blocks::equal(output, input.numel(), place(), "an output");
    describe_gather(call, tensors, root_of(options));
  });
}

WorkPtr Backend::scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ScatterOptions& options) {
  return submit({kScatter, options, outputs, {outputs}}, [&](Call& call) {
    Pairing tensors{only(outputs), {}};
    if (options.rootRank == getRank()) {
      tensors.all = Blocks::listed(only(inputs), place(), "an input");
    }
    describe_scatter(call, tensors, root_of(options));
  });
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                const c10d::ReduceScatterOptions& options) {
  return submit({kReduceScatter, options, outputs, {outputs}}, [&](Call& call) {
    describe_reduce_scatter(call, place(),
                            {{only(outputs), Blocks::listed(only(inputs), place(), "an input")}},
                            options.reduceOp);
  });
}

WorkPtr Backend::reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                       const c10d::ReduceScatterOptions& options) {
  Tensors outputs{output};
  Tensors inputs{input};
  return reduce_scatter_single_coalesced(outputs, inputs, options);
}

WorkPtr Backend::reduce_scatter_single_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::ReduceScatterOptions& options) {
  const auto describe = [&](Call& call, const Indices& set) {
    check_same_length(outputs.size(), inputs.size());
    std::vector<Pairing> tensors;
    for (const std::size_t i : set) {
      tensors.push_back(
          {outputs[i], Blocks::equal(inputs[i], outputs[i].numel(), place(), "an input")});
    }
    describe_reduce_scatter(call, place(), tensors, options.reduceOp);
  };
  return submit_by_dtype({kReduceScatter, options, inputs, {outputs}}, describe);
}

WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return submit({kAlltoall, options, inputs, {outputs}}, [&](Call& call) {
    describe_alltoall(call, Blocks::listed(inputs, place(), "an input"),
                      Blocks::listed(outputs, place(), "an output"));
    for (const at::Tensor& output : outputs) call.shows_write(output);
  });
}

WorkPtr Backend::all_to_all_single(at::Tensor& output, at::Tensor& input,
                                   std::vector<std::int64_t>& output_splits,
                                   std::vector<std::int64_t>& input_splits,
                                   const c10d::AllToAllOptions& options) {
  return submit({kAlltoall, options, {input}, {{output}}}, [&](Call& call) {
    describe_alltoall(call, Blocks::split(input, input_splits, place(), "an input"),
                      Blocks::split(output, output_splits, place(), "an output"));
  });
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  return submit({kBarrier, options, {}, {}}, [](Call& call) {
    call.runs([](Handles to) { return huddle_barrier(to.group, to.options, to.request); });
  });
}

// Every barrier is monitored: on a timeout, all ranks are told of all that are missing.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  barrier(options)->wait();
}

WorkPtr Backend::send(Tensors& tensors, int destination, int tag) {
  return submit({kSend, {}, tensors, {tensors}},
                [&](Call& call) { describe_send(call, only(tensors), destination, tag); });
}

WorkPtr Backend::recv(Tensors& tensors, int source, int tag) {
  return submit({kReceive, {}, tensors, {tensors}}, [&](Call& call) {
    if (source == HUDDLE_ANY_SOURCE) reject("rank ", source, " as the source");
    describe_receive(call, only(tensors), source, tag);
  });
}

WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) {
  return submit({kReceiveAny, {}, tensors, {tensors}},
                [&](Call& call) { describe_receive(call, only(tensors), HUDDLE_ANY_SOURCE, tag); });
}

}  // namespace huddle::pytorch
