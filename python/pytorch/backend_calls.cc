#include <algorithm>

#include "python/pytorch/backend.h"

namespace huddle::pytorch {
namespace {

using c10d::OpType;
using WorkPtr = Backend::WorkPtr;
using Indices = c10::SmallVector<std::size_t, 4>;

constexpr OpInfo kAllreduce{"huddle:all_reduce", "gloo:all_reduce", OpType::ALLREDUCE,
                            OpKind::kAllreduce};
constexpr OpInfo kReduce{"huddle:reduce", "gloo:reduce", OpType::REDUCE, OpKind::kReduce};
constexpr OpInfo kBroadcast{"huddle:broadcast", "gloo:broadcast", OpType::BROADCAST,
                            OpKind::kBroadcast};
constexpr OpInfo kAllgather{"huddle:all_gather", "gloo:all_gather", OpType::ALLGATHER,
                            OpKind::kAllgather};
constexpr OpInfo kGather{"huddle:gather", "gloo:gather", OpType::GATHER, OpKind::kGather};
constexpr OpInfo kScatter{"huddle:scatter", "gloo:scatter", OpType::SCATTER, OpKind::kScatter};
constexpr OpInfo kReduceScatter{"huddle:reduce_scatter", "gloo:reduce_scatter",
                                OpType::REDUCE_SCATTER, OpKind::kReduceScatter};
constexpr OpInfo kAlltoall{"huddle:all_to_all", "gloo:all_to_all", OpType::ALLTOALL,
                           OpKind::kAlltoall};
constexpr OpInfo kBarrier{"huddle:barrier", "gloo:barrier", OpType::BARRIER, OpKind::kBarrier};
constexpr OpInfo kSend{"huddle:send", "gloo:send", OpType::SEND, OpKind::kSend};
constexpr OpInfo kReceive{"huddle:recv", "gloo:recv", OpType::RECV, OpKind::kReceive};
constexpr OpInfo kReceiveAny{"huddle:recvAnySource", "gloo:recvAnySource", OpType::RECVANYSOURCE,
                             OpKind::kReceive};

/// Clamps the root, so that one that is out of range cannot wrap around to a valid rank.
int root_of(const auto& options) {
  return static_cast<int>(std::clamp<std::int64_t>(options.rootRank, INT_MIN, INT_MAX));
}

void check_same_length(std::size_t outputs, std::size_t inputs) {
  if (outputs != inputs) reject(outputs, " outputs for ", inputs, " inputs");
}

}  // namespace

WorkTracker::CallPtr Backend::make_call(const Submission& submission, const auto& describe) {
  auto call =
      std::make_shared<TensorCall>(submission.op.kind, timeout_ms(submission.options.timeout));
  if (submission.options.is_blocking) call->set_wait_follows();
  try {
    if (!submission.inputs.empty()) call->set_device(submission.inputs.front().device(), streams_);
    describe(*call);
  } catch (const Mistake& mistake) {
    call->refuse(mistake.what());
  } catch (const c10::Error& error) {
    call->refuse("a tensor that cannot be used: " + message_of(error));
  }
  return call;
}

WorkPtr Backend::make_work(Submission submission, Calls calls) {
  std::shared_ptr<WorkTracker> group = joined_tracker();
  const std::uint64_t number = calls.front()->is_collective() ? ++collectives_ : 0;
  const OpInfo& op = submission.op;
  auto work = c10::make_intrusive<Work>(std::move(group), getRank(), op.type,
                                        options_->replaces_gloo() ? op.gloos_title : op.title,
                                        number, submission.inputs, std::move(submission.results));
  work->submit(std::move(calls));
  report_completion(*work);
  return work;
}

WorkPtr Backend::submit(Submission submission, const auto& describe) {
  Calls calls;
  calls.push_back(make_call(submission, describe));
  return make_work(std::move(submission), std::move(calls));
}

WorkPtr Backend::submit_by_dtype(Submission submission, const auto& describe) {
  c10::SmallVector<Indices, 1> sets;
  for (std::size_t i = 0; i < submission.inputs.size(); ++i) {
    const auto same = std::find_if(sets.begin(), sets.end(), [&](const Indices& set) {
      return submission.inputs[set.front()].scalar_type() == submission.inputs[i].scalar_type();
    });
    (same != sets.end() ? *same : sets.emplace_back()).push_back(i);
  }
  if (sets.empty()) sets.emplace_back();
  Calls calls;
  for (const Indices& set : sets) {
    calls.push_back(make_call(submission, [&](TensorCall& call) { describe(call, set); }));
  }
  return make_work(std::move(submission), std::move(calls));
}

void Backend::sum_in_place(const at::Tensor& tensor) {
  Submission submission{kAllreduce, {}, tensor, {}};
  submission.options.is_blocking = true;
  const auto describe = [&](TensorCall& call) {
    describe_list_allreduce(call, rank_and_size(), tensor, c10d::ReduceOp::SUM);
    call.tell_autograd_of_write(tensor, {.by_itself = 1});
  };
  const std::shared_ptr<WorkTracker> group = joined_tracker();
  if (group->hook_order().applies()) {
    submit(std::move(submission), describe)->wait();
    return;
  }
  const WorkTracker::CallPtr call = make_call(submission, describe);
  const WithoutGil released;
  group->check_not_inherited();
  ++collectives_;
  group->run(call);
  if (const std::optional<Failure>& own = call->failure()) fail(own->message);
  if (const auto earlier = group->take_unreported_failure()) fail(earlier->message);
}

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return submit({kAllreduce, options, tensors, {tensors}}, [&](TensorCall& call) {
    describe_list_allreduce(call, rank_and_size(), tensors, options.reduceOp);
  });
}

