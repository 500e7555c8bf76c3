// The Softmax and CrossEntropy kernels: they check and share out lines for the loops of softmax.h.

#include <spool/backends/cpu/kernels.h>
#include <spool/backends/cpu/parallel.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/softmax.h>
#include <spool/backends/kernels/softmax.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

/// An exponential costs about four cheap ops, and a row's reductions as much as 32 elements.
int64_t grain_for_rows(int64_t length) { return grain_for(4 * length + 32); }

template <class T>
void run_softmax(const kernel::Softmax& kernel, const Operands& operands) {
  const SoftmaxLoops<T>& loops = softmax_loops<T>();
  const bool is_forward = kernel.pass == kernel::Softmax::Pass::forward;
  const auto lines_at = [&](int64_t offset, int64_t count) -> typename SoftmaxLoops<T>::Lines {
    return {operands.in(0).as<T>() + offset,
            is_forward ? nullptr : operands.in(1).as<T>() + offset,
            operands.out().as<T>() + offset,
            count,
            kernel.length,
            kernel.inner,
            kernel.log};
  };
  if (kernel.inner == 1) {
    parallel_for(kernel.outer, grain_for_rows(kernel.length), [&](int64_t begin, int64_t end) {
      loops.rows(lines_at(begin * kernel.length, end - begin));
    });
    return;
  }
  const int64_t width = std::min(kernel.inner, SoftmaxLoops<T>::max_width);
  const int64_t strips = (kernel.inner + width - 1) / width;
  const int64_t grain = grain_for_rows(kernel.length * width);
  parallel_for(kernel.outer * strips, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t column = i % strips * width;
      const int64_t offset = i / strips * kernel.length * kernel.inner + column;
      loops.columns(lines_at(offset, std::min(width, kernel.inner - column)));
    }
  });
}

/// How many of the targets are not ignored. It throws if one is no class.
int64_t count_targets(const char* op, const View& targets, int64_t classes, int64_t ignore_index) {
  int64_t count = 0;
  for (int64_t row = 0; row < targets.numel; ++row) {
    const int64_t target = targets.as<int64_t>()[row];
    if (target == ignore_index) continue;
    if (target < 0 || target >= classes) {
      fail("{}: target {} is out of range for {} classes; number the classes from 0", op, target,
           classes);
    }
    ++count;
  }
  return count;
}

template <class T>
void run_cross_entropy(const kernel::CrossEntropy& kernel, const Operands& operands) {
  using Reduction = kernel::CrossEntropy::Reduction;
  const View& targets = operands.in(1);
  const int64_t rows = targets.numel;
  const int64_t classes = operands.in(0).numel / rows;
  const int64_t counted = count_targets(operands.op, targets, classes, kernel.ignore_index);
  const double divisor = kernel.reduction == Reduction::mean ? static_cast<double>(counted) : 1;
  const auto run_rows = [&](T* out, int64_t out_stride, const T* grads, int64_t grad_stride) {
    parallel_for(rows, grain_for_rows(classes), [&](int64_t begin, int64_t end) {
      softmax_loops<T>().cross_entropy({operands.in(0).as<T>() + begin * classes,
                                        targets.as<int64_t>() + begin, out + begin * out_stride,
                                        end - begin, classes, kernel.ignore_index,
                                        grads + begin * grad_stride, grad_stride});
    });
  };

  T* out = operands.out().as<T>();
  if (kernel.pass == kernel::CrossEntropy::Pass::backward) {
    const T* grads = operands.in(2).as<T>();
    if (kernel.reduction == Reduction::none) return run_rows(out, classes, grads, 1);
    const auto shared = static_cast<T>(*grads / divisor);
    return run_rows(out, classes, &shared, 0);
  }
  if (kernel.reduction == Reduction::none) return run_rows(out, 1, nullptr, 0);
  const Scratch<T> losses(rows);
  run_rows(losses.data(), 1, nullptr, 0);
  double total = 0;
  for (int64_t row = 0; row < rows; ++row) total += losses[row];
  *out = static_cast<T>(total / divisor);
  if (operands.has_out(1)) *operands.out(1).as<T>() = static_cast<T>(counted);
}

}  // namespace

void run(const kernel::Softmax& kernel, const Operands& operands) {
  if (operands.out().dtype == float32) return run_softmax<float>(kernel, operands);
  run_softmax<double>(kernel, operands);
}

void run(const kernel::CrossEntropy& kernel, const Operands& operands) {
  if (operands.out().dtype == float32) return run_cross_entropy<float>(kernel, operands);
  run_cross_entropy<double>(kernel, operands);
}

}  // namespace spool::detail::cpu
