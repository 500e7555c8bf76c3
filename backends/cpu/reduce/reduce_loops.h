#pragma once

// The inner loops of reductions. Each folds a block of elements into a running state per output.
//
// Floats are accumulated in double. That is faster than memory can feed it, and a float32 sum then
// neither drifts nor needs a tree.

#include <spool/backends/math/scalar_math.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <limits>

namespace spool::detail::cpu {

/// Term t of output o is `data[o * output_stride + t * term_stride]`.
struct TermBlock {
  const void* data;
  int64_t outputs;
  int64_t output_stride;
  int64_t terms;
  int64_t term_stride;
  /// The position of term 0 among all of its output's terms.
  int64_t first_position;
};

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

// A fold has a state to start from, a state for one element, and a way to merge an earlier state
// with a later one.
namespace fold {

template <class A>
struct Sum {
  using Accumulator = A;
  static constexpr bool has_extra = false;
  static constexpr State<A> start = {0, 0};
  static State<A> of(A x, int64_t /*position*/) { return {x, 0}; }
  static State<A> merge(State<A> a, State<A> b) {
    return {static_cast<A>(math::wrapping(a.value) + math::wrapping(b.value)), 0};
  }
};

template <class A>
struct Product {
  using Accumulator = A;
  static constexpr bool has_extra = false;
  static constexpr State<A> start = {1, 0};
  static State<A> of(A x, int64_t /*position*/) { return {x, 0}; }
  static State<A> merge(State<A> a, State<A> b) {
    return {static_cast<A>(math::wrapping(a.value) * math::wrapping(b.value)), 0};
  }
};

/// The sum of the distances from a center, and as `extra` the sum of their squares.
struct Moments {
  using Accumulator = double;
  static constexpr bool has_extra = true;
  static constexpr State<double> start = {0, 0};
  static State<double> of(double distance, int64_t /*position*/) {
    return {distance, distance * distance};
  }
  static State<double> merge(State<double> a, State<double> b) {
    return {a.value + b.value, a.extra + b.extra};
  }
};

/// The first NaN or else the first extreme element, and as `extra` its position.
template <class A, bool largest>
struct Extreme {
  using Accumulator = A;
  using Limits = std::numeric_limits<A>;
  static constexpr bool has_extra = true;
  static constexpr A top = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr A bottom = Limits::has_infinity ? -top : Limits::lowest();
  static constexpr State<A> start = {largest ? bottom : top, 0};

  static bool beats(A x, A best) { return !(largest ? x <= best : x >= best) && !std::isnan(best); }
  static State<A> of(A x, int64_t position) { return {x, static_cast<A>(position)}; }
  static State<A> merge(State<A> a, State<A> b) { return beats(b.value, a.value) ? b : a; }
};

}  // namespace fold

template <class Fold, class A>
void merge_into(const States<A>& states, int64_t output, State<A> later) {
  const A extra = Fold::has_extra ? states.extras[output] : 0;
  const State<A> merged = Fold::merge({states.values[output], extra}, later);
  states.values[output] = merged.value;
  if constexpr (Fold::has_extra) states.extras[output] = merged.extra;
}

/// The loop for elements of type T with any strides.
template <class Fold, class T, class A = typename Fold::Accumulator>
[[gnu::noinline]] void plain_loop(const TermBlock& shared_block, const States<A>& states) {
  const TermBlock block = shared_block;  // a copy, which `states` cannot alias
  // Where the outputs lie closer together than the terms, a few rows at a time stay in the cache.
  const bool is_across =
      block.outputs > 4 && std::abs(block.output_stride) < std::abs(block.term_stride);
  const int64_t group = is_across ? 8 : block.terms;
  for (int64_t begin = 0; begin < block.terms; begin += group) {
    const int64_t end = std::min(begin + group, block.terms);
    const int64_t quarter = (end - begin) / 4;
    for (int64_t output = 0; output < block.outputs; ++output) {
      const T* terms = static_cast<const T*>(block.data) + output * block.output_stride;
      const A center = std::is_same_v<Fold, fold::Moments> ? states.centers[output] : 0;
      const auto add = [&](State<A>& state, int64_t t) {
        const A x = static_cast<A>(terms[t * block.term_stride]) - center;
        state = Fold::merge(state, Fold::of(x, block.first_position + t));
      };
      // Four chains, so that no step waits for the one before it.
      State<A> a = Fold::start;
      // Against the best so far a new extreme is rare, which the processor can predict.
      if constexpr (requires { Fold::top; }) a = {states.values[output], states.extras[output]};
      State<A> b = a, c = a, d = a;
      for (int64_t t = begin; t < begin + quarter; ++t) {
        add(a, t);
        add(b, t + quarter);
        add(c, t + 2 * quarter);
        add(d, t + 3 * quarter);
      }
      for (int64_t t = begin + 4 * quarter; t < end; ++t) add(d, t);
      merge_into<Fold>(states, output, Fold::merge(Fold::merge(a, b), Fold::merge(c, d)));
    }
  }
}

/// Loops that use SIMD where either stride is 1.
struct FloatingLoops {
  Loop<double> sum;
  Loop<double> moments;
  Loop<double> max;
  Loop<double> min;
};
/// For elements of float32 or float64, on the best instruction set.
const FloatingLoops& floating_loops(DType element);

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
