/* Huddle: collective communication as a node service.
 *
 * Every function may be called from any thread, and none of them exits or aborts the process.
 * Wherever a function takes options, NULL means the defaults.
 *
 * If `request` is NULL, a call blocks until it is done. Otherwise it returns at once and sets
 * *request, and its buffers belong to Huddle until huddle_test or huddle_wait reports that it has
 * ended.
 *
 * All ranks must issue a group's collectives in the same order. The collectives take effect in that
 * order, so a call may use the buffers of an earlier call in the same group that is still pending.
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

/* One rank's handle to a group, like a communicator in MPI or NCCL. */
typedef struct huddle_group huddle_group;
/* A handle to an asynchronous call. */
typedef struct huddle_request huddle_request;

/* Later releases may add fields at the end of an option struct. Initialise a struct with its _INIT
 * value, or zero it and set struct_size. */

typedef struct huddle_join_options {
  size_t struct_size;
  /* This process's rank, and the number of ranks. If size is 0, both come from the launcher's
   * environment variables, such as RANK and WORLD_SIZE. */
  int rank;
  int size;
  /* The group's name, which appears in errors and distinguishes the groups that join through one
   * store. NULL means "world". */
  const char* name;
  /* The URL of the store through which the ranks find each other. NULL means the value of
   * HUDDLE_STORE. */
  const char* store_url;
  /* The timeout of the join, and of calls that do not set their own. 0 means the value of
   * HUDDLE_TIMEOUT, which is in seconds, or 30 minutes if that is not set. A negative value means
   * no limit. */
  int64_t timeout_ms;
  /* A store to use instead of store_url. The join holds its own reference to the store for as long
   * as it needs it. */
  huddle_store* store;
  /* HUDDLE_JOIN_ flags, which must be the same on every rank. */
  uint64_t flags;
  /* The group's share of the daemon's links and worker threads, relative to the same user's other
   * groups, from 1 to 1,000. Only rank 0's value is used. 0 means the value of HUDDLE_WEIGHT, or 1
   * if that is not set. */
  int64_t weight;
  /* For a group of only some of a job's ranks: the global rank of each member, in the group's
   * order. Only ranks that pass the same list join each other, and errors also give the global
   * ranks. NULL means the ranks 0 to size - 1. */
  const int* members;
  /* An identity for this join that no other run has, and that all of its ranks pass. NULL means the
   * value of HUDDLE_JOB, or else the launcher's or the scheduler's id. */
  const char* job;
  /* What errors, statuses and metrics call the group, in place of its name. It is cut to 200 bytes.
   * Only rank 0's value is used, so unlike the name it may differ between ranks. NULL means the
   * name. */
  const char* label;
} huddle_join_options;

#define HUDDLE_JOIN_OPTIONS_INIT \
  { sizeof(huddle_join_options), 0, 0, NULL, NULL, 0, NULL, 0, 0, NULL, NULL, NULL }

/* Open the connections between all of the group's nodes during the join, instead of at first
 * use. */
#define HUDDLE_JOIN_EAGER_LINKS 1
/* Send partial sums and products of bfloat16 between nodes as float32, so that the result is
 * rounded only once. This is already the default for float16. */
#define HUDDLE_JOIN_WIDE_PARTIALS 2
/* After a network partition, let every side shrink the group and go on, not only the majority. */
#define HUDDLE_JOIN_ALLOW_MINORITY 4
/* Send partial sums and products of float16 between nodes as float16 instead of float32. That
 * halves the bytes sent, but each partial result is rounded, and may overflow even if the final
 * result would not. */
#define HUDDLE_JOIN_NARROW_PARTIALS 8

