// The collectives, sends and receives of huddle.Group. python/huddle/_arrays.pyi describes them.
#pragma once

#include "python/arrays/group.h"

namespace huddle::arrays {

/// Each function returns its result, or a Pending if `wait` is false. An argument that another rank
/// could have got right is taken as any object, so that a mistake in it fails every rank's call.
using Object = nb::handle;

nb::object allreduce(Group& group, Object x, Object op, Object out, bool wait, Object timeout);
nb::object reduce(Group& group, Object x, Object root, Object op, Object out, bool wait,
                  Object timeout);
nb::object broadcast(Group& group, Object x, Object root, Object out, bool wait, Object timeout);
nb::object allgather(Group& group, Object x, Object out, Object counts, bool wait, Object timeout);
nb::object gather(Group& group, Object x, Object root, Object out, Object counts, bool wait,
                  Object timeout);
nb::object scatter(Group& group, Object x, Object root, Object out, Object counts, bool wait,
                   Object timeout);
nb::object reduce_scatter(Group& group, Object x, Object op, Object out, Object counts, bool wait,
                          Object timeout);
nb::object alltoall(Group& group, Object x, Object out, Object counts, Object out_counts, bool wait,
                    Object timeout);
nb::object sparse_allreduce(Group& group, Object indices, Object values, Object shape, Object op,
                            bool wait, Object timeout);
nb::object barrier(Group& group, bool wait, Object timeout);
nb::object send(Group& group, Object x, int destination, std::int64_t tag, bool wait,
                Object timeout);
nb::object recv(Group& group, Object out, std::optional<int> source, std::int64_t tag, bool wait,
                Object timeout);

}  // namespace huddle::arrays
