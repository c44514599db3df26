/* A job of four ranks that uses every function, struct and constant of the last release's C API,
 * and checks what each does. It is compiled against that release's headers alone. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <huddle/huddle.h>

#define REQUIRE(condition) require((condition), #condition, __LINE__)
#define OK(call) REQUIRE((call) == HUDDLE_OK)
#define HOLDS(array, ...) \
  REQUIRE(memcmp(array, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__})) == 0)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { kRanks = 4, kTimeoutMs = 60000 };

static huddle_group* world;
static int rank;

static void require(int condition, const char* text, int line) {
  if (condition) return;
  fprintf(stderr, "c_api.c:%d: not so: %s\nthe last error: %s\n", line, text, huddle_last_error());
  exit(EXIT_FAILURE);
}

/* A copy of a struct with garbage after it, which a library whose struct has grown must not read.
 * It lasts until the next one is made. */
static const void* fenced(const void* options, size_t size) {
  static uint64_t memory[128];
  memset(memory, 0xa5, sizeof memory);
  return memcpy(memory, options, size);
}

static void await_all(void) { OK(huddle_barrier(world, NULL, NULL)); }

static void use_statuses(void) {
  static const struct {
    huddle_status status;
    const char* name;
  } kNames[] = {
      {HUDDLE_OK, "ok"},
      {HUDDLE_ERROR_ARGUMENT, "argument"},
      {HUDDLE_ERROR_MISMATCH, "mismatch"},
      {HUDDLE_ERROR_TIMEOUT, "timeout"},
      {HUDDLE_ERROR_RANK_LOST, "rank_lost"},
      {HUDDLE_ERROR_DAEMON_LOST, "daemon_lost"},
      {HUDDLE_ERROR_ABORTED, "aborted"},
      {HUDDLE_ERROR_QUOTA, "quota"},
      {HUDDLE_ERROR_VERSION, "version"},
      {HUDDLE_ERROR_UNCONFIRMED, "unconfirmed"},
      {HUDDLE_ERROR_STORE, "store"},
      {HUDDLE_ERROR_SYSTEM, "system"},
      {HUDDLE_PENDING, "pending"},
      {HUDDLE_ERROR_DEVICE, "device"},
  };
  for (size_t i = 0; i < COUNT(kNames); ++i) {
    REQUIRE(strcmp(huddle_status_name(kNames[i].status), kNames[i].name) == 0);
  }
  REQUIRE(strchr(huddle_version(), '.') != NULL);
}

/* Each rank passes `one` and gets `four`. Both are bit patterns, and the machine is little-endian.
 */
static void use_dtypes(void) {
  static const struct {
    huddle_dtype dtype;
    uint64_t one, four;
  } kSums[] = {
      {HUDDLE_FLOAT16, 0x3c00, 0x4400},
      {HUDDLE_BFLOAT16, 0x3f80, 0x4080},
      {HUDDLE_FLOAT32, 0x3f800000, 0x40800000},
      {HUDDLE_FLOAT64, 0x3ff0000000000000, 0x4010000000000000},
      {HUDDLE_INT8, 0xff, 0xfc},
      {HUDDLE_INT16, 0xffff, 0xfffc},
      {HUDDLE_INT32, 0xffffffff, 0xfffffffc},
      {HUDDLE_INT64, UINT64_MAX, UINT64_MAX - 3},
      {HUDDLE_UINT8, 0x41, 4},
      {HUDDLE_UINT16, 0x4001, 4},
      {HUDDLE_UINT32, 0x40000001, 4},
      {HUDDLE_UINT64, 0x4000000000000001, 4},
      {HUDDLE_BOOL, 1, 1},
  };
  for (size_t i = 0; i < COUNT(kSums); ++i) {
    uint64_t sum = 0;
    OK(huddle_allreduce(world, &kSums[i].one, &sum, 1, kSums[i].dtype, HUDDLE_SUM, NULL, NULL));
    REQUIRE(sum == kSums[i].four);
  }

  static const huddle_dtype kMoved[] = {HUDDLE_FLOAT8_E4M3FN, HUDDLE_FLOAT8_E4M3FNUZ,
                                        HUDDLE_FLOAT8_E5M2, HUDDLE_FLOAT8_E5M2FNUZ,
                                        HUDDLE_FLOAT8_E8M0FNU};
  for (size_t i = 0; i < COUNT(kMoved); ++i) {
    const char own = (char)('a' + rank);
    char all[kRanks + 1] = "";
    OK(huddle_allgather(world, &own, all, 1, kMoved[i], NULL, NULL));
    REQUIRE(strcmp(all, "abcd") == 0);
  }
}

