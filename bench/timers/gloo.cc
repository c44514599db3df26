// Times Gloo. The setting "default" uses gloo::allreduce, which is what PyTorch calls. The other
// settings name one of Gloo's algorithm classes, which is set up once for each buffer. With the
// prefix "polling ", the calling thread polls the sockets itself, with no I/O thread in between.
// PyTorch cannot use that mode.
#include <gloo/allreduce.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/barrier.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/config.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include "bench/timers/library.h"

namespace huddle::bench {
namespace {

class Gloo : public AllreduceLibrary {
 public:
  explicit Gloo(const Assignment& assignment)
      : setting_(assignment.setting),
        context_(std::make_shared<gloo::rendezvous::Context>(assignment.rank, assignment.size)) {
    auto device = gloo::transport::tcp::CreateDevice(assignment.address.c_str());
    gloo::rendezvous::FileStore store(assignment.directory);
    context_->connectFullMesh(store, device);
    if (!setting_.starts_with("polling ")) return;
    widen_sockets();
    for (int rank = 0; rank < assignment.size; ++rank) {
      if (rank != assignment.rank) context_->getPair(rank)->setSync(true, /*busyPoll=*/true);
    }
    barrier_ = std::make_unique<gloo::BarrierAllToAll>(context_);
  }

  std::string version() const override {
    return "Gloo " + std::to_string(GLOO_VERSION_MAJOR) + "." + std::to_string(GLOO_VERSION_MINOR) +
           "." + std::to_string(GLOO_VERSION_PATCH);
  }

  BoundCall bind(Kind kind, const Arguments& with) override {
    const std::span<float> values = with.out;
    if (setting_.ends_with("ring")) set_up<gloo::AllreduceRing<float>>(values);
    if (setting_.ends_with("ring_chunked")) set_up<gloo::AllreduceRingChunked<float>>(values);
    if (setting_.ends_with("halving_doubling"))
      set_up<gloo::AllreduceHalvingDoubling<float>>(values);
    return AllreduceLibrary::bind(kind, with);
  }

  void allreduce(std::span<float> values) override {
    if (algorithm_) return algorithm_->run();
    gloo::AllreduceOptions options(context_);
    options.setOutput(values.data(), values.size());
    options.setReduceFunction([](void* out, const void* a, const void* b, std::size_t count) {
      gloo::sum<float>(out, a, b, count);
    });
    gloo::allreduce(options);
  }

  void barrier() override {
    if (barrier_) return barrier_->run();
    gloo::BarrierOptions options(context_);
    gloo::barrier(options);
  }

 private:
  /// Gloo's algorithm classes size a socket's buffer for the largest message so far. A buffer sized
  /// for 4 KiB stalls each polled call for 40 ms. A real job would not see that once it had sent
  /// any larger tensor, so send one first.
  void widen_sockets() {
    std::vector<float> values(256 << 10);
    gloo::AllreduceRing<float>(context_, {values.data()}, static_cast<int>(values.size())).run();
  }

  template <class Algorithm>
  void set_up(std::span<float> values) {
    algorithm_ = std::make_unique<Algorithm>(context_, std::vector{values.data()},
                                             static_cast<int>(values.size()));
  }

  const std::string setting_;
  const std::shared_ptr<gloo::rendezvous::Context> context_;
  std::unique_ptr<gloo::Algorithm> barrier_;
  std::unique_ptr<gloo::Algorithm> algorithm_;
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& assignment) {
  return std::make_unique<Gloo>(assignment);
}

}  // namespace huddle::bench