typedef struct huddle_grow_options {
  size_t struct_size;
  /* The number of ranks in the new group. 0 means as many as the group had before it shrank. */
  int size;
  /* The store at which the newcomers join, as in huddle_join_options. If both are NULL, it is the
   * store_url that the group joined with, or else the value of HUDDLE_STORE. */
  const char* store_url;
  huddle_store* store;
  /* How long to wait for the newcomers. 0 means the group's timeout, and a negative value means no
   * limit. */
  int64_t timeout_ms;
  /* As in huddle_join_options. It is needed only if the group joined with members, and grows beyond
   * them. */
  const int* members;
} huddle_grow_options;

#define HUDDLE_GROW_OPTIONS_INIT \
  { sizeof(huddle_grow_options), 0, NULL, NULL, 0, NULL }

typedef struct huddle_call_options {
  size_t struct_size;
  /* The call's timeout. If it runs out, the whole group fails. 0 means the group's timeout, and a
   * negative value means no limit. If a collective is queued behind others, its timeout starts when
   * its turn comes. That of a send or a receive starts when its request is first waited for,
   * tested, given a callback or freed. Time for which the job is suspended does not count. */
  int64_t timeout_ms;
  /* The factor by which HUDDLE_PREMUL_SUM multiplies this rank's input. Other ops ignore it. */
  double scale;
  huddle_algorithm algorithm;
  /* The base of HUDDLE_ALGORITHM_BCUBE, from 2 to 1,024. 0 means 4. Other algorithms ignore it. */
  int base;
  /* For language bindings, and otherwise NULL. A binding that finds its own caller's arguments
   * invalid describes them here, as in "a list of 3 tensors". The call then ignores its other
   * arguments and fails with a bad argument. A collective fails on every rank, so that the ranks'
   * next calls still match each other. A send or a receive fails only on this rank, and has no
   * other effect. */
  const char* mistake;
  /* For buffers in GPU memory: a cudaStream_t or CUstream on the same GPU. The call touches the
   * buffers only after the work that is already queued on this stream. NULL means the legacy
   * default stream. */
  void* stream;
  /* HUDDLE_CALL_ flags, which may differ between ranks. */
  uint64_t flags;
} huddle_call_options;

#define HUDDLE_CALL_OPTIONS_INIT \
  { sizeof(huddle_call_options), 0, 1.0, HUDDLE_ALGORITHM_AUTO, 0, NULL, NULL, 0 }

/* Promises that the caller will wait for the request next. It is meant for a binding that
 * implements a blocking call with huddle_wait, so that it can handle signals in between. With this
 * flag a collective does not wake the background thread, so it may make no progress until its
 * request is first waited for, tested, given a callback or freed. A small one that repeats an
 * earlier one may spin for about 100 microseconds, and at most a millisecond, so as to have ended
 * when it returns. */
#define HUDDLE_CALL_WAIT_FOLLOWS 1
/* For a collective whose input, or whose output, has a block for each rank: `in` or `out` points to
 * an array with the address of each block, so the blocks need not lie side by side. The array is
 * read before the function returns. No block that the call writes may overlap another block or
 * buffer. The coalesced forms do not take these flags. */
#define HUDDLE_CALL_IN_BY_BLOCK 0x100
#define HUDDLE_CALL_OUT_BY_BLOCK 0x200

/* Groups */

/* Joins a group, and returns once every rank has joined. The join succeeds on all ranks or on none,
 * except that if a rank or a node dies in its last step, some ranks may get the error from their
 * first call instead. Only ranks of the same job (see HUDDLE_JOB) join each other. If no daemon is
 * running, this starts one. */
HUDDLE_API huddle_status huddle_join(const huddle_join_options* options, huddle_group** group);
/* Waits for this rank's pending calls, leaves the group and frees the handle. This works for a
 * failed group too. It does not disturb ranks that are still finishing the same calls, or that go
 * on sending to each other. A process that exits leaves its groups without waiting for its calls.
 * With a private daemon, both also wait until the other nodes have the data of finished calls. */
HUDDLE_API huddle_status huddle_leave(huddle_group* group);
/* Fails the group on every rank, and returns once this rank's pending calls have ended, which takes
 * less than a second. You must still call huddle_leave. */