static void use_ops(void) {
  static const int32_t kInputs[kRanks] = {3, 7, 11, 19};
  static const struct {
    huddle_op op;
    int32_t result;
  } kResults[] = {
      {HUDDLE_SUM, 40}, {HUDDLE_PRODUCT, 4389}, {HUDDLE_MIN, 3},
      {HUDDLE_MAX, 19}, {HUDDLE_AVG, 10},       {HUDDLE_PREMUL_SUM, 86},
      {HUDDLE_BAND, 3}, {HUDDLE_BOR, 31},       {HUDDLE_BXOR, 28},
  };
  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
  options.scale = rank;
  for (size_t i = 0; i < COUNT(kResults); ++i) {
    int32_t result = 0;
    OK(huddle_allreduce(world, &kInputs[rank], &result, 1, HUDDLE_INT32, kResults[i].op,
                        fenced(&options, sizeof options), NULL));
    REQUIRE(result == kResults[i].result);
  }
}

static const huddle_call_options* by(huddle_algorithm algorithm) {
  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
  options.timeout_ms = kTimeoutMs;
  options.algorithm = algorithm;
  options.base = 3;
  return fenced(&options, sizeof options);
}

static void use_even_collectives(void) {
  static const huddle_algorithm kAllreduces[] = {HUDDLE_ALGORITHM_AUTO,
                                                 HUDDLE_ALGORITHM_RING_CHUNKED,
                                                 HUDDLE_ALGORITHM_RING,
                                                 HUDDLE_ALGORITHM_BCUBE,
                                                 HUDDLE_ALGORITHM_HALVING_DOUBLING,
                                                 HUDDLE_ALGORITHM_RECURSIVE_DOUBLING};
  const int32_t in[kRanks] = {rank, 10 + rank, 20 + rank, 30 + rank};
  int32_t out[kRanks];
  for (size_t i = 0; i < COUNT(kAllreduces); ++i) {
    memset(out, 0, sizeof out);
    OK(huddle_allreduce(world, in, out, 2, HUDDLE_INT32, HUDDLE_SUM, by(kAllreduces[i]), NULL));
    HOLDS(out, 6, 46);
  }
  OK(huddle_reduce(world, in, out, 2, HUDDLE_INT32, HUDDLE_MAX, 1, by(HUDDLE_ALGORITHM_TREE),
                   NULL));
  if (rank == 1) HOLDS(out, 3, 13);
  OK(huddle_broadcast(world, in, out, 2, HUDDLE_INT32, 2, by(HUDDLE_ALGORITHM_CHAIN), NULL));
  HOLDS(out, 2, 12);
  OK(huddle_allgather(world, in, out, 1, HUDDLE_INT32, by(HUDDLE_ALGORITHM_BRUCK), NULL));
  HOLDS(out, 0, 1, 2, 3);
  OK(huddle_gather(world, in + 1, out, 1, HUDDLE_INT32, 3, by(HUDDLE_ALGORITHM_DIRECT), NULL));
  if (rank == 3) HOLDS(out, 10, 11, 12, 13);
  OK(huddle_scatter(world, in, out, 1, HUDDLE_INT32, 2, NULL, NULL));
  HOLDS(out, 10 * rank + 2);
  OK(huddle_reduce_scatter(world, in, out, 1, HUDDLE_INT32, HUDDLE_SUM, NULL, NULL));
  HOLDS(out, 40 * rank + 6);
  OK(huddle_alltoall(world, in, out, 1, HUDDLE_INT32, NULL, NULL));
  HOLDS(out, 10 * rank, 10 * rank + 1, 10 * rank + 2, 10 * rank + 3);
  OK(huddle_barrier(world, by(HUDDLE_ALGORITHM_DISSEMINATION), NULL));
}

