// Times an MPI. MPI's default error handler ends the job, so return values need no checking.
#include <mpi.h>

#include <array>
#include <limits>
#include <stdexcept>

#include "bench/timers/library.h"

namespace huddle::bench {
namespace {

class Mpi : public Library {
 public:
  Mpi() { MPI_Init(nullptr, nullptr); }
  ~Mpi() override { MPI_Finalize(); }

  std::string version() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string whole = text.data();
    return whole.substr(0, whole.find_first_of(",\n"));
  }
  std::span<float> allocate(std::size_t count) override {
    if (count > std::numeric_limits<int>::max()) throw std::length_error("MPI's counts are ints");
    return Library::allocate(count);
  }
  void allreduce(std::span<float> values) override {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
  }
  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& /*assignment*/) { return std::make_unique<Mpi>(); }

}  // namespace huddle::bench
