// MPI's default error handler ends the job, so no return value needs a look.
#include <mpi.h>

#include <array>
#include <limits>
#include <stdexcept>

#include "bench/library.h"

namespace huddle::bench {
namespace {

class Mpi : public Library {
 public:
  Mpi() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }
  ~Mpi() override {
    release();
    MPI_Finalize();
  }

  std::string version() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string whole = text.data();
    return whole.substr(0, whole.find_first_of(",\n"));
  }
  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::span<float> allocate(std::size_t count) override {
    if (count > std::numeric_limits<int>::max()) throw std::length_error("MPI's counts are ints");
    release();
    // Aligned as Huddle's buffers are.
    constexpr std::size_t kAlignment = 64;
    std::size_t room = count * sizeof(float) + kAlignment;
    MPI_Alloc_mem(static_cast<MPI_Aint>(room), MPI_INFO_NULL, &memory_);
    void* start = memory_;
    return {static_cast<float*>(std::align(kAlignment, count * sizeof(float), start, room)), count};
  }
  void allreduce(std::span<float> values) override { reduce(values, MPI_FLOAT, MPI_SUM); }

  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }
  void max(std::vector<double>& values) override { reduce(values, MPI_DOUBLE, MPI_MAX); }
  void sum(std::vector<double>& values) override { reduce(values, MPI_DOUBLE, MPI_SUM); }

 private:
  template <class Values>
  static void reduce(Values& values, MPI_Datatype type, MPI_Op op) {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), type, op,
                  MPI_COMM_WORLD);
  }

  void release() {
    if (memory_ != nullptr) MPI_Free_mem(memory_);
  }

  int rank_ = 0;
  int size_ = 0;
  void* memory_ = nullptr;
};

}  // namespace

std::unique_ptr<Library> join() { return std::make_unique<Mpi>(); }

}  // namespace huddle::bench
