#pragma once

#include <sys/epoll.h>

#include <functional>
#include <zmq.hpp>

#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// Hands the frames of a ZeroMQ socket to a handler, from the event loop.
class ZmqReader {
 public:
  ZmqReader(EventLoop& loop, zmq::socket_t& socket, std::function<void(zmq::message_t&)> handler)
      : socket_(socket),
        handler_(std::move(handler)),
        watch_(loop, socket.get(zmq::sockopt::fd), EPOLLIN, [this](std::uint32_t) { drain(); }),
        resume_(loop, [this] { drain(); }) {
    drain_soon();
  }

  void drain_soon() { resume_.set_after({}); }

  /// Reads a limited number of frames now, and the rest later. Returns whether it has read them
  /// all.
  bool drain() {
    zmq::message_t frame;
    try {
      for (int i = 0; i < 256; ++i) {
        if (!socket_.recv(frame, zmq::recv_flags::dontwait)) return true;
        handler_(frame);
      }
    } catch (const zmq::error_t& error) {
      if (error.num() != EINTR) throw;
    }
    // The descriptor signals only when the queue stops being empty, so it will not do so for these.
    drain_soon();
    return false;
  }

 private:
  zmq::socket_t& socket_;
  std::function<void(zmq::message_t&)> handler_;
  Watch watch_;
  Timer resume_;
};

}  // namespace huddle::daemon