HUDDLE_API huddle_status huddle_abort(huddle_group* group);
/* Splits a group, like MPI_Comm_split. This is a collective call on `parent`, and needs no store.
 * Ranks that pass the same color form a new group, in which they are ordered by key and then by
 * their rank in the parent. A rank that passes a negative color gets NULL. The new group inherits
 * the parent's timeout and flags, and keeps working after the parent is left. If `name` is NULL,
 * Huddle generates one. */
HUDDLE_API huddle_status huddle_split(huddle_group* parent, int color, int key, const char* name,
                                      huddle_group** group);
/* Makes a new group of the surviving ranks, in their old order, without using a store. If `group`
 * has not failed yet, this fails it. You must still call huddle_leave on `group`.
 *
 * The survivors are the ranks that call this function. It waits for the ranks that are alive for as
 * long as the group's timeout, but only 3 s for a rank that was blamed for a timeout. A rank that
 * calls it too late gets HUDDLE_ERROR_RANK_LOST. A rank that dies during the shrink may still be a
 * member of the new group, which then fails and can be shrunk in turn. Calling huddle_abort on
 * `group` ends the wait, and leaves this rank out of the new group.
 *
 * After a network partition, only one side goes on: the side that outnumbers the ranks that it
 * cannot reach, or in a tie the side that has the lowest rank. Ranks that are known to be dead are
 * not counted. Any other side gets HUDDLE_ERROR_RANK_LOST, unless the group joined with
 * HUDDLE_JOIN_ALLOW_MINORITY. */
HUDDLE_API huddle_status huddle_shrink(huddle_group* group, huddle_group** survivors);
/* Makes a new group of this group's ranks and some newcomers. Every rank of `group` must call it.
 * Each gets back the rank that it had before any shrink, and the newcomers take the other places.
 * A newcomer calls huddle_join with its rank, the new size, and the group's name, store and flags.
 * So a process that replaces a lost rank can start exactly as that rank did.
 *
 * The new group inherits the timeout and the flags. `group` stays usable whether or not this
 * succeeds, and you must still call huddle_leave on it. If `group` has failed, or fails meanwhile,
 * this returns its error: shrink it, and grow the survivors. */
HUDDLE_API huddle_status huddle_grow(huddle_group* group, const huddle_grow_options* options,
                                     huddle_group** grown);
/* Returns HUDDLE_OK, or, if the group has failed, the error that its next call would return. It
 * never blocks. A rank that leaves normally does not make the group count as failed. */
HUDDLE_API huddle_status huddle_check(huddle_group* group);
/* This process's rank in the group, and the number of ranks. Both return -1 for a NULL group. */
HUDDLE_API int huddle_rank(const huddle_group* group);
HUDDLE_API int huddle_size(const huddle_group* group);

/* Memory */

/* Allocates shared memory, aligned to 64 bytes, that the daemon can read and write in place. The
 * memory belongs to the process: any group may use it, and it stays valid if the daemon exits.
 * Calls also accept any other pointer, but then have to copy the data. */
HUDDLE_API huddle_status huddle_alloc(size_t bytes, void** memory);
/* Frees memory from huddle_alloc. If a pending call is using the memory, it is freed when that call
 * ends. NULL is ignored. */
HUDDLE_API huddle_status huddle_free(void* memory);

/* Makes the daemons close the GPU allocation that contains `memory`, and returns once they have.
 * Call this before cudaFree. A pointer into any other memory is ignored.
 *
 * Calls accept pointers into CUDA device memory, as long as all of a call's GPU buffers are on one
 * GPU. Once a call has ended, work on any stream sees its result. The daemon keeps an allocation
 * open until the groups that used it are left, and CUDA does not define what happens if you free
 * memory that another process has open. */
HUDDLE_API huddle_status huddle_device_forget(const void* memory);