static void use_uneven_collectives(void) {
  const size_t counts[kRanks] = {1, 0, 2, 1};
  const size_t expected[kRanks] = {counts[rank], counts[rank], counts[rank], counts[rank]};
  const int32_t in[kRanks] = {rank, 10 + rank, 20 + rank, 30 + rank};
  int32_t out[2 * kRanks];
  OK(huddle_allgatherv(world, in, out, counts, HUDDLE_INT32, NULL, NULL));
  HOLDS(out, 0, 2, 12, 3);
  OK(huddle_gatherv(world, in + 1, out, counts, HUDDLE_INT32, 1, NULL, NULL));
  if (rank == 1) HOLDS(out, 10, 12, 22, 13);
  OK(huddle_scatterv(world, in, out, counts, HUDDLE_INT32, 1, NULL, NULL));
  if (rank == 2) HOLDS(out, 11, 21);
  OK(huddle_reduce_scatterv(world, in, out, counts, HUDDLE_INT32, HUDDLE_SUM, NULL, NULL));
  if (rank == 2) HOLDS(out, 46, 86);
  OK(huddle_alltoallv(world, in, out, counts, expected, HUDDLE_INT32, NULL, NULL));
  if (rank == 2) HOLDS(out, 10, 20, 11, 21, 12, 22, 13, 23);
}

static void use_coalesced_collectives(void) {
  const int32_t in[2 * kRanks] = {rank, 10 + rank, 20 + rank, 30 + rank, 1, 2, 3, 4};
  int32_t first[kRanks];
  int32_t second[kRanks];
  const huddle_tensor tensors[] = {{.in = in, .out = first, .count = 1},
                                   {.in = in + kRanks, .out = second, .count = 1}};
  OK(huddle_allreduce_coalesced(world, tensors, 2, HUDDLE_INT32, HUDDLE_SUM, NULL, NULL));
  REQUIRE(first[0] == 6 && second[0] == 4);
  OK(huddle_reduce_coalesced(world, tensors, 2, HUDDLE_INT32, HUDDLE_MAX, 1, NULL, NULL));
  if (rank == 1) REQUIRE(first[0] == 3 && second[0] == 1);
  OK(huddle_broadcast_coalesced(world, tensors, 2, HUDDLE_INT32, 2, NULL, NULL));
  REQUIRE(first[0] == 2 && second[0] == 1);
  OK(huddle_allgather_coalesced(world, tensors, 2, HUDDLE_INT32, NULL, NULL));
  HOLDS(first, 0, 1, 2, 3);
  HOLDS(second, 1, 1, 1, 1);
  OK(huddle_reduce_scatter_coalesced(world, tensors, 2, HUDDLE_INT32, HUDDLE_SUM, NULL, NULL));
  REQUIRE(first[0] == 40 * rank + 6 && second[0] == 4 * (rank + 1));
}

static void use_sparse_tensors(void) {
  const int64_t sizes[] = {5, 6, 2};
  const int64_t indices[] = {rank / 2, 5};
  const int32_t values[] = {rank, 10};
  const huddle_sparse_tensor in = {.struct_size = sizeof in,
                                   .sparse_dims = 2,
                                   .dense_dims = 1,
                                   .sizes = sizes,
                                   .entries = 1,
                                   .indices = indices,
                                   .values = values};
  huddle_sparse_tensor* out = NULL;
  OK(huddle_sparse_allreduce(world, fenced(&in, sizeof in), &out, HUDDLE_INT32, HUDDLE_SUM, NULL,
                             NULL));
  REQUIRE(out->struct_size >= sizeof in && out->sparse_dims == 2 && out->dense_dims == 1);
  REQUIRE(out->entries == 2 && memcmp(out->sizes, sizes, sizeof sizes) == 0);
  REQUIRE(memcmp(out->indices, (int64_t[]){0, 1, 5, 5}, 4 * sizeof(int64_t)) == 0);
  HOLDS(out->values, 1, 20, 5, 20);
  huddle_sparse_free(out);
}

static void note_the_end(void* context) { __atomic_store_n((int*)context, 1, __ATOMIC_SEQ_CST); }

