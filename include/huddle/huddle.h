/* Huddle: collective communication as a node service.
 *
 * Every function may be called from any thread, and none exits or aborts its caller. NULL options
 * mean the defaults. A NULL request blocks until the call is done; otherwise the call returns at
 * once, and its buffers belong to Huddle until huddle_test or huddle_wait reports the end.
 *
 * All ranks must issue a group's collectives in the same order. They take effect in that order, so
 * a call may use the buffers of one that is still pending in the same group.
 */
#ifndef HUDDLE_HUDDLE_H_
#define HUDDLE_HUDDLE_H_

#include <stddef.h>
#include <stdint.h>

#include <huddle/store.h>
#include <huddle/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's place in a group. */
typedef struct huddle_group huddle_group;
/* An asynchronous call. */
typedef struct huddle_request huddle_request;

/* Option structs only ever grow at the end. Start from the _INIT value, or zero the struct and set
 * struct_size. */

typedef struct huddle_join_options {
  size_t struct_size;
  /* With size 0, both come from the launcher's variables, such as RANK and WORLD_SIZE. */
  int rank;
  int size;
  /* Tells apart the groups that meet in one store, and shows in errors. NULL: "world". */
  const char* name;
  /* Where the ranks meet, as a URL. NULL: HUDDLE_STORE. */
  const char* store_url;
  /* The limit for the join, and for calls that give none. 0: HUDDLE_TIMEOUT, in seconds, or else
   * 30 minutes. Negative: no limit. */
  int64_t timeout_ms;
  /* Used in place of store_url. The join holds a reference of its own for as long as it needs. */
  huddle_store* store;
  /* HUDDLE_JOIN_ flags, which must be the same on every rank. */
  uint64_t flags;
  /* The group's share of links and workers against the same user's other groups, from 1 to 1,000.
   * Rank 0's counts. 0: HUDDLE_WEIGHT, or else 1. */
  int64_t weight;
  /* For a group of some of a job's ranks: the global rank of each member, in the group's order.
   * Only ranks that pass the same list join each other, and errors give the global ranks. NULL: the
   * ranks 0 to size - 1. */
  const int* members;
} huddle_join_options;

#define HUDDLE_JOIN_OPTIONS_INIT \
  { sizeof(huddle_join_options), 0, 0, NULL, NULL, 0, NULL, 0, 0, NULL }

/* Open the links between all of the group's nodes before the join returns, not at first use. */
#define HUDDLE_JOIN_EAGER_LINKS 1
/* Partial sums and products of bfloat16 cross the network as float32, as those of float16 do, and
 * are rounded once. */
#define HUDDLE_JOIN_WIDE_PARTIALS 2
/* Let any side of a network partition shrink the group, so that several may go on. */
#define HUDDLE_JOIN_ALLOW_MINORITY 4
/* Partial sums and products of float16 cross the network as float16. That halves their bytes, but
 * each is rounded, and one may overflow though the result would not. */
#define HUDDLE_JOIN_NARROW_PARTIALS 8

typedef struct huddle_call_options {
  size_t struct_size;
  /* When it runs out, the group fails. 0: the group's. Negative: no limit. For a collective that
   * is queued behind others, it starts when its turn comes. */
  int64_t timeout_ms;
  /* This rank's factor under HUDDLE_PREMUL_SUM. Other ops ignore it. */
  double scale;
  huddle_algorithm algorithm;
  /* The base of HUDDLE_ALGORITHM_BCUBE, from 2 to 1,024. 0: 4. Other algorithms ignore it. */
  int base;
  /* For a binding that has found fault with its own caller's arguments: what they were, as in "a
   * list of 3 tensors". Unless it is NULL, the call fails as one with a bad argument does: a
   * collective on every rank, so that the next one pairs up rightly, and a send or a receive on
   * this rank, as if it had not been made. Its other arguments are ignored. */
  const char* mistake;
  /* For buffers in GPU memory: a cudaStream_t or CUstream of their GPU. The call touches them only
   * after the work that this stream holds now. NULL: the legacy default stream. */
  void* stream;
  /* HUDDLE_CALL_ flags, which may differ between ranks. */
  uint64_t flags;
} huddle_call_options;

#define HUDDLE_CALL_OPTIONS_INIT \
  { sizeof(huddle_call_options), 0, 1.0, HUDDLE_ALGORITHM_AUTO, 0, NULL, NULL, 0 }

