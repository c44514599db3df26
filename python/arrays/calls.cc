#include "python/arrays/calls.h"

#include "python/arrays/arguments.h"

namespace huddle::arrays {
namespace {

/// What a function below has in common with all others.
struct Submission {
  Group& group;
  bool wait;
  Object timeout;
  bool is_collective = true;
};

void describe_or_refuse(Call& call, Object timeout, const auto& describe) {
  try {
    call.options.timeout_ms = read_timeout(timeout);
    describe(call);
  } catch (const Mistake& mistake) {
    call.refuse(mistake.what());
  } catch (const std::bad_alloc&) {
    call.refuse("an array that it has no memory to copy");
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    call.refuse(concat("an argument that cannot be used: ", nb::str(error.value()).c_str()));
  }
}

/// `describe` fills in the call, or throws to fail it on every rank.
nb::object submit(const Submission& submission, Call::Issuer issuer, const auto& describe) {
  Pending::release_dropped();
  if (submission.wait) {
    Call call(submission.group, issuer, submission.is_collective);
    describe_or_refuse(call, submission.timeout, describe);
    return call.run();
  }
  auto call = std::make_unique<Call>(submission.group, issuer, submission.is_collective);
  describe_or_refuse(*call, submission.timeout, describe);
  return nb::cast(Pending(std::move(call)));
}

void take_blocks(Call& call, const Blocks& blocks) {
  call.count = blocks.count();
  call.counts = blocks.counts();
}

/// The indices and the values of a sparse sum, as arrays on the library's memory. Until then,
/// `result` is an empty array with the dtype and the rows of the values.
nb::object adopt_sparse_result(Call& call) {
  huddle_sparse_tensor* const sum = std::exchange(call.sparse_out, nullptr);
  const nb::capsule owner(sum, [](void* made) noexcept {
    huddle_sparse_free(static_cast<huddle_sparse_tensor*>(made));
  });
  const auto entries = static_cast<npy_intp>(sum->entries);
  const std::array<npy_intp, 2> index_shape{static_cast<npy_intp>(sum->sparse_dims), entries};
  const Array model = Array::input(call.result);
  std::vector<npy_intp> shape(model.shape().begin(), model.shape().end());
  shape[0] = entries;
  return nb::make_tuple(
      array_on(const_cast<std::int64_t*>(sum->indices), checked(PyArray_DescrFromType(NPY_INT64)),
               index_shape, nullptr, owner),
      array_on(const_cast<void*>(sum->values), call.result.attr("dtype"), shape, nullptr, owner));
}

}  // namespace

nb::object allreduce(Group& group, Object x, Object op, Object out, bool wait, Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return huddle_allreduce(handle, it.in.data(), it.out.data(), it.count, it.dtype, it.op,
                            &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    const Array in = take_input(call, x);
    take_op(call, op, in);
    take_output(call, out, in, in.shape());
    keep_operands_apart(call);
  });
}

nb::object reduce(Group& group, Object x, Object root, Object op, Object out, bool wait,
                  Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return huddle_reduce(handle, it.in.data(), it.out.data(), it.count, it.dtype, it.op, it.peer,
                         &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    const Array in = take_input(call, x);
    take_op(call, op, in);
    call.peer = read_root(root);
    if (call.peer != group.rank()) return;
    take_output(call, out, in, in.shape());
    keep_operands_apart(call);
  });
}

nb::object broadcast(Group& group, Object x, Object root, Object out, bool wait, Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return huddle_broadcast(handle, it.in.data(), it.out.data(), it.count, it.dtype, it.peer,
                            &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    call.peer = read_root(root);
    const bool is_root = call.peer == group.rank();
    if (x.is_none() && (is_root || out.is_none())) reject("no array");
    const Array in = take_input(call, x.is_none() ? out : x);
    if (!is_root) call.in = {};
    take_output(call, out, in, in.shape());
    keep_operands_apart(call);
  });
}

nb::object allgather(Group& group, Object x, Object out, Object counts, bool wait, Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return it.counts.empty() ? huddle_allgather(handle, it.in.data(), it.out.data(), it.count,
                                                it.dtype, &it.options, request)
                             : huddle_allgatherv(handle, it.in.data(), it.out.data(),
                                                 it.counts.data(), it.dtype, &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    const Array in = take_input(call, x);
    const Blocks blocks = Blocks::around(in, counts, group.rank(), group.size());
    take_blocks(call, blocks);
    take_output(call, out, in, blocks.shape_of_all());
  });
}

nb::object gather(Group& group, Object x, Object root, Object out, Object counts, bool wait,
                  Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return it.counts.empty() ? huddle_gather(handle, it.in.data(), it.out.data(), it.count,
                                             it.dtype, it.peer, &it.options, request)
                             : huddle_gatherv(handle, it.in.data(), it.out.data(), it.counts.data(),
                                              it.dtype, it.peer, &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    const Array in = take_input(call, x);
    const Blocks blocks = Blocks::around(in, counts, group.rank(), group.size());
    take_blocks(call, blocks);
    call.peer = read_root(root);
    if (call.peer == group.rank()) take_output(call, out, in, blocks.shape_of_all());
  });
}

nb::object scatter(Group& group, Object x, Object root, Object out, Object counts, bool wait,
                   Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return it.counts.empty()
               ? huddle_scatter(handle, it.in.data(), it.out.data(), it.count, it.dtype, it.peer,
                                &it.options, request)
               : huddle_scatterv(handle, it.in.data(), it.out.data(), it.counts.data(), it.dtype,
                                 it.peer, &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    call.peer = read_root(root);
    const bool is_root = call.peer == group.rank();
    if (x.is_none() && (is_root || out.is_none())) reject("no array");
    const Array model = take_input(call, x.is_none() ? out : x);
    if (!is_root) call.in = {};
    const Blocks blocks = x.is_none() ? Blocks::around(model, counts, group.rank(), group.size())
                                      : Blocks::within(model, counts, group.size());
    take_blocks(call, blocks);
    take_output(call, out, model, blocks.shape_of(group.rank()));
  });
}