/* Collectives on whole vectors of `count` elements. `in` and `out` must either be equal or not
 * overlap. A buffer that only the root needs is ignored on the other ranks, and may be NULL there.
 * No call writes to its input, unless the input is also the output. Calls that only move data copy
 * its bytes unchanged, so you can pass data of any type as HUDDLE_UINT8. */

/* Gives every rank the same element-wise reduction of all ranks' inputs. */
HUDDLE_API huddle_status huddle_allreduce(huddle_group* group, const void* in, void* out,
                                          size_t count, huddle_dtype dtype, huddle_op op,
                                          const huddle_call_options* options,
                                          huddle_request** request);
/* Like huddle_allreduce, but only the root gets the result. */
HUDDLE_API huddle_status huddle_reduce(huddle_group* group, const void* in, void* out, size_t count,
                                       huddle_dtype dtype, huddle_op op, int root,
                                       const huddle_call_options* options,
                                       huddle_request** request);
/* Gives every rank the root's input. */
HUDDLE_API huddle_status huddle_broadcast(huddle_group* group, const void* in, void* out,
                                          size_t count, huddle_dtype dtype, int root,
                                          const huddle_call_options* options,
                                          huddle_request** request);
/* Completes once every rank has called it, and this rank's earlier collectives have ended. */
HUDDLE_API huddle_status huddle_barrier(huddle_group* group, const huddle_call_options* options,
                                        huddle_request** request);

/* Collectives on blocks. A block is the data that comes from one rank or goes to one rank. A buffer
 * that has a block for every rank holds them in rank order, without gaps. Each block has `count`
 * elements, or counts[rank] elements in the v forms. In the v forms every rank passes the same
 * counts, and may free that array as soon as the function returns.
 *
 * The input and the output may overlap in any way. An overlap costs a copy of the input, unless the
 * call is in place, which means that the buffer of one block is this rank's own block within the
 * other buffer. */

/* Gives every rank the input blocks of all ranks. */
HUDDLE_API huddle_status huddle_allgather(huddle_group* group, const void* in, void* out,
                                          size_t count, huddle_dtype dtype,
                                          const huddle_call_options* options,
                                          huddle_request** request);
HUDDLE_API huddle_status huddle_allgatherv(huddle_group* group, const void* in, void* out,
                                           const size_t* counts, huddle_dtype dtype,
                                           const huddle_call_options* options,
                                           huddle_request** request);
/* Like huddle_allgather, but only the root gets the result. */
HUDDLE_API huddle_status huddle_gather(huddle_group* group, const void* in, void* out, size_t count,
                                       huddle_dtype dtype, int root,
                                       const huddle_call_options* options,
                                       huddle_request** request);
HUDDLE_API huddle_status huddle_gatherv(huddle_group* group, const void* in, void* out,
                                        const size_t* counts, huddle_dtype dtype, int root,
                                        const huddle_call_options* options,
                                        huddle_request** request);
/* Gives each rank its own block of the root's input. */
HUDDLE_API huddle_status huddle_scatter(huddle_group* group, const void* in, void* out,
                                        size_t count, huddle_dtype dtype, int root,
                                        const huddle_call_options* options,
                                        huddle_request** request);
HUDDLE_API huddle_status huddle_scatterv(huddle_group* group, const void* in, void* out,
                                         const size_t* counts, huddle_dtype dtype, int root,
                                         const huddle_call_options* options,
                                         huddle_request** request);
/* Gives rank i the element-wise reduction of block i of every rank's input. */
HUDDLE_API huddle_status huddle_reduce_scatter(huddle_group* group, const void* in, void* out,
                                               size_t count, huddle_dtype dtype, huddle_op op,
                                               const huddle_call_options* options,
                                               huddle_request** request);
HUDDLE_API huddle_status huddle_reduce_scatterv(huddle_group* group, const void* in, void* out,
                                                const size_t* counts, huddle_dtype dtype,
                                                huddle_op op, const huddle_call_options* options,
                                                huddle_request** request);
/* Block j of rank i's input becomes block i of rank j's output. In the v form each rank passes its
 * own counts, and rank i's in_counts[j] must equal rank j's out_counts[i]. */