WorkPtr Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

WorkPtr Backend::allreduce_coalesced(Tensors& tensors,
                                     const c10d::AllreduceCoalescedOptions& options) {
  const auto describe = [&](TensorCall& call, const Indices& set) {
    Tensors chosen;
    for (const std::size_t i : set) chosen.push_back(tensors[i]);
    describe_allreduce(call, rank_and_size(), chosen, options.reduceOp, /*is_coalesced=*/true);
  };
  return submit_by_dtype({kAllreduce, options, tensors, {tensors}}, describe);
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return submit({kReduce, options, tensors, {tensors}}, [&](TensorCall& call) {
    describe_reduce(call, rank_and_size(), only(tensors), options.reduceOp, root_of(options));
  });
}

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return submit({kBroadcast, options, tensors, {tensors}}, [&](TensorCall& call) {
    describe_list_broadcast(call, rank_and_size(), tensors, root_of(options), options.rootTensor);
  });
}

WorkPtr Backend::allgather(TensorLists& outputs, Tensors& inputs,
                           const c10d::AllgatherOptions& options) {
  return submit({kAllgather, options, inputs, outputs}, [&](TensorCall& call) {
    describe_list_allgather(call, rank_and_size(), inputs, outputs);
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
  const auto describe = [&](TensorCall& call, const Indices& set) {
    std::vector<TensorPair> tensors;
    for (const std::size_t i : set) {
      Tensors from_each;
      for (const Tensors& rank_outputs : outputs) {
        check_same_length(rank_outputs.size(), inputs.size());
        from_each.push_back(rank_outputs[i]);
      }
      tensors.push_back({inputs[i], RankTensors::listed(from_each, rank_and_size(), "an output")});
    }
    describe_allgather(call, rank_and_size(), tensors);
  };
  return submit_by_dtype({kAllgather, options, inputs, outputs}, describe);
}

WorkPtr Backend::all_gather_single_coalesced(Tensors& outputs, Tensors& inputs,
                                             const c10d::AllgatherOptions& options) {
  const auto describe = [&](TensorCall& call, const Indices& set) {
    check_same_length(outputs.size(), inputs.size());
    std::vector<TensorPair> tensors;
    for (const std::size_t i : set) {
      tensors.push_back({inputs[i], RankTensors::equal(outputs[i], inputs[i].numel(),
                                                       rank_and_size(), "an output")});
    }
    describe_allgather(call, rank_and_size(), tensors);
  };
  return submit_by_dtype({kAllgather, options, inputs, {outputs}}, describe);
}

WorkPtr Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  return submit({kGather, options, inputs, outputs}, [&](TensorCall& call) {
    TensorPair tensors{only(inputs), {}};
    if (options.rootRank == getRank()) {
      tensors.all = RankTensors::listed(only(outputs), rank_and_size(), "an output");
    }
    describe_gather(call, tensors, root_of(options));
  });
}

WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input,
                               const c10d::GatherOptions& options) {
  const bool is_root = options.rootRank == getRank();
  TensorLists results;
  if (is_root) results.push_back({output});
  return submit({kGather, options, input, results}, [&](TensorCall& call) {
    TensorPair tensors{input, {}};
    if (is_root)
      tensors.all = RankTensors::equal(output, input.numel(), rank_and_size(), "an output");
    describe_gather(call, tensors, root_of(options));
  });
}

