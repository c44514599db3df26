// Huddle for C++20: the C API of <huddle/huddle.h> with RAII, ranges and exceptions.
//
//   huddle::Group group = huddle::Group::join();
//   std::vector<float> gradients = ...;
//   group.allreduce(gradients, HUDDLE_AVG);
//   huddle::Request request = group.async().broadcast(gradients, /*root=*/0);
//
// The C API's rules on threads and on the order of calls hold here too. Nothing in huddle::detail
// is part of the interface.
#pragma once

#include <huddle/huddle.h>
#include <huddle/buffer.hpp>
#include <huddle/calls.hpp>
#include <huddle/dtype.hpp>
#include <huddle/error.hpp>
#include <huddle/group.hpp>
#include <huddle/options.hpp>
#include <huddle/request.hpp>
#include <huddle/sparse.hpp>
#include <huddle/store.hpp>
