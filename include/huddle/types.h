/* The constants of Huddle's C API. Their numeric values never change between releases. */
#ifndef HUDDLE_TYPES_H_
#define HUDDLE_TYPES_H_

#define HUDDLE_API __attribute__((visibility("default")))

/* In C++, an enum needs a fixed underlying type to hold a value that is not one of its names. */
#ifdef __cplusplus
#define HUDDLE_INT_ENUM : int
#else
#define HUDDLE_INT_ENUM
#endif

typedef enum huddle_status HUDDLE_INT_ENUM {
  HUDDLE_OK = 0,
  /* Some rank passed a bad argument. The group stays usable. */
  HUDDLE_ERROR_ARGUMENT = 1,
  /* Ranks made calls that do not match. */
  HUDDLE_ERROR_MISMATCH = 2,
  /* A call or a join did not finish within its timeout. */
  HUDDLE_ERROR_TIMEOUT = 3,
  /* A rank died, or left the group before making the call. */
  HUDDLE_ERROR_RANK_LOST = 4,
  /* A daemon, on this node or another, stopped or cannot be reached. */
  HUDDLE_ERROR_DAEMON_LOST = 5,
  /* A rank called huddle_abort. */
  HUDDLE_ERROR_ABORTED = 6,
  /* Memory, descriptors or another limited resource ran out. */
  HUDDLE_ERROR_QUOTA = 7,
  /* The library and a daemon, or two daemons, are of incompatible versions. */
  HUDDLE_ERROR_VERSION = 8,
  /* The call failed, and the daemon did not confirm that it has stopped using the call's buffers in
   * huddle_alloc or GPU memory. It may still read or write them. */
  HUDDLE_ERROR_UNCONFIRMED = 9,
  /* The store through which ranks find each other cannot be used. */
  HUDDLE_ERROR_STORE = 10,
  /* A system call failed, or Huddle found an internal error. */
  HUDDLE_ERROR_SYSTEM = 11,
  /* This is not a failure: huddle_wait ran out of time, and the call is still pending. */
  HUDDLE_PENDING = 12,
  /* A GPU or its driver failed. */
  HUDDLE_ERROR_DEVICE = 13,
} huddle_status;

typedef enum huddle_dtype HUDDLE_INT_ENUM {
  HUDDLE_FLOAT16 = 1,
  HUDDLE_BFLOAT16 = 2,
  HUDDLE_FLOAT32 = 3,
  HUDDLE_FLOAT64 = 4,
  HUDDLE_INT8 = 5,
  HUDDLE_INT16 = 6,
  HUDDLE_INT32 = 7,
  HUDDLE_INT64 = 8,
  HUDDLE_UINT8 = 9,
  HUDDLE_UINT16 = 10,
  HUDDLE_UINT32 = 11,
  HUDDLE_UINT64 = 12,
  HUDDLE_BOOL = 13, /* One byte. Any value but 0 is true, and results are 0 or 1. */
  /* The float8 dtypes can be used in calls that only move data, but cannot be reduced. */
  HUDDLE_FLOAT8_E4M3FN = 64,
  HUDDLE_FLOAT8_E4M3FNUZ = 65,
  HUDDLE_FLOAT8_E5M2 = 66,
  HUDDLE_FLOAT8_E5M2FNUZ = 67,
  HUDDLE_FLOAT8_E8M0FNU = 68,
} huddle_dtype;

typedef enum huddle_op HUDDLE_INT_ENUM {
  HUDDLE_SUM = 1,     /* Integers wrap. On bool it is OR. */
  HUDDLE_PRODUCT = 2, /* Integers wrap. On bool it is AND. */
  HUDDLE_MIN = 3,     /* NaN if any rank has NaN. */
  HUDDLE_MAX = 4,     /* NaN if any rank has NaN. */
  /* The sum, divided once by the number of ranks. For integers, the sum does not overflow, and the
   * quotient is truncated toward zero. It is not defined for bool. */
  HUDDLE_AVG = 5,
  /* The sum of each rank's input times that rank's huddle_call_options.scale. For integers, the
   * scale must be a whole number. It is not defined for bool. */
  HUDDLE_PREMUL_SUM = 6,
  /* Bitwise, for integers and bool. */
  HUDDLE_BAND = 7,
  HUDDLE_BOR = 8,
  HUDDLE_BXOR = 9,
} huddle_op;

/* How a collective moves data between nodes. The comments list the collectives that accept each
 * algorithm, and all accept HUDDLE_ALGORITHM_AUTO. */
typedef enum huddle_algorithm HUDDLE_INT_ENUM {
  HUDDLE_ALGORITHM_AUTO = 0,
  HUDDLE_ALGORITHM_RING_CHUNKED = 1,       /* allreduce */
  HUDDLE_ALGORITHM_RECURSIVE_DOUBLING = 2, /* allreduce */
  HUDDLE_ALGORITHM_RING = 3,               /* allreduce, allgather, reduce_scatter */
  HUDDLE_ALGORITHM_HALVING_DOUBLING = 4,   /* allreduce */
  HUDDLE_ALGORITHM_BCUBE = 5,              /* allreduce */
  HUDDLE_ALGORITHM_TREE = 6,               /* broadcast, reduce */
  HUDDLE_ALGORITHM_CHAIN = 7,              /* broadcast, reduce */
  HUDDLE_ALGORITHM_BRUCK = 8,              /* allgather */
  HUDDLE_ALGORITHM_DIRECT = 9,             /* gather, scatter, reduce_scatter, alltoall */
  HUDDLE_ALGORITHM_DISSEMINATION = 10,     /* barrier */
} huddle_algorithm;

#undef HUDDLE_INT_ENUM

#endif /* HUDDLE_TYPES_H_ */
