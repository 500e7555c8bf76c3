#pragma once

// The SIMD loops under softmax and cross entropy, for T of float or double. They run on the calling
// thread, and `out` may be exactly their first input.

#include <cstdint>

namespace spool::detail::cpu {

template <class T>
struct SoftmaxLoops {
  /// The most lines that `columns` takes at once.
  static constexpr int64_t max_width = 512;

  /// `count` lines, each of `length` elements. They are packed rows, or else neighbouring columns
  /// whose elements lie `stride` apart. A forward pass has no `y`.
  struct Lines {
    const T* x;
    const T* y;
    T* out;
    int64_t count;
    int64_t length;
    int64_t stride;
    bool log;
    /// Whether `y` was a half, so that a backward pass divides its sums by the total probability.
    bool y_is_rounded;
  };
  /// `count` packed rows of logits. Each writes its loss, or with `grads` its row of the gradient.
  struct Losses {
    const T* logits;
    const int64_t* targets;
    T* out;
    int64_t count;
    int64_t classes;
    int64_t ignore_index;
    const T* grads;
    int64_t grad_stride;
  };

  void (*rows)(const Lines&);
  void (*columns)(const Lines&);
  void (*cross_entropy)(const Losses&);
};

/// The loops for this CPU.
template <class T>
const SoftmaxLoops<T>& softmax_loops();
template <>
const SoftmaxLoops<float>& softmax_loops();
template <>
const SoftmaxLoops<double>& softmax_loops();

}  // namespace spool::detail::cpu