WorkPtr Backend::scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ScatterOptions& options) {
  return submit({kScatter, options, outputs, {outputs}}, [&](TensorCall& call) {
    TensorPair tensors{only(outputs), {}};
    if (options.rootRank == getRank()) {
      tensors.all = RankTensors::listed(only(inputs), rank_and_size(), "an input");
    }
    describe_scatter(call, tensors, root_of(options));
  });
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                const c10d::ReduceScatterOptions& options) {
  return submit({kReduceScatter, options, outputs, {outputs}}, [&](TensorCall& call) {
    describe_reduce_scatter(
        call, rank_and_size(),
        {{only(outputs), RankTensors::listed(only(inputs), rank_and_size(), "an input")}},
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
  const auto describe = [&](TensorCall& call, const Indices& set) {
    check_same_length(outputs.size(), inputs.size());
    std::vector<TensorPair> tensors;
    for (const std::size_t i : set) {
      tensors.push_back({outputs[i], RankTensors::equal(inputs[i], outputs[i].numel(),
                                                        rank_and_size(), "an input")});
    }
    describe_reduce_scatter(call, rank_and_size(), tensors, options.reduceOp);
  };
  return submit_by_dtype({kReduceScatter, options, inputs, {outputs}}, describe);
}

WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return submit({kAlltoall, options, inputs, {outputs}}, [&](TensorCall& call) {
    describe_alltoall(call, RankTensors::listed(inputs, rank_and_size(), "an input"),
                      RankTensors::listed(outputs, rank_and_size(), "an output"));
    for (const at::Tensor& output : outputs) call.tell_autograd_of_write(output);
  });
}

WorkPtr Backend::all_to_all_single(at::Tensor& output, at::Tensor& input,
                                   std::vector<std::int64_t>& output_splits,
                                   std::vector<std::int64_t>& input_splits,
                                   const c10d::AllToAllOptions& options) {
  return submit({kAlltoall, options, input, {{output}}}, [&](TensorCall& call) {
    describe_alltoall(call, RankTensors::split(input, input_splits, rank_and_size(), "an input"),
                      RankTensors::split(output, output_splits, rank_and_size(), "an output"));
  });
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  return submit({kBarrier, options, {}, {}}, [](TensorCall& call) {
    call.set_issuer(
        [](CommonArgs args) { return huddle_barrier(args.group, args.options, args.request); });
  });
}

// Every Huddle barrier is monitored: on a timeout, every rank is told which ranks are missing.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) {
  barrier(options)->wait();
}

WorkPtr Backend::send(Tensors& tensors, int destination, int tag) {
  return submit({kSend, {}, tensors, {tensors}},
                [&](TensorCall& call) { describe_send(call, only(tensors), destination, tag); });
}

WorkPtr Backend::recv(Tensors& tensors, int source, int tag) {
  return submit({kReceive, {}, tensors, {tensors}}, [&](TensorCall& call) {
    if (source == HUDDLE_ANY_SOURCE) reject("rank ", source, " as the source");
    describe_receive(call, only(tensors), source, tag);
  });
}

WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) {
  return submit({kReceiveAny, {}, tensors, {tensors}}, [&](TensorCall& call) {
    describe_receive(call, only(tensors), HUDDLE_ANY_SOURCE, tag);
  });
}

}  // namespace huddle::pytorch
