#include <huddle/huddle.hpp>

#include "bench/library.h"

namespace huddle::bench {
namespace {

class Huddle : public Library {
 public:
  std::string version() const override { return std::string("Huddle ") + huddle_version(); }
  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }

  std::span<float> allocate(std::size_t count) override {
    buffer_ = Buffer<float>(count);
    return buffer_;
  }
  void allreduce(std::span<float> values) override { group_.allreduce(values); }

  void barrier() override { group_.barrier(); }
  void max(std::vector<double>& values) override { group_.allreduce(values, HUDDLE_MAX); }
  void sum(std::vector<double>& values) override { group_.allreduce(values, HUDDLE_SUM); }

 private:
  Group group_ = Group::join();
  Buffer<float> buffer_;
};

}  // namespace

std::unique_ptr<Library> join() { return std::make_unique<Huddle>(); }

}  // namespace huddle::bench