/* For a binding that blocks through huddle_wait, so that it can answer signals: the request will be
 * awaited next. A collective then wakes no thread, and may stand still until its request is first
 * awaited, tested, given a callback or freed. */
#define HUDDLE_CALL_WAIT_FOLLOWS 1

/* Groups */

/* Returns once every rank has joined, and succeeds on all of them or on none. If a rank or node
 * dies in the last step, some ranks may get the error from their first call instead. Only ranks of
 * one job (HUDDLE_JOB) join each other. It starts a daemon if it finds none. */
HUDDLE_API huddle_status huddle_join(const huddle_join_options* options, huddle_group** group);
/* Waits for this rank's pending calls, then frees the handle. A failed group can be left too.
 * Ranks that are still finishing the same calls, or that only send to each other, are not
 * disturbed. A process that exits leaves its groups without waiting. */
HUDDLE_API huddle_status huddle_leave(huddle_group* group);
/* Fails the group on every rank, and returns once this rank's pending calls have ended, which
 * takes under a second. The group must still be left. */
HUDDLE_API huddle_status huddle_abort(huddle_group* group);
/* A collective of `parent` that needs no store. Ranks that pass the same color form a new group,
 * ranked by key and then by their rank in the parent. A negative color gives NULL. The new group
 * has the parent's timeout and flags, and lives on if the parent is left. NULL name: one is made
 * up. */
HUDDLE_API huddle_status huddle_split(huddle_group* parent, int color, int key, const char* name,
                                      huddle_group** group);
/* Makes a new group of the ranks that are left, in their old order, and needs no store. It fails
 * `group` if that has not failed yet, and `group` must still be left.
 *
 * The survivors are the ranks that call this. It waits for those that are alive, up to the group's
 * timeout, but only 3 s for those that a timeout was blamed on. A rank that comes too late gets
 * HUDDLE_ERROR_RANK_LOST. One that dies meanwhile may be in the new group, which then fails and can
 * be shrunk in its turn. A huddle_abort of `group` ends the wait, and gives up this rank's place.
 *
 * Only one side of a network partition goes on: the one that outnumbers the ranks of unknown fate,
 * or in a tie has the lowest rank. Ranks that are known to be dead do not count. Any other side
 * gets HUDDLE_ERROR_RANK_LOST, unless the group joined with HUDDLE_JOIN_ALLOW_MINORITY. */
HUDDLE_API huddle_status huddle_shrink(huddle_group* group, huddle_group** survivors);
/* HUDDLE_OK, or why the group has failed, as its next call would say. It never waits. A rank that
 * leaves in good order does not fail the group. */
HUDDLE_API huddle_status huddle_check(huddle_group* group);
/* Both return -1 for a NULL group. */
HUDDLE_API int huddle_rank(const huddle_group* group);
HUDDLE_API int huddle_size(const huddle_group* group);

/* Memory */

/* Memory that the daemon uses in place, aligned to 64 bytes. It belongs to the process: any group
 * may use it, and it outlives the daemon. Calls take any other pointer too, and copy through it. */
HUDDLE_API huddle_status huddle_alloc(size_t bytes, void** memory);
/* Freeing memory that a call is using takes effect when the call ends. NULL is ignored. */
HUDDLE_API huddle_status huddle_free(void* memory);

/* Calls also take pointers into CUDA device memory, all of one GPU. Once a call has ended, work on
 * any stream sees its result. Daemons keep each allocation open until its groups are left, and
 * CUDA leaves it undefined to free it meanwhile. So call this before cudaFree: it returns when they
 * have closed the allocation that holds `memory`. Other pointers are ignored. */
HUDDLE_API huddle_status huddle_device_forget(const void* memory);

/* Collectives on whole vectors of `count` elements. `in` and `out` are equal, or do not overlap. A
 * buffer that only the root has is ignored on the other ranks, and may be NULL there. No call
 * writes an input, unless it is also the output. Calls that only move data copy its bytes as they
 * are, so HUDDLE_UINT8 carries any type. */

/* Gives every rank the same element-wise reduction of all ranks' inputs. */
HUDDLE_API huddle_status huddle_allreduce(huddle_group* group, const void* in, void* out,
                                          size_t count, huddle_dtype dtype, huddle_op op,
                                          const huddle_call_options* options,
                                          huddle_request** request);
/* The same, for the root's output alone. */
HUDDLE_API huddle_status huddle_reduce(huddle_group* group, const void* in, void* out, size_t count,
                                       huddle_dtype dtype, huddle_op op, int root,
                                       const huddle_call_options* options,
                                       huddle_request** request);
