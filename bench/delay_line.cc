// A long link between two network namespaces, for kernels without netem. It gives each a tun device
// called eth0, and passes their packets on late. It prints a line once the devices exist.
//
//   delay_line NAMESPACE NAMESPACE ONE_WAY_MICROSECONDS [BITS_PER_SECOND_FOR_EACH_FLOW]
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <array>
#include <cstdio>
#include <map>
#include <string>

#include "base/clock.h"
#include "base/descriptor.h"

namespace huddle::bench {
namespace {

using Seconds = std::chrono::duration<double>;

/// A flow that is further than this ahead of its rate loses packets.
constexpr std::chrono::milliseconds kLongestQueue{20};

Descriptor open_device(const std::string& space) {
  const Descriptor target(::open(("/run/netns/" + space).c_str(), O_RDONLY),
                          "cannot open " + space);
  if (setns(target.get(), CLONE_NEWNET) != 0) throw system_error("cannot enter " + space);
  Descriptor device(::open("/dev/net/tun", O_RDWR | O_NONBLOCK), "cannot open /dev/net/tun");
  ifreq request{};
  std::string_view("eth0").copy(request.ifr_name, IFNAMSIZ);
  request.ifr_flags = IFF_TUN | IFF_NO_PI;
  if (ioctl(device.get(), TUNSETIFF, &request) != 0) throw system_error("cannot make a device");
  return device;
}

class DelayLine {
 public:
  DelayLine(const std::string& one, const std::string& other, Duration delay, double flow_rate)
      : devices_{open_device(one), open_device(other)}, delay_(delay), flow_rate_(flow_rate) {}

  [[noreturn]] void run() {
    for (;;) {
      std::array<pollfd, 2> ready{{{devices_[0].get(), POLLIN}, {devices_[1].get(), POLLIN}}};
      const Duration wait = packets_.empty() ? std::chrono::seconds(1)
                                             : std::max(packets_.begin()->first - Clock::now(), {});
      const timespec limit{wait.count() / 1'000'000'000, wait.count() % 1'000'000'000};
      ppoll(ready.data(), ready.size(), &limit, nullptr);
      for (std::size_t side = 0; side < 2; ++side) {
        for (int i = 0; i < 16 && ready[side].revents != 0 && take_packet(side);) ++i;
      }
      while (!packets_.empty() && packets_.begin()->first <= Clock::now()) {
        const auto [side, bytes] = std::move(packets_.extract(packets_.begin()).mapped());
        std::ignore = ::write(devices_[side].get(), bytes.data(), bytes.size());
      }
    }
  }

 private:
  bool take_packet(std::size_t side) {
    const ssize_t size = ::read(devices_[side].get(), buffer_.data(), buffer_.size());
    if (size <= 0) return false;
    Time departure = Clock::now();
    if (flow_rate_ != 0) {
      // These bytes of an IPv4 packet are its addresses and ports.
      Time& free = flows_[std::string(&buffer_[12], 12)];
      if (free > departure + kLongestQueue) return true;
      departure = std::max(departure, free);
      free = departure +
             std::chrono::ceil<Duration>(Seconds(8.0 * static_cast<double>(size) / flow_rate_));
    }
    packets_.emplace(
        departure + delay_,
        std::pair(1 - side, std::string(buffer_.data(), static_cast<std::size_t>(size))));
    return true;
  }

  const std::array<Descriptor, 2> devices_;
  const Duration delay_;
  const double flow_rate_;
  std::array<char, 1 << 16> buffer_{};
  /// When each flow may next send.
  std::map<std::string, Time> flows_;
  /// By when they are due, each with the side that it goes to.
  std::multimap<Time, std::pair<std::size_t, std::string>> packets_;
};

}  // namespace
}  // namespace huddle::bench

int main(int argc, char** argv) {
  try {
    if (argc != 4 && argc != 5) {
      throw std::invalid_argument("usage: delay_line NAMESPACE NAMESPACE MICROSECONDS [FLOW_RATE]");
    }
    huddle::bench::DelayLine line(argv[1], argv[2], std::chrono::microseconds(std::stoll(argv[3])),
                                  argc == 5 ? std::stod(argv[4]) : 0);
    std::puts("ready");
    std::fflush(stdout);
    line.run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "delay_line: %s\n", error.what());
  }
  return 1;
}
