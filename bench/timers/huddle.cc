// Times Huddle. The setting is the kind of memory: "shared" (from huddle_alloc) or "private".
#include <huddle/huddle.hpp>

#include "bench/timers/library.h"

namespace huddle::bench {
namespace {

class Huddle : public Library {
 public:
  explicit Huddle(bool is_shared) : is_shared_(is_shared) {}

  std::string version() const override { return std::string("Huddle ") + huddle_version(); }
  std::span<float> allocate(std::size_t count) override {
    if (!is_shared_) return Library::allocate(count);
    buffer_ = Buffer<float>(count);
    return buffer_;
  }
  void allreduce(std::span<float> values) override { group_.allreduce(values); }
  void barrier() override { group_.barrier(); }

 private:
  const bool is_shared_;
  Group group_ = Group::join();
  Buffer<float> buffer_;
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& assignment) {
  return std::make_unique<Huddle>(assignment.setting == "shared");
}

}  // namespace huddle::bench
