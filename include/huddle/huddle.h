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

#include <huddle/types.h>

#define HUDDLE_API __attribute__((visibility("default")))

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
} huddle_join_options;

#define HUDDLE_JOIN_OPTIONS_INIT \
  { sizeof(huddle_join_options), 0, 0, NULL, NULL, 0 }

typedef struct huddle_call_options {
  size_t struct_size;
  /* When it runs out, the group fails. 0: the group's. Negative: no limit. */
  int64_t timeout_ms;
  /* This rank's factor under HUDDLE_PREMUL_SUM. Other ops ignore it. */
  double scale;
  huddle_algorithm algorithm;
  int reserved; /* Leave it 0. */
} huddle_call_options;

#define HUDDLE_CALL_OPTIONS_INIT \
  { sizeof(huddle_call_options), 0, 1.0, HUDDLE_ALGORITHM_AUTO, 0 }

/* Groups */

/* Returns once every rank has joined. It starts a daemon if it finds none. */
HUDDLE_API huddle_status huddle_join(const huddle_join_options* options, huddle_group** group);
/* Waits for this rank's pending calls, then frees the handle. A failed group can be left too.
 * Ranks that are still finishing the same calls are not disturbed. */
HUDDLE_API huddle_status huddle_leave(huddle_group* group);
/* Fails the group on every rank, and returns once this rank's pending calls have ended, which
 * takes under a second. The group must still be left. */
HUDDLE_API huddle_status huddle_abort(huddle_group* group);
/* Both return -1 for a NULL group. */
HUDDLE_API int huddle_rank(const huddle_group* group);
HUDDLE_API int huddle_size(const huddle_group* group);

/* Memory */

/* Memory that the daemon uses in place, aligned to 64 bytes. It belongs to the process: any group
 * may use it, and it outlives the daemon. Calls take any other pointer too, and copy through it. */
HUDDLE_API huddle_status huddle_alloc(size_t bytes, void** memory);
/* Freeing memory that a call is using takes effect when the call ends. NULL is ignored. */
HUDDLE_API huddle_status huddle_free(void* memory);

/* Collectives */

/* Gives every rank the same element-wise reduction of all ranks' inputs. `in` and `out` are equal,
 * or do not overlap. */
HUDDLE_API huddle_status huddle_allreduce(huddle_group* group, const void* in, void* out,
                                          size_t count, huddle_dtype dtype, huddle_op op,
                                          const huddle_call_options* options,
                                          huddle_request** request);
/* Ends once every rank has called it, and after this rank's earlier collectives. */
HUDDLE_API huddle_status huddle_barrier(huddle_group* group, const huddle_call_options* options,
                                        huddle_request** request);

/* Requests. A call that returns an error at once sets *request to NULL. */

/* Sets *done, and returns the call's status once it has ended. Until then it returns HUDDLE_OK. */
HUDDLE_API huddle_status huddle_test(huddle_request* request, int* done);
/* Returns the call's status, or HUDDLE_PENDING if timeout_ms runs out first. Negative: no limit. */
HUDDLE_API huddle_status huddle_wait(huddle_request* request, int64_t timeout_ms);
/* Frees the handle, which every request needs. A pending call still completes. */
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