/* Gives every rank the root's input. */
HUDDLE_API huddle_status huddle_broadcast(huddle_group* group, const void* in, void* out,
                                          size_t count, huddle_dtype dtype, int root,
                                          const huddle_call_options* options,
                                          huddle_request** request);
/* Ends once every rank has called it, and after this rank's earlier collectives. */
HUDDLE_API huddle_status huddle_barrier(huddle_group* group, const huddle_call_options* options,
                                        huddle_request** request);

/* Collectives on blocks. A buffer with a block for each rank has them in rank order, without gaps.
 * Each block has `count` elements, or counts[rank] in the v forms, where every rank passes the same
 * counts and may free them when the function returns.
 *
 * Buffers may overlap in any way. That costs a copy of the input, unless the one block lies at this
 * rank's own place among the many. */

/* `out` gets every rank's one input block. */
HUDDLE_API huddle_status huddle_allgather(huddle_group* group, const void* in, void* out,
                                          size_t count, huddle_dtype dtype,
                                          const huddle_call_options* options,
                                          huddle_request** request);
HUDDLE_API huddle_status huddle_allgatherv(huddle_group* group, const void* in, void* out,
                                           const size_t* counts, huddle_dtype dtype,
                                           const huddle_call_options* options,
                                           huddle_request** request);
/* The same, for the root's output alone. */
HUDDLE_API huddle_status huddle_gather(huddle_group* group, const void* in, void* out, size_t count,
                                       huddle_dtype dtype, int root,
                                       const huddle_call_options* options,
                                       huddle_request** request);
HUDDLE_API huddle_status huddle_gatherv(huddle_group* group, const void* in, void* out,
                                        const size_t* counts, huddle_dtype dtype, int root,
                                        const huddle_call_options* options,
                                        huddle_request** request);
/* Each rank gets its own block of the root's input. */
HUDDLE_API huddle_status huddle_scatter(huddle_group* group, const void* in, void* out,
                                        size_t count, huddle_dtype dtype, int root,
                                        const huddle_call_options* options,
                                        huddle_request** request);
HUDDLE_API huddle_status huddle_scatterv(huddle_group* group, const void* in, void* out,
                                         const size_t* counts, huddle_dtype dtype, int root,
                                         const huddle_call_options* options,
                                         huddle_request** request);
/* Each rank gets the reduction of its own block of every rank's input. */
HUDDLE_API huddle_status huddle_reduce_scatter(huddle_group* group, const void* in, void* out,
                                               size_t count, huddle_dtype dtype, huddle_op op,
                                               const huddle_call_options* options,
                                               huddle_request** request);
HUDDLE_API huddle_status huddle_reduce_scatterv(huddle_group* group, const void* in, void* out,
                                                const size_t* counts, huddle_dtype dtype,
                                                huddle_op op, const huddle_call_options* options,
                                                huddle_request** request);
/* Block j of rank i's input becomes block i of rank j's output. In the v form each rank has its own
 * counts, and rank i's in_counts[j] must equal rank j's out_counts[i]. */
HUDDLE_API huddle_status huddle_alltoall(huddle_group* group, const void* in, void* out,
                                         size_t count, huddle_dtype dtype,
                                         const huddle_call_options* options,
                                         huddle_request** request);
HUDDLE_API huddle_status huddle_alltoallv(huddle_group* group, const void* in, void* out,
                                          const size_t* in_counts, const size_t* out_counts,
                                          huddle_dtype dtype, const huddle_call_options* options,
                                          huddle_request** request);

/* Coalesced collectives: the result of one call for each tensor, as one operation. No tensor's
 * output may overlap another tensor. The array may be freed when the function returns. */

/* The arguments that one call would have. */
typedef struct huddle_tensor {
  const void* in;
  void* out;
  size_t count;
} huddle_tensor;

HUDDLE_API huddle_status huddle_allreduce_coalesced(
    huddle_group* group, const huddle_tensor* tensors, size_t tensor_count, huddle_dtype dtype,
    huddle_op op, const huddle_call_options* options, huddle_request** request);
HUDDLE_API huddle_status huddle_reduce_coalesced(huddle_group* group, const huddle_tensor* tensors,
                                                 size_t tensor_count, huddle_dtype dtype,
                                                 huddle_op op, int root,
                                                 const huddle_call_options* options,
                                                 huddle_request** request);
HUDDLE_API huddle_status huddle_broadcast_coalesced(huddle_group* group,
                                                    const huddle_tensor* tensors,
                                                    size_t tensor_count, huddle_dtype dtype,
                                                    int root, const huddle_call_options* options,
                                                    huddle_request** request);
