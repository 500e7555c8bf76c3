// Layer norm and RMS norm. Sums are taken in blocks that depend only on the shape, so the results
// are the same at any thread count, and about the first element, so that a large mean costs no
// accuracy.

#include <spool/backends/cpu/nn/optional_operands.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/staged.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/normalization.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <cmath>
#include <optional>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/layer_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The sum of `term(d, i)`, which gives the vector of terms from position i.
template <class T, class Term>
HWY_INLINE double sum_terms(int64_t count, const Term& term) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  double total = 0;
  int64_t i = 0;
  while (i + lanes <= count) {
    auto sum = hn::Zero(d);
    for (const int64_t stop = std::min(count, i + 64 * lanes); i + lanes <= stop; i += lanes) {
      sum = hn::Add(sum, term(d, i));
    }
    total += hn::GetLane(hn::SumOfLanes(d, sum));
  }
  for (; i < count; ++i) total += hn::GetLane(term(hn::CappedTag<T, 1>(), i));
  return total;
}

/// An optional vector, or `fallback` in each of its places.
template <class T>
class VectorOr {
 public:
  VectorOr(const T* given, int64_t count, T fallback)
      : filler_(given == nullptr ? count : 1), data_(given == nullptr ? filler_.data() : given) {
    if (given == nullptr) std::fill_n(filler_.data(), count, fallback);
  }
  const T* data() const { return data_; }

 private:
  Scratch<T> filler_;
  const T* data_;
};

template <class T>
void layer_norm_forward(const kernel::LayerNorm& kernel, const Operands& operands) {
  const int64_t n = operands.in(0).shape[1];
  const double share = 1 / static_cast<double>(n);
  const VectorOr<T> weights(input<T>(operands, 1), n, 1);
  const VectorOr<T> biases(input<T>(operands, 2), n, 0);
  parallel_for(operands.in(0).shape[0], grain_for(n), [&](int64_t begin, int64_t end) HWY_ATTR {
    const T* weight = weights.data();
    const T* bias = biases.data();
    const int64_t step = rows_per_tile(operands.in(0), n, end - begin);
    const Staged<T> inputs(operands.in(0), {step * n});
    const Staged<T> results(operands.out(0), {step * n});
    for (int64_t first = begin; first < end; first += step) {
      const int64_t count = std::min(step, end - first);
      const T* x = inputs.load(first * n, count * n);
      T* y = results.target(first * n);
      for (int64_t row = first; row < first + count; ++row, x += n, y += n) {
        const T origin = x[0];
        const auto shifted = [&](auto d, int64_t i) HWY_ATTR {
          return hn::Sub(hn::LoadU(d, x + i), hn::Set(d, origin));
        };
        const T mean =
            kernel.centers ? static_cast<T>(origin + share * sum_terms<T>(n, shifted)) : 0;
        const double squares = sum_terms<T>(n, [&](auto d, int64_t i) HWY_ATTR {
          const auto centred = hn::Sub(hn::LoadU(d, x + i), hn::Set(d, mean));
          return hn::Mul(centred, centred);
        });
        const T rstd = 1 / std::sqrt(static_cast<T>(squares * share + kernel.eps));
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) y[i] = (x[i] - mean) * rstd * weight[i] + bias[i];
        operands.out(1).as<T>()[row] = mean;
        operands.out(2).as<T>()[row] = rstd;
      }
      results.store(first * n, count * n);
    }
  });
}

template <class T>
void layer_norm_backward(const kernel::LayerNorm& kernel, const Operands& operands) {
  const int64_t rows = operands.in(0).shape[0];
  const int64_t n = operands.in(0).shape[1];
  const double share = 1 / static_cast<double>(n);
  const VectorOr<T> weights(input<T>(operands, 4), n, 1);
  const int64_t block_rows = std::clamp<int64_t>(rows / 4, 1, 64);
  const int64_t blocks = ceil_div(rows, block_rows);
  const Scratch<T> partials(blocks * 2 * n);
  parallel_for(blocks, grain_for(block_rows * n), [&](int64_t begin, int64_t end) HWY_ATTR {
    const T* weight = weights.data();
    std::fill(partials.data() + begin * 2 * n, partials.data() + end * 2 * n, T{0});
    const int64_t stop = std::min(rows, end * block_rows);
    const int64_t step = rows_per_tile(operands.in(0), n, stop - begin * block_rows);
    const Staged<T> grads(operands.in(0), {step * n});
    const Staged<T> inputs(operands.in(1), {step * n});
    std::optional<Staged<T>> results;
    if (operands.has_out(0)) results.emplace(operands.out(0), StagedShape{step * n});
    for (int64_t first = begin * block_rows; first < stop; first += step) {
      const int64_t count = std::min(step, stop - first);
      const T* grad = grads.load(first * n, count * n);
      const T* x = inputs.load(first * n, count * n);
      T* grad_x = results ? results->target(first * n) : nullptr;
      for (int64_t row = first; row < first + count; ++row, grad += n, x += n) {
        const T mean = operands.in(2).as<T>()[row];
        const T rstd = operands.in(3).as<T>()[row];
        T* grad_weight = partials.data() + row / block_rows * 2 * n;
        T* grad_bias = grad_weight + n;
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) {
          grad_weight[i] += grad[i] * ((x[i] - mean) * rstd);
          grad_bias[i] += grad[i];
        }
        if (grad_x == nullptr) continue;
        const auto scaled = [&](auto d, int64_t i) HWY_ATTR {
          return hn::Mul(hn::LoadU(d, grad + i), hn::LoadU(d, weight + i));
        };
        const T level = kernel.centers ? static_cast<T>(share * sum_terms<T>(n, scaled)) : 0;
        const auto slope = static_cast<T>(
            share * rstd * rstd * sum_terms<T>(n, [&](auto d, int64_t i) HWY_ATTR {
              return hn::Mul(scaled(d, i), hn::Sub(hn::LoadU(d, x + i), hn::Set(d, mean)));
            }));
#pragma omp simd
        for (int64_t i = 0; i < n; ++i) {
          grad_x[i] = (grad[i] * weight[i] - level - (x[i] - mean) * slope) * rstd;
        }
        grad_x += n;
      }
      if (results) results->store(first * n, count * n);
    }
  });

  const Scratch<double> totals(2 * n);
  double* total = totals.data();
  std::fill_n(total, 2 * n, 0.0);
  for (int64_t block = 0; block < blocks; ++block) {
    const T* partial = partials.data() + block * 2 * n;
#pragma omp simd
    for (int64_t i = 0; i < 2 * n; ++i) total[i] += partial[i];
  }
  if (operands.has_out(1)) std::copy_n(total, n, operands.out(1).as<T>());
  if (operands.has_out(2)) std::copy_n(total + n, n, operands.out(2).as<T>());
}

}  // namespace

void layer_norm(const kernel::LayerNorm& kernel, const Operands& operands) {
  dispatch_widened(operands.op, operands.in(0).dtype, [&]<class T>() HWY_ATTR {
    if (kernel.pass == kernel::Pass::forward) {
      layer_norm_forward<T>(kernel, operands);
    } else {
      layer_norm_backward<T>(kernel, operands);
    }
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(layer_norm);

void run(const kernel::LayerNorm& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
