#include "cli/bench/collectives.h"

#include <array>
#include <vector>

#include <huddle/huddle.hpp>

#include "cli/bench/reduction.h"
#include "cli/bench/settings.h"
#include "kernels/types.h"

namespace huddle::cli {
namespace {

/// A buffer in the kind of memory that --memory asks for.
class Tensor {
 public:
  Tensor(const BenchSettings& settings, std::size_t count) {
    const std::size_t bytes = count * kernels::element_bytes(settings.dtype);
    if (settings.memory == Memory::kShared) {
      shared_ = Buffer<std::byte>(bytes);
    } else {
      private_.resize(bytes);
    }
  }

  std::span<std::byte> bytes() {
    if (shared_.empty()) return private_;
    return shared_;
  }

 private:
  Buffer<std::byte> shared_;
  std::vector<std::byte> private_;
};

/// In place, as training frameworks call it.
class Allreduce : public Trial {
 public:
  Allreduce(Group& group, const BenchSettings& settings, std::size_t count)
      : group_(group),
        count_(count),
        reduction_{settings.dtype, settings.op, group.size()},
        options_{.scale = static_cast<double>(Reduction::scale(group.rank())),
                 .algorithm = settings.algorithm},
        input_(reduction_.input(group.rank())),
        result_(reduction_.result()),
        tensor_(settings, count) {}

  void prepare(std::uint64_t iteration) override { input_.write(tensor_.bytes(), iteration); }
  void call() override {
    std::byte* data = tensor_.bytes().data();
    group_.allreduce(data, data, count_, reduction_.dtype, reduction_.op, options_);
  }
  std::uint64_t check(std::uint64_t iteration) override {
    return result_.count_wrong(tensor_.bytes(), iteration);
  }

 private:
  Group& group_;
  std::size_t count_;
  Reduction reduction_;
  CallOptions options_;
  Pattern input_;
  Pattern result_;
  Tensor tensor_;
};

class Barrier : public Trial {
 public:
  Barrier(Group& group, const BenchSettings& /*settings*/, std::size_t /*count*/) : group_(group) {}

  void prepare(std::uint64_t /*iteration*/) override {}
  void call() override { group_.barrier(); }
  std::uint64_t check(std::uint64_t /*iteration*/) override { return 0; }

 private:
  Group& group_;
};

template <class Kind>
std::unique_ptr<Trial> make(Group& group, const BenchSettings& settings, std::size_t count) {
  return std::make_unique<Kind>(group, settings, count);
}

constexpr std::array kCollectives{
    Collective{.name = "allreduce",
               .moves_data = true,
               .reduces = true,
               .bus_factor = [](int ranks) { return 2.0 * (ranks - 1) / ranks; },
               .make_trial = make<Allreduce>},
    Collective{.name = "barrier",
               .moves_data = false,
               .reduces = false,
               .bus_factor = [](int /*ranks*/) { return 0.0; },
               .make_trial = make<Barrier>},
};

}  // namespace

std::span<const Collective> collectives() { return kCollectives; }

}  // namespace huddle::cli
