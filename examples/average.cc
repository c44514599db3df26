// Averages gradients over all ranks, with an asynchronous call on a buffer that needs no copy.
//
//   c++ -std=c++20 average.cc -o average $(pkg-config --cflags --libs huddle)
//   huddle run -n 4 --nodes 2 -- ./average
#include <algorithm>
#include <cstdio>

#include <huddle/huddle.hpp>

int main() {
  try {
    huddle::Group group = huddle::Group::join();

    huddle::Buffer<float> gradients(1'000'000);
    std::ranges::fill(gradients, static_cast<float>(group.rank()));

    const huddle::Request request = group.async().allreduce(gradients, HUDDLE_AVG);
    // Other work can go here, as long as it leaves the gradients alone.
    request.wait();

    std::printf("rank %d: the average is %g\n", group.rank(), gradients[0]);
  } catch (const huddle::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