HUDDLE_API huddle_status huddle_alltoall(huddle_group* group, const void* in, void* out,
                                         size_t count, huddle_dtype dtype,
                                         const huddle_call_options* options,
                                         huddle_request** request);
HUDDLE_API huddle_status huddle_alltoallv(huddle_group* group, const void* in, void* out,
                                          const size_t* in_counts, const size_t* out_counts,
                                          huddle_dtype dtype, const huddle_call_options* options,
                                          huddle_request** request);

/* Coalesced collectives. Each has the same result as one call for each tensor, but runs as a single
 * operation. A tensor's output must not overlap any other tensor. The array of tensors may be freed
 * as soon as the function returns. */

/* The buffers and the count that you would pass in a separate call for this tensor. */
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

/* A tensor whose first sparse_dims dimensions are sparse, and whose other dense_dims dimensions are
 * dense. Each entry has an index in every sparse dimension, and a row of values that covers the
 * dense dimensions. */
typedef struct huddle_sparse_tensor {
  size_t struct_size;
  size_t sparse_dims;
  size_t dense_dims;
  /* The size of each dimension. There are sparse_dims + dense_dims of them, and 64 at most. */
  const int64_t* sizes;
  size_t entries;
  /* indices[d * entries + e] is the index of entry e in dimension d, as in PyTorch. */
  const int64_t* indices;
  /* The entries' rows of values, one after another. */
  const void* values;
} huddle_sparse_tensor;

/* Gives every rank the same sum (or, with HUDDLE_AVG, average) of all ranks' tensors. The tensors
 * must have the same sizes, but may have any number of entries, in any order and with repeated
 * indices.
 *
 * When the call succeeds, *out is set to a new tensor whose entries are distinct and in row-major
 * order. Until then *out is NULL, and `out` must stay valid. The caller may modify the result's
 * indices and values. */
HUDDLE_API huddle_status huddle_sparse_allreduce(huddle_group* group,
                                                 const huddle_sparse_tensor* in,
                                                 huddle_sparse_tensor** out, huddle_dtype dtype,
                                                 huddle_op op, const huddle_call_options* options,
                                                 huddle_request** request);
/* Frees a result of huddle_sparse_allreduce. NULL is ignored. */
HUDDLE_API void huddle_sparse_free(huddle_sparse_tensor* tensor);

/* Collectives with hooks. These are meant for a language binding that has to copy its caller's data
 * into a buffer just before a collective, or out of one just after it. The hooks do that at the
 * call's turn in the group's queue, so the binding needs no queue of its own. */

/* Memory that a call's hooks read or write. Huddle only compares its address with others. */
typedef struct huddle_range {
  const void* data;
  size_t bytes;
  int is_written;
} huddle_range;

/* A hook runs on any thread that is making progress on the group: a thread that issues, tests or
 * waits for any of its calls, or the group's background thread. The group's calls make no other
 * progress on this rank meanwhile, and even huddle_abort waits for the hook. A hook may use
 * Huddle's memory functions, but must not use the group or its requests except as described for
 * `start`. */
typedef struct huddle_hooks {
  size_t struct_size;
  /* Passed to both hooks. */
  void* context;
  /* Prepares the buffers, and calls one collective function on the group with `slot` as its
   * `request`. That function only describes the call, and returns at once. Bad arguments are
   * reported as the outcome of the call. This hook runs even if the group has failed. */
  void (*start)(void* context, huddle_request** slot);
  /* Receives the call's status and, for a failure, its culprit and its message, which is valid
   * until the hook returns. The call ends only when this hook returns, so a group's finish hooks
   * run in order. */
  void (*finish)(void* context, huddle_status status, int culprit, const char* message);
  /* All memory that the hooks use and that other calls may use too. The array may be freed as soon
   * as huddle_enqueue returns. */
  const huddle_range* ranges;
  size_t range_count;
} huddle_hooks;

