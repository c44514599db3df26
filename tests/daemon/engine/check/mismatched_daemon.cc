// Linked into huddled, this makes a daemon that plans differently, as another build might. The
// environment variable DIFFERENCE says what differs: "algorithm", "slices" or "partials". The
// linker redirects the daemon's calls of three functions to this file, by the mangled names that
// tests/CMakeLists.txt gives.
#include <cstdlib>
#include <string_view>

#include "daemon/algorithms/plan_params.h"
#include "kernels/fold.h"
#include "shm/collective/shape.h"

namespace huddle::mismatched {

using shm::Collective;
using Rules = std::span<const shm::Rule>;
using List = std::span<const std::uint64_t>;

shm::AlgorithmChoice real_choose_algorithm(Rules, Collective, std::uint64_t,
                                           int) asm("__real_" CHOOSE_ALGORITHM);
shm::AlgorithmChoice choice(Rules, Collective, std::uint64_t, int) asm("__wrap_" CHOOSE_ALGORITHM);

void real_shape(shm::Shape*, const shm::Signature&, List, shm::Rank, int,
                std::size_t) asm("__real_" CONSTRUCT_SHAPE);
void shape(shm::Shape*, const shm::Signature&, List, shm::Rank, int,
           std::size_t) asm("__wrap_" CONSTRUCT_SHAPE);

std::size_t real_partial_bytes(const kernels::Reduction&) asm("__real_" PARTIAL_BYTES);
std::size_t partial_bytes(const kernels::Reduction&) asm("__wrap_" PARTIAL_BYTES);

static bool differs_in(std::string_view what) {
  const char* difference = std::getenv("DIFFERENCE");
  return difference != nullptr && difference == what;
}

shm::AlgorithmChoice choice(Rules rules, Collective collective, std::uint64_t bytes, int nodes) {
  if (differs_in("algorithm") && collective == Collective::kAllreduce) {
    return {HUDDLE_ALGORITHM_BCUBE, 3};
  }
  return real_choose_algorithm(rules, collective, bytes, nodes);
}

// With twice as many subslots in a slot, a slice holds half as many elements.
void shape(shm::Shape* self, const shm::Signature& signature, List list, shm::Rank rank, int ranks,
           std::size_t width) {
  real_shape(self, signature, list, rank, ranks, width);
  if (differs_in("slices")) self->subslots *= 2;
}

std::size_t partial_bytes(const kernels::Reduction& reduction) {
  return real_partial_bytes(reduction) * (differs_in("partials") ? 2 : 1);
}

}  // namespace huddle::mismatched
