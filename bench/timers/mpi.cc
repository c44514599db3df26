// Times an MPI. MPI's default error handler ends the job, so return values need no checking.
#include <mpi.h>

#include <array>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "bench/timers/library.h"

namespace huddle::bench {
namespace {

/// The blocks of a buffer, as MPI's uneven calls take them.
struct Layout {
  explicit Layout(std::span<const std::size_t> sizes)
      : counts(sizes.begin(), sizes.end()), starts(sizes.size()) {
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  }

  std::vector<int> counts;
  std::vector<int> starts;
};

class Mpi : public Library {
 public:
  explicit Mpi(const Assignment& assignment) : rank_(assignment.rank) {
    MPI_Init(nullptr, nullptr);
  }
  ~Mpi() override { MPI_Finalize(); }

  std::string version() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    const std::string whole = text.data();
    return whole.substr(0, std::min(whole.find_first_of(",\n"), whole.find(" for Linux")));
  }

  Memory allocate(std::size_t bytes) override {
    if (bytes > std::numeric_limits<int>::max()) throw std::length_error("MPI's counts are ints");
    return Library::allocate(bytes);
  }

  BoundCall bind(Kind kind, const Arguments& with) override {
    const float* in = with.in.data();
    float* out = with.out.data();
    const auto count = static_cast<int>(with.count);
    const Layout ins(with.in_counts);
    const Layout outs(with.out_counts);
    MPI_Comm world = MPI_COMM_WORLD;
    switch (kind) {
      case Kind::kAllreduce:
        return [=] { MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_FLOAT, MPI_SUM, world); };
      case Kind::kReduce:
        return [=] { MPI_Reduce(in, out, count, MPI_FLOAT, MPI_SUM, kRoot, world); };
      case Kind::kBroadcast:
        return [=] { MPI_Bcast(out, count, MPI_FLOAT, kRoot, world); };
      case Kind::kAllgather:
        return [=] { MPI_Allgather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, world); };
      case Kind::kGather:
        return [=] { MPI_Gather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, kRoot, world); };
      case Kind::kScatter:
        return [=] { MPI_Scatter(in, count, MPI_FLOAT, out, count, MPI_FLOAT, kRoot, world); };
      case Kind::kReduceScatter:
        return [=] { MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, world); };
      case Kind::kAlltoall:
        return [=] { MPI_Alltoall(in, count, MPI_FLOAT, out, count, MPI_FLOAT, world); };
      case Kind::kBarrier:
        return [=] { MPI_Barrier(world); };
      case Kind::kAllgatherv:
        return [=] {
          MPI_Allgatherv(in, ins.counts[0], MPI_FLOAT, out, outs.counts.data(), outs.starts.data(),
                         MPI_FLOAT, world);
        };
      case Kind::kGatherv:
        return [=] {
          MPI_Gatherv(in, ins.counts[0], MPI_FLOAT, out, outs.counts.data(), outs.starts.data(),
                      MPI_FLOAT, kRoot, world);
        };
      case Kind::kScatterv:
        return [=] {
          MPI_Scatterv(in, ins.counts.data(), ins.starts.data(), MPI_FLOAT, out, outs.counts[0],
                       MPI_FLOAT, kRoot, world);
        };
      case Kind::kReduceScatterv:
        return [=] { MPI_Reduce_scatter(in, out, ins.counts.data(), MPI_FLOAT, MPI_SUM, world); };
      case Kind::kAlltoallv:
        return [=] {
          MPI_Alltoallv(in, ins.counts.data(), ins.starts.data(), MPI_FLOAT, out,
                        outs.counts.data(), outs.starts.data(), MPI_FLOAT, world);
        };
      case Kind::kRoundTrip:
        return [=, this] { round_trip(in, out, count); };
      case Kind::kStream:
        return [this, &with] { stream(with); };
    }
    throw std::invalid_argument("an unknown call");
  }

  void barrier() override { MPI_Barrier(MPI_COMM_WORLD); }

 private:
  void send(const float* values, int count) const {
    MPI_Send(values, count, MPI_FLOAT, 1 - rank_, /*tag=*/0, MPI_COMM_WORLD);
  }

  void receive(float* values, int count) const {
    MPI_Recv(values, count, MPI_FLOAT, 1 - rank_, /*tag=*/0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }

  void round_trip(const float* in, float* out, int count) const {
    if (rank_ == kRoot) send(in, count);
    receive(out, count);
    if (rank_ != kRoot) send(in, count);
  }

  void stream(const Arguments& with) {
    const auto count = static_cast<int>(with.count);
    requests_.resize(with.in_counts.size());
    for (std::size_t at = 0; MPI_Request & request : requests_) {
      if (rank_ == kRoot) {
        MPI_Isend(&with.in[at], count, MPI_FLOAT, 1 - rank_, /*tag=*/0, MPI_COMM_WORLD, &request);
      } else {
        MPI_Irecv(&with.out[at], count, MPI_FLOAT, 1 - rank_, /*tag=*/0, MPI_COMM_WORLD, &request);
      }
      at += with.count;
    }
    MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    float answer = 0;
    if (rank_ == kRoot) {
      receive(&answer, 1);
    } else {
      send(&answer, 1);
    }
  }

  const int rank_;
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& assignment) {
  return std::make_unique<Mpi>(assignment);
}

}  // namespace huddle::bench