/* Issues a collective that hooks->start describes. The call takes its place in the group's order
 * now, and the ranges count as its buffers: `start` runs only when the earlier calls that conflict
 * with them have ended and fewer than 64 calls are ahead, and later calls that conflict with them
 * wait for `finish`. If there are no ranges, `start` runs at once. Other ranks may issue the same
 * collective with or without hooks.
 *
 * If this function succeeds, each hook runs exactly once, possibly before it returns. If it fails,
 * no hook runs after it has returned. An error that `finish` receives counts as seen, so freeing
 * the request never fails the group. */
HUDDLE_API huddle_status huddle_enqueue(huddle_group* group, const huddle_hooks* hooks,
                                        huddle_request** request);

/* Sending and receiving. A receive matches the oldest send that has the same source and tag, and
 * the two must have the same count and dtype. A send completes only when it has been received.
 * Sends and receives are not otherwise ordered with each other or with collectives, and a pending
 * one does not hold up any other call. */

#define HUDDLE_ANY_SOURCE (-1)

HUDDLE_API huddle_status huddle_send(huddle_group* group, const void* in, size_t count,
                                     huddle_dtype dtype, int destination, int64_t tag,
                                     const huddle_call_options* options, huddle_request** request);
/* `source` is a rank or HUDDLE_ANY_SOURCE. If `sender` is not NULL, *sender is set to the sending
 * rank when the call succeeds. */
HUDDLE_API huddle_status huddle_recv(huddle_group* group, void* out, size_t count,
                                     huddle_dtype dtype, int source, int64_t tag, int* sender,
                                     const huddle_call_options* options, huddle_request** request);

/* Requests. If an asynchronous call returns an error at once, it sets *request to NULL. */

/* Sets *done to whether the call has ended, without blocking. Returns the call's status if it has
 * ended, and HUDDLE_OK if it is still pending. */
HUDDLE_API huddle_status huddle_test(huddle_request* request, int* done);
/* Waits for the call to end, and returns its status. Returns HUDDLE_PENDING if timeout_ms runs out
 * first, in which case the call goes on. A negative timeout means no limit. A timeout of 0 only
 * looks, and so does not start the timeout of a send or a receive. */
HUDDLE_API huddle_status huddle_wait(huddle_request* request, int64_t timeout_ms);
/* Gives a pending send or receive a new timeout, which starts now. 0 means the group's timeout,
 * and a negative value means no limit. It does nothing to a collective. */
HUDDLE_API huddle_status huddle_restart_timeout(huddle_request* request, int64_t timeout_ms);
/* Arranges for callback(context) to be called once, when the call has ended, even if the request is
 * freed before then. If the call has already ended, the callback runs before this function returns.
 * Otherwise it runs on any thread that is executing Huddle's code. It must return promptly and must
 * not call any Huddle function, so use it only to wake a thread or an event loop. A pending call
 * can have only one callback. */
HUDDLE_API huddle_status huddle_notify(huddle_request* request, void (*callback)(void* context),
                                       void* context);
/* Frees the handle. Every request must be freed, even after a wait. A call that is still pending
 * runs to completion. If the call fails, and neither huddle_test nor huddle_wait has returned its
 * error, the whole group fails, so that the program does not go on with an output that was never
 * written. */
HUDDLE_API void huddle_request_free(huddle_request* request);

/* Errors */

/* The message of this thread's most recent failure. It stays valid until the thread's next
 * failure. */
HUDDLE_API const char* huddle_last_error(void);
/* The rank at fault in this thread's most recent failure, or -1 if no rank was at fault. */
HUDDLE_API int huddle_last_culprit(void);
/* A short name for a status, such as "timeout". */
HUDDLE_API const char* huddle_status_name(huddle_status status);
/* The library's release, such as "0.1.0". */
HUDDLE_API const char* huddle_version(void);

#ifdef __cplusplus
}
#endif

#endif /* HUDDLE_HUDDLE_H_ */
