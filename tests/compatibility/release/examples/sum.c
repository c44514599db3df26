/* Sums an array over all ranks.
 *
 *   cc sum.c -o sum $(pkg-config --cflags --libs huddle)
 *   huddle run -n 4 -- ./sum
 */
#include <stdio.h>
#include <stdlib.h>

#include <huddle/huddle.h>

static void check(huddle_status status) {
  if (status == HUDDLE_OK) return;
  fprintf(stderr, "%s\n", huddle_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  huddle_group* group = NULL;
  check(huddle_join(NULL, &group));
  const int rank = huddle_rank(group);

  float values[2] = {1, (float)rank};
  check(huddle_allreduce(group, values, values, 2, HUDDLE_FLOAT32, HUDDLE_SUM, NULL, NULL));
  printf("rank %d: %g ranks, whose numbers add up to %g\n", rank, values[0], values[1]);

  check(huddle_leave(group));
  return EXIT_SUCCESS;
}