nb::object reduce_scatter(Group& group, Object x, Object op, Object out, Object counts, bool wait,
                          Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return it.counts.empty()
               ? huddle_reduce_scatter(handle, it.in.data(), it.out.data(), it.count, it.dtype,
                                       it.op, &it.options, request)
               : huddle_reduce_scatterv(handle, it.in.data(), it.out.data(), it.counts.data(),
                                        it.dtype, it.op, &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    const Array in = take_input(call, x);
    take_op(call, op, in);
    const Blocks blocks = Blocks::within(in, counts, group.size());
    take_blocks(call, blocks);
    take_output(call, out, in, blocks.shape_of(group.rank()));
  });
}

nb::object alltoall(Group& group, Object x, Object out, Object counts, Object out_counts, bool wait,
                    Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return it.counts.empty()
               ? huddle_alltoall(handle, it.in.data(), it.out.data(), it.count, it.dtype,
                                 &it.options, request)
               : huddle_alltoallv(handle, it.in.data(), it.out.data(), it.counts.data(),
                                  it.out_counts.data(), it.dtype, &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    if (counts.is_none() != out_counts.is_none()) reject("only one of counts and out_counts");
    const Array in = take_input(call, x);
    const Blocks sent = Blocks::within(in, counts, group.size());
    const Blocks received = sent.is_even() ? sent : sent.recut(out_counts, "out_counts");
    take_blocks(call, sent);
    call.out_counts = received.counts();
    take_output(call, out, in, received.shape_of_all());
  });
}

nb::object sparse_allreduce(Group& group, Object indices, Object values, Object shape, Object op,
                            bool wait, Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    it.sparse_in.indices = static_cast<const std::int64_t*>(it.indices.data());
    it.sparse_in.values = it.in.data();
    return huddle_sparse_allreduce(handle, &it.sparse_in, &it.sparse_out, it.dtype, it.op,
                                   &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [&](Call& call) {
    const Array rows = take_input(call, values);
    take_op(call, op, rows);
    // NumPy makes an empty list an array of floats.
    const Array given = Array::input(indices);
    const Array where = Array::input(checked(PyArray_FROM_OTF(
        given.object().ptr(), NPY_INT64, given.size() == 0 ? NPY_ARRAY_FORCECAST : 0)));
    call.indices.assign(where);
    call.sparse_sizes = read_lengths(shape, "a shape");
    const Shape sizes = call.sparse_sizes;
    const std::size_t dense_dims = rows.shape().size() - 1;
    if (where.shape().size() != 2 || rows.shape().empty() || where.shape()[1] != rows.shape()[0] ||
        static_cast<std::size_t>(where.shape()[0]) + dense_dims != sizes.size() ||
        !std::ranges::equal(sizes.last(dense_dims), rows.shape().subspan(1))) {
      reject("indices of shape ", where.shape_name(), " and values of shape ", rows.shape_name(),
             " for a sparse array of shape ", nb::str(shape).c_str());
    }
    if (rows.element().parts != 1) call.sparse_sizes.push_back(2);
    const auto sparse_dims = static_cast<std::size_t>(where.shape()[0]);
    call.sparse_in = {.struct_size = sizeof(huddle_sparse_tensor),
                      .sparse_dims = sparse_dims,
                      .dense_dims = call.sparse_sizes.size() - sparse_dims,
                      .sizes = call.sparse_sizes.data(),
                      .entries = static_cast<std::size_t>(rows.shape()[0])};
    std::vector<npy_intp> no_rows(rows.shape().begin(), rows.shape().end());
    no_rows[0] = 0;
    call.result = rows.like(no_rows).object();
    call.make_result = adopt_sparse_result;
  });
}

nb::object barrier(Group& group, bool wait, Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return huddle_barrier(handle, &it.options, request);
  };
  return submit({group, wait, timeout}, issue, [](Call& /*call*/) {});
}

nb::object send(Group& group, Object x, int destination, std::int64_t tag, bool wait,
                Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return huddle_send(handle, it.in.data(), it.count, it.dtype, it.peer, it.tag, &it.options,
                       request);
  };
  return submit({group, wait, timeout, /*is_collective=*/false}, issue, [&](Call& call) {
    call.peer = destination;
    call.tag = tag;
    take_input(call, x);
  });
}

nb::object recv(Group& group, Object out, std::optional<int> source, std::int64_t tag, bool wait,
                Object timeout) {
  const auto issue = [](Call& it, huddle_group* handle, huddle_request** request) {
    return huddle_recv(handle, it.out.data(), it.count, it.dtype, it.peer, it.tag, &it.sender,
                       &it.options, request);
  };
  return submit({group, wait, timeout, /*is_collective=*/false}, issue, [&](Call& call) {
    call.peer = source.value_or(HUDDLE_ANY_SOURCE);
    call.tag = tag;
    if (source == HUDDLE_ANY_SOURCE) reject("rank ", *source, " as the source");
    const Array into = Array::output(out);
    call.out.assign(into);
    call.dtype = into.element().dtype;
    call.count = into.size() * into.element().parts;
    call.make_result = [](Call& ended) -> nb::object { return nb::int_(ended.sender); };
  });
}

}  // namespace huddle::arrays
