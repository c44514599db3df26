// Concepts for the ranges that a call accepts, and the dtype in which their elements are sent.
#pragma once

#include <concepts>
#include <cstddef>
#include <ranges>
#include <type_traits>

#include <huddle/dtype.hpp>
#include <huddle/request.hpp>

namespace huddle::detail {

template <class Range>
using Element = std::ranges::range_value_t<Range>;

template <class T>
concept Number = dtype_of<T>
!= huddle_dtype();

/// An element of type T is sent as kUnits<T> values of the dtype kUnit<T>. A type that has no dtype
/// is sent as bytes.
template <class T>
inline constexpr huddle_dtype kUnit = Number<T> ? dtype_of<T> : HUDDLE_UINT8;
template <class T>
inline constexpr std::size_t kUnits = Number<T> ? 1 : sizeof(T);

template <class T, class U>
concept Alike = std::same_as<T, U> ||(Number<T>&& dtype_of<T> == dtype_of<U>);

template <class Range>
concept Writable = !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;

/// Rejects a temporary container in an asynchronous call, because it would be destroyed before the
/// call ends.
template <class Range, Mode kMode>
concept Lasting = kMode == Mode::kBlocking || std::ranges::borrowed_range<Range>;

template <class Range, Mode kMode>
concept Input = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range> &&
    std::is_trivially_copyable_v<Element<Range>> && Lasting<Range, kMode>;

template <class Range, Mode kMode, class Source = Range>
concept Output = Input<Range, kMode> && Writable<Range> && Alike<Element<Range>, Element<Source>>;

template <class Range, Mode kMode>
concept Numbers = Input<Range, kMode> && Number<Element<Range>>;

// The same concepts for lists of tensors, which are ranges of ranges.

template <class List>
using Tensor = std::ranges::range_reference_t<List>;

/// A list may be a temporary if its tensors are only views. It must not be a range that creates
/// containers on demand, because those would be destroyed before the call uses them.
template <class List, Mode kMode>
concept Inputs = std::ranges::forward_range<List> && Input<Tensor<List>, Mode::kAsync> &&
    (Lasting<List, kMode> || std::ranges::borrowed_range<Element<List>>);

template <class List, Mode kMode, class Sources = List>
concept Outputs = Inputs<List, kMode> && Output<Tensor<List>, kMode, Tensor<Sources>>;

template <class List, Mode kMode>
concept NumberLists = Inputs<List, kMode> && Numbers<Tensor<List>, kMode>;

}  // namespace huddle::detail