static void use_requests_and_memory(void) {
  enum { kCount = 100000, kTag = 7 };
  void* memory = NULL;
  OK(huddle_alloc(kCount * sizeof(int32_t), &memory));
  int32_t* const data = memory;
  for (int i = 0; i < kCount; ++i) data[i] = i + rank;

  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
  options.flags = HUDDLE_CALL_WAIT_FOLLOWS;
  /* Calls on host memory ignore their stream. */
  options.stream = &options;
  huddle_request* request = NULL;
  OK(huddle_allreduce(world, data, data, kCount, HUDDLE_INT32, HUDDLE_SUM,
                      fenced(&options, sizeof options), &request));
  OK(huddle_wait(request, -1));
  for (int i = 0; i < kCount; ++i) REQUIRE(data[i] == 4 * i + 6);
  int has_ended = 0;
  OK(huddle_notify(request, note_the_end, &has_ended));
  REQUIRE(has_ended);
  huddle_request_free(request);

  int done = 1;
  int sender = -1;
  OK(huddle_recv(world, data, 1, HUDDLE_INT32, HUDDLE_ANY_SOURCE, kTag, &sender, NULL, &request));
  REQUIRE(huddle_wait(request, 1) == HUDDLE_PENDING);
  OK(huddle_test(request, &done));
  REQUIRE(!done);
  await_all();
  OK(huddle_send(world, &rank, 1, HUDDLE_INT32, (rank + 1) % kRanks, kTag, NULL, NULL));
  OK(huddle_wait(request, kTimeoutMs));
  OK(huddle_test(request, &done));
  REQUIRE(done && sender == (rank + kRanks - 1) % kRanks && data[0] == sender);
  huddle_request_free(request);

  OK(huddle_device_forget(memory));
  OK(huddle_free(memory));
}

/* A store of the program's own, which passes everything on to the store that is its context. */

static int stores_destroyed;

static huddle_status relay_set(void* store, const char* key, const void* value, size_t size) {
  return strcmp(key, "forbidden") == 0 ? HUDDLE_ERROR_STORE
                                       : huddle_store_set(store, key, value, size);
}

static huddle_status relay_get(void* store, const char* key, int64_t timeout_ms, void** value,
                               size_t* size) {
  return huddle_store_wait_get(store, key, timeout_ms, value, size);
}

static huddle_status relay_remove(void* store, const char* key) {
  return huddle_store_remove(store, key);
}

static const char* relay_error(void* store) {
  (void)store;
  return "the relay refuses";
}

static void relay_destroy(void* store) {
  huddle_store_release(store);
  ++stores_destroyed;
}

static huddle_store* relay_to(huddle_store* base) {
  huddle_store_callbacks callbacks = HUDDLE_STORE_CALLBACKS_INIT;
  huddle_store_retain(base);
  callbacks.context = base;
  callbacks.set = relay_set;
  callbacks.wait_get = relay_get;
  callbacks.remove = relay_remove;
  callbacks.last_error = relay_error;
  callbacks.destroy = relay_destroy;
  huddle_store* relay = NULL;
  OK(huddle_store_from_callbacks(fenced(&callbacks, sizeof callbacks), &relay));
  return relay;
}

static void use_stores(void) {
  huddle_store* host = NULL;
  huddle_store* guest = NULL;
  huddle_store* view = NULL;
  OK(huddle_store_host("tcp://127.0.0.1:0", &host));
  OK(huddle_store_open(huddle_store_url(host), kTimeoutMs, &guest));
  OK(huddle_store_with_prefix(guest, "inner", &view));
  huddle_store* const relay = relay_to(view);

  void* value = NULL;
  size_t size = 0;
  OK(huddle_store_set(relay, "key", "value", 5));
  OK(huddle_store_wait_get(host, "inner/key", kTimeoutMs, &value, &size));
  REQUIRE(size == 5 && memcmp(value, "value", 5) == 0);
  free(value);
  OK(huddle_store_remove(relay, "key"));
  REQUIRE(huddle_store_wait_get(relay, "key", 0, &value, &size) == HUDDLE_ERROR_TIMEOUT);
  REQUIRE(huddle_store_set(relay, "forbidden", "", 0) == HUDDLE_ERROR_STORE);
  REQUIRE(strstr(huddle_last_error(), "the relay refuses") != NULL);

  huddle_store_release(relay);
  REQUIRE(stores_destroyed == 1);
  huddle_store_release(view);
  huddle_store_release(guest);
  huddle_store_release(host);
}

