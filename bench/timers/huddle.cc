// Times Huddle's C API. The setting is the kind of memory: "shared" (from huddle_alloc) or
// "private".
#include <huddle/huddle.hpp>

#include "bench/timers/library.h"

namespace huddle::bench {
namespace {

constexpr huddle_dtype kFloat = HUDDLE_FLOAT32;

void check(huddle_status status) {
  if (status != HUDDLE_OK) throw std::runtime_error(huddle_last_error());
}

class Huddle : public Library {
 public:
  explicit Huddle(bool is_shared) : is_shared_(is_shared) {}

  std::string version() const override { return std::string("Huddle ") + huddle_version(); }

  Memory allocate(std::size_t bytes) override {
    if (!is_shared_) return Library::allocate(bytes);
    void* memory = nullptr;
    check(huddle_alloc(bytes, &memory));
    return {memory, [](void* allocated) { huddle_free(allocated); }};
  }

  BoundCall bind(Kind kind, const Arguments& with) override {
    const std::size_t* in_counts = with.in_counts.data();
    const std::size_t* out_counts = with.out_counts.data();
    switch (kind) {
      case Kind::kAllreduce:
        return collective<huddle_allreduce>(with, with.count, kFloat, HUDDLE_SUM);
      case Kind::kReduce:
        return collective<huddle_reduce>(with, with.count, kFloat, HUDDLE_SUM, kRoot);
      case Kind::kBroadcast:
        return collective<huddle_broadcast>(with, with.count, kFloat, kRoot);
      case Kind::kAllgather:
        return collective<huddle_allgather>(with, with.count, kFloat);
      case Kind::kGather:
        return collective<huddle_gather>(with, with.count, kFloat, kRoot);
      case Kind::kScatter:
        return collective<huddle_scatter>(with, with.count, kFloat, kRoot);
      case Kind::kReduceScatter:
        return collective<huddle_reduce_scatter>(with, with.count, kFloat, HUDDLE_SUM);
      case Kind::kAlltoall:
        return collective<huddle_alltoall>(with, with.count, kFloat);
      case Kind::kBarrier:
        return [this] { barrier(); };
      case Kind::kAllgatherv:
        return collective<huddle_allgatherv>(with, out_counts, kFloat);
      case Kind::kGatherv:
        return collective<huddle_gatherv>(with, out_counts, kFloat, kRoot);
      case Kind::kScatterv:
        return collective<huddle_scatterv>(with, in_counts, kFloat, kRoot);
      case Kind::kReduceScatterv:
        return collective<huddle_reduce_scatterv>(with, in_counts, kFloat, HUDDLE_SUM);
      case Kind::kAlltoallv:
        return collective<huddle_alltoallv>(with, in_counts, out_counts, kFloat);
      case Kind::kRoundTrip:
        return [this, &with] { round_trip(with); };
      case Kind::kStream:
        return [this, &with] { stream(with); };
    }
    throw std::invalid_argument("an unknown call");
  }

  void barrier() override { check(huddle_barrier(handle_, nullptr, nullptr)); }

 private:
  /// `rest` is what `kFunction` takes between the buffers and the options.
  template <auto kFunction>
  BoundCall collective(const Arguments& with, auto... rest) const {
    return [group = handle_, in = with.in.data(), out = with.out.data(), rest...] {
      check(kFunction(group, in, out, rest..., nullptr, nullptr));
    };
  }

  void send(std::span<const float> values, huddle_request** request = nullptr) const {
    check(huddle_send(handle_, values.data(), values.size(), kFloat, 1 - rank_, /*tag=*/0, nullptr,
                      request));
  }

  void receive(std::span<float> values, huddle_request** request = nullptr) const {
    check(huddle_recv(handle_, values.data(), values.size(), kFloat, 1 - rank_, /*tag=*/0, nullptr,
                      nullptr, request));
  }

  void round_trip(const Arguments& with) const {
    if (rank_ == kRoot) send(with.in);
    receive(with.out);
    if (rank_ != kRoot) send(with.in);
  }

  void stream(const Arguments& with) {
    requests_.resize(with.in_counts.size());
    for (std::size_t at = 0; huddle_request * &request : requests_) {
      if (rank_ == kRoot) {
        send(with.in.subspan(at, with.count), &request);
      } else {
        receive(with.out.subspan(at, with.count), &request);
      }
      at += with.count;
    }
    for (huddle_request* request : requests_) {
      check(huddle_wait(request, -1));
      huddle_request_free(request);
    }
    float answer = 0;
    if (rank_ == kRoot) {
      receive({&answer, 1});
    } else {
      send({&answer, 1});
    }
  }

  const bool is_shared_;
  Group group_ = Group::join();
  huddle_group* const handle_ = group_.handle();
  const int rank_ = group_.rank();
  std::vector<huddle_request*> requests_;
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& assignment) {
  return std::make_unique<Huddle>(assignment.setting == "shared");
}

}  // namespace huddle::bench
