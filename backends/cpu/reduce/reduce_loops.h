#pragma once

// The inner loops of reductions. Each folds a block of elements into a running state per output.
// The states are double or int64; within a block, halves and bytes are added in 32 bits.

#include <spool/backends/kernels/reduce.h>
#include <spool/backends/math/scalar_math.h>

#include <algorithm>
#include <cstdint>
#include <limits>

namespace spool::detail::cpu {

/// The states of this many outputs stay in the first-level cache.
inline constexpr int64_t max_block_outputs = 1024;
inline constexpr int64_t max_block_terms = 16384;

/// Term t of output o is `data[o * output_stride + t * term_stride]`.
struct TermBlock {
  const void* data;
  int64_t outputs;
  int64_t output_stride;
  int64_t terms;
  int64_t term_stride;
  /// The position of term 0 among all of its output's terms.
  int64_t first_position;
  DType dtype;
  /// A minimum is found as the maximum of the terms' `reverse_order`, which the states then hold.
  bool reverses_order;

  /// How many elements lie from the first term of the first output to that of the last.
  int64_t span() const { return (outputs - 1) * output_stride + 1; }
};

/// Its own inverse, and exact for every value.
template <class T>
T reverse_order(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(~x);
  } else {
    return -x;
  }
}

/// What is known of one output so far, in double or int64. Each fold says what `extra` is.
template <class A>
struct State {
  A value;
  A extra;
};

/// The states of several outputs, laid out for SIMD.
template <class A>
struct States {
  A* values;
  A* extras;
  /// Only for `Moments`.
  const A* centers;
};

template <class A>
using Loop = void (*)(const TermBlock& block, const States<A>& states);

// A fold has a state to start from, and a way to merge an earlier state with a later one.
namespace fold {

template <class A>
struct Sum {
  using Accumulator = A;
  static constexpr bool has_extra = false;
  static constexpr State<A> start = {0, 0};
  static State<A> merge(State<A> a, State<A> b) {
    return {static_cast<A>(math::wrapping(a.value) + math::wrapping(b.value)), 0};
  }
};

template <class A>
struct Product {
  using Accumulator = A;
  static constexpr bool has_extra = false;
  static constexpr State<A> start = {1, 0};
  static State<A> merge(State<A> a, State<A> b) {
    return {static_cast<A>(math::wrapping(a.value) * math::wrapping(b.value)), 0};
  }
};

/// The sum of the distances from a center, and as `extra` the sum of their squares.
struct Moments {
  using Accumulator = double;
  static constexpr bool has_extra = true;
  static constexpr State<double> start = {0, 0};
  static State<double> merge(State<double> a, State<double> b) {
    return {a.value + b.value, a.extra + b.extra};
  }
};

template <class T>
inline constexpr T lowest = std::is_integral_v<T> ? std::numeric_limits<T>::lowest()
                                                  : -math::infinity<T>;

/// NaN, or else the largest element.
template <class A>
struct Largest {
  using Accumulator = A;
  static constexpr bool has_extra = false;
  static constexpr State<A> start = {lowest<A>, 0};

  static bool beats(A x, A best) { return !(x <= best) && !std::isnan(best); }
  static State<A> merge(State<A> a, State<A> b) {
    const A larger = b.value > a.value ? b.value : a.value;
    return {std::isnan(b.value) ? b.value : larger, 0};
  }
};

/// The first such element, and as `extra` its position.
template <class A>
struct FirstLargest : Largest<A> {
  static constexpr bool has_extra = true;
  static State<A> merge(State<A> a, State<A> b) {
    return Largest<A>::beats(b.value, a.value) ? b : a;
  }
};

}  // namespace fold

template <class Fold, class A>
[[gnu::always_inline]] inline void merge_into(const States<A>& states, int64_t output,
                                              State<A> later) {
  const A extra = Fold::has_extra ? states.extras[output] : 0;
  const State<A> merged = Fold::merge({states.values[output], extra}, later);
  states.values[output] = merged.value;
  if constexpr (Fold::has_extra) states.extras[output] = merged.extra;
}

/// A type-erased fold with its loops, so that callers are compiled only for double and for int64.
template <class A>
struct Folding {
  int64_t lanes;
  /// For at least `lanes` packed terms.
  Loop<A> along;
  /// For a `span` from `lanes` to `max_block_outputs`. It treats every element of the span as the
  /// first term of an output, and drops the false ones. Moments need an output stride of 1.
  Loop<A> across;
  /// For any block, an element at a time.
  Loop<A> strided;
  State<A> start;
  bool has_extra;
  bool has_centers;
  void (*merge)(const States<A>& earlier, const States<A>& later, int64_t count);
};

template <class Fold, class A>
void merge_states(const States<A>& earlier, const States<A>& later, int64_t count) {
  int64_t i = 0;
  // Reading a fixed count first is what lets the compiler vectorise.
  for (; !Fold::has_extra && i + 8 <= count; i += 8) {
    A merged[8];
    for (int j = 0; j < 8; ++j)
      merged[j] = Fold::merge({earlier.values[i + j], 0}, {later.values[i + j], 0}).value;
    std::copy_n(merged, 8, earlier.values + i);
  }
  for (; i < count; ++i) {
    merge_into<Fold>(earlier, i, {later.values[i], Fold::has_extra ? later.extras[i] : 0});
  }
}

template <class Fold, class A = typename Fold::Accumulator>
constexpr Folding<A> folding_of(int64_t lanes, Loop<A> along, Loop<A> across, Loop<A> strided) {
  return {lanes,
          along,
          across,
          strided,
          Fold::start,
          Fold::has_extra,
          std::is_same_v<Fold, fold::Moments>,
          merge_states<Fold, A>};
}

/// A folding and the dtype that it reads, to which any other input is converted on the way.
template <class A>
struct Reader {
  DType element;
  const Folding<A>* folding;
};

/// For the best instruction set. The second is for integer inputs, and for counts of any dtype.
Reader<double> floating_reader(kernel::Reduce::Kind kind, DType dtype);
Reader<int64_t> integer_reader(kernel::Reduce::Kind kind, DType dtype);

/// The sum of `count` bytes, which for a mask is how many are true.
inline int64_t sum_bytes(const uint8_t* bytes, int64_t count) {
  // A fixed length and a narrow subtotal are what lets the compiler use SIMD.
  constexpr int64_t group = 256;
  int64_t total = 0;
  int64_t i = 0;
  for (; i + group <= count; i += group) {
    uint16_t subtotal = 0;
    for (int64_t j = 0; j < group; ++j) subtotal += bytes[i + j];
    total += subtotal;
  }
  for (; i < count; ++i) total += bytes[i];
  return total;
}

}  // namespace spool::detail::cpu