/* Joins with the ranks reversed. No number in the options would be accepted in another's place. */
static void join_reversed(const char* name, const char* url, huddle_store* store) {
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  options.rank = kRanks - 1 - rank;
  options.size = kRanks;
  options.name = name;
  options.store_url = url;
  options.timeout_ms = kTimeoutMs;
  options.store = store;
  options.flags = HUDDLE_JOIN_EAGER_LINKS | HUDDLE_JOIN_WIDE_PARTIALS;
  options.weight = 1000;
  huddle_group* group = NULL;
  OK(huddle_join(fenced(&options, sizeof options), &group));
  REQUIRE(huddle_rank(group) == options.rank && huddle_size(group) == kRanks);

  /* These are 40000 and -40000 in float16, whose partial sums fit only if they are wide. */
  uint16_t half = rank < 2 ? 0x78e2 : 0xf8e2;
  OK(huddle_allreduce(group, &half, &half, 1, HUDDLE_FLOAT16, HUDDLE_SUM, NULL, NULL));
  REQUIRE(half == 0);

  huddle_call_options mistaken = HUDDLE_CALL_OPTIONS_INIT;
  if (options.rank == 1) mistaken.mistake = "a list of 3 tensors";
  REQUIRE(huddle_barrier(group, fenced(&mistaken, sizeof mistaken), NULL) == HUDDLE_ERROR_ARGUMENT);
  REQUIRE(huddle_last_culprit() == 1 && strstr(huddle_last_error(), "a list of 3 tensors") != NULL);
  REQUIRE(strstr(huddle_last_error(), name) != NULL);
  OK(huddle_barrier(group, NULL, NULL));
  OK(huddle_leave(group));
}

static void use_join_options(void) {
  const char* const url = getenv("HUDDLE_STORE");
  join_reversed("by_url", url, NULL);

  huddle_store* base = NULL;
  OK(huddle_store_open(url, kTimeoutMs, &base));
  huddle_store* const relay = relay_to(base);
  join_reversed("by_callbacks", NULL, relay);
  huddle_store_release(relay);
  huddle_store_release(base);
}

/* A group of all ranks, which a test may fail once every rank has it. */
static huddle_group* spare_group(void) {
  huddle_group* group = NULL;
  OK(huddle_split(world, 0, 0, NULL, &group));
  await_all();
  return group;
}

static void leave_together(huddle_group* group) {
  await_all();
  OK(huddle_leave(group));
}

static void use_groups_and_failures(void) {
  huddle_group* group = NULL;
  OK(huddle_split(world, rank == 0 ? -1 : 5, -rank, "most", &group));
  REQUIRE(huddle_rank(group) == (rank == 0 ? -1 : kRanks - 1 - rank));
  await_all();
  if (group != NULL) OK(huddle_leave(group));

  group = spare_group();
  int32_t data[2] = {0};
  REQUIRE(huddle_allreduce(group, data, data, rank == 2 ? 2 : 1, HUDDLE_INT32, HUDDLE_SUM, NULL,
                           NULL) == HUDDLE_ERROR_MISMATCH);
  REQUIRE(huddle_last_culprit() == 2);
  huddle_group* survivors = NULL;
  OK(huddle_shrink(group, &survivors));
  REQUIRE(huddle_rank(survivors) == rank && huddle_size(survivors) == kRanks);
  OK(huddle_barrier(survivors, NULL, NULL));
  leave_together(survivors);
  leave_together(group);

  group = spare_group();
  if (rank == 3) OK(huddle_abort(group));
  REQUIRE(huddle_barrier(group, NULL, NULL) == HUDDLE_ERROR_ABORTED);
  leave_together(group);

  group = spare_group();
  huddle_call_options hasty = HUDDLE_CALL_OPTIONS_INIT;
  hasty.timeout_ms = 20;
  if (rank == 0) {
    REQUIRE(huddle_barrier(group, fenced(&hasty, sizeof hasty), NULL) == HUDDLE_ERROR_TIMEOUT);
  }
  leave_together(group);
}

int main(void) {
  OK(huddle_join(NULL, &world));
  rank = huddle_rank(world);
  REQUIRE(huddle_size(world) == kRanks);

  use_statuses();
  use_dtypes();
  use_ops();
  use_even_collectives();
  use_uneven_collectives();
  use_coalesced_collectives();
  use_sparse_tensors();
  use_requests_and_memory();
  use_stores();
  use_join_options();
  use_groups_and_failures();

  OK(huddle_leave(world));
  printf("rank %d: all is well\n", rank);
  return EXIT_SUCCESS;
}