HUDDLE_API huddle_status huddle_allgather_coalesced(huddle_group* group,
                                                    const huddle_tensor* tensors,
                                                    size_t tensor_count, huddle_dtype dtype,
                                                    const huddle_call_options* options,
                                                    huddle_request** request);
HUDDLE_API huddle_status huddle_reduce_scatter_coalesced(
    huddle_group* group, const huddle_tensor* tensors, size_t tensor_count, huddle_dtype dtype,
    huddle_op op, const huddle_call_options* options, huddle_request** request);

/* Sparse tensors, in coordinate (COO) form */

/* The first sparse_dims dimensions are indexed. Each entry holds a dense row of the others. */
typedef struct huddle_sparse_tensor {
  size_t struct_size;
  size_t sparse_dims;
  size_t dense_dims;
  /* sparse_dims + dense_dims of them, 64 at most. */
  const int64_t* sizes;
  size_t entries;
  /* indices[d * entries + e] is entry e's place in dimension d, as in PyTorch. */
  const int64_t* indices;
  /* The entries' rows, one after another. */
  const void* values;
} huddle_sparse_tensor;

/* Gives every rank the same sum (or HUDDLE_AVG) of tensors that have the same sizes and any number
 * of entries, in any order, with repeats. When the call succeeds, *out is set to a new tensor whose
 * entries are distinct and in row-major order; until then it is NULL, and `out` must stay valid.
 * Its indices and values are the caller's to change. */
HUDDLE_API huddle_status huddle_sparse_allreduce(huddle_group* group,
                                                 const huddle_sparse_tensor* in,
                                                 huddle_sparse_tensor** out, huddle_dtype dtype,
                                                 huddle_op op, const huddle_call_options* options,
                                                 huddle_request** request);
/* Frees a result. NULL is ignored. */
HUDDLE_API void huddle_sparse_free(huddle_sparse_tensor* tensor);

/* Sending and receiving. A receive takes the oldest send from its source with its tag, and their
 * counts and dtypes must be equal. A send ends when it has been received. These calls are not
 * ordered with collectives or with each other, and a pending one holds up nothing else. */

#define HUDDLE_ANY_SOURCE (-1)

HUDDLE_API huddle_status huddle_send(huddle_group* group, const void* in, size_t count,
                                     huddle_dtype dtype, int destination, int64_t tag,
                                     const huddle_call_options* options, huddle_request** request);
/* Unless `sender` is NULL, it is set to the sending rank when the call succeeds. */
HUDDLE_API huddle_status huddle_recv(huddle_group* group, void* out, size_t count,
                                     huddle_dtype dtype, int source, int64_t tag, int* sender,
                                     const huddle_call_options* options, huddle_request** request);

/* Requests. A call that returns an error at once sets *request to NULL. */

/* Sets *done, and returns the call's status once it has ended. Until then it returns HUDDLE_OK. */
HUDDLE_API huddle_status huddle_test(huddle_request* request, int* done);
/* Returns the call's status, or HUDDLE_PENDING if timeout_ms runs out first. Negative: no limit. */
HUDDLE_API huddle_status huddle_wait(huddle_request* request, int64_t timeout_ms);
/* Has callback(context) called once, when the call has ended, even if the request is freed first.
 * It runs here if the call has ended already, and otherwise on any thread that is inside Huddle. It
 * must return promptly and call no Huddle function: use it to wake a thread or an event loop. A
 * pending call takes one callback. */
HUDDLE_API huddle_status huddle_notify(huddle_request* request, void (*callback)(void* context),
                                       void* context);
/* Frees the handle, which every request needs. A pending call still completes. If the call fails,
 * and neither huddle_test nor huddle_wait has said so, the group fails, so that the program does
 * not go on with an output that was never written. */
HUDDLE_API void huddle_request_free(huddle_request* request);

/* Errors */

/* This thread's last failure, in words. Valid until its next failure. */
HUDDLE_API const char* huddle_last_error(void);
/* The rank that this thread's last failure blames, or -1. */
HUDDLE_API int huddle_last_culprit(void);
/* A short name, such as "timeout". */
HUDDLE_API const char* huddle_status_name(huddle_status status);
/* The library's release, such as "0.1.0". */
HUDDLE_API const char* huddle_version(void);

#ifdef __cplusplus
}
#endif

#endif /* HUDDLE_HUDDLE_H_ */
