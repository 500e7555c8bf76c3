// The Softmax and CrossEntropy kernels: they check the input and split lines among threads for the
// loops of softmax.h.

#include <spool/backends/cpu/nn/softmax.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/staged.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/softmax.h>
#include <spool/backends/math/fault.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <optional>

namespace spool::detail::cpu {
namespace {

/// An exponential costs about four cheap ops, and a row's reductions as much as 32 elements.
int64_t grain_for_rows(int64_t length) { return grain_for(4 * length + 32); }

/// Runs one of the softmax loops on tiles of the operands.
template <class T>
class SoftmaxTiles {
 public:
  using Lines = typename SoftmaxLoops<T>::Lines;

  SoftmaxTiles(const kernel::Softmax& kernel, const Operands& operands, StagedShape tile)
      : kernel_(kernel),
        is_half_(is_half(operands.out().dtype)),
        x_(operands.in(0), tile),
        out_(operands.out(), tile) {
    if (kernel.pass == kernel::Pass::backward) y_.emplace(operands.in(1), tile);
  }

  /// The `count` lines from `offset` fill `rows` by `columns` elements.
  void run(void (*loop)(const Lines&), int64_t offset, int64_t count, int64_t columns,
           int64_t rows) const {
    loop({x_.load(offset, columns, rows), y_ ? y_->load(offset, columns, rows) : nullptr,
          out_.target(offset), count, kernel_.length, x_.stride(), kernel_.log, is_half_});
    out_.store(offset, columns, rows);
  }

 private:
  const kernel::Softmax& kernel_;
  bool is_half_;
  Staged<T> x_;
  std::optional<Staged<T>> y_;
  Staged<T> out_;
};

template <class T>
void softmax_of_rows(const kernel::Softmax& kernel, const Operands& operands) {
  const int64_t length = kernel.length;
  parallel_for(kernel.outer, grain_for_rows(length), [&](int64_t begin, int64_t end) {
    const int64_t step = rows_per_tile(operands.out(), length, end - begin);
    const SoftmaxTiles<T> tiles(kernel, operands, {step * length});
    for (int64_t row = begin; row < end; row += step) {
      const int64_t count = std::min(step, end - row);
      tiles.run(softmax_loops<T>().rows, row * length, count, count * length, 1);
    }
  });
}

template <class T>
void softmax_of_columns(const kernel::Softmax& kernel, const Operands& operands) {
  const int64_t length = kernel.length;
  const int64_t widest =
      is_half(operands.out().dtype) && length > 128 ? 64 : SoftmaxLoops<T>::max_width;
  const int64_t width = std::min(kernel.inner, widest);
  const int64_t strips = ceil_div(kernel.inner, width);
  parallel_for(kernel.outer * strips, grain_for_rows(length * width),
               [&](int64_t begin, int64_t end) {
                 const SoftmaxTiles<T> tiles(kernel, operands, {width, length, kernel.inner});
                 for (int64_t i = begin; i < end; ++i) {
                   const int64_t column = i % strips * width;
                   const int64_t count = std::min(width, kernel.inner - column);
                   tiles.run(softmax_loops<T>().columns,
                             i / strips * length * kernel.inner + column, count, count, length);
                 }
               });
}

template <class T>
void run_softmax(const kernel::Softmax& kernel, const Operands& operands) {
  (kernel.inner == 1 ? softmax_of_rows<T> : softmax_of_columns<T>)(kernel, operands);
}

/// How many of the targets are not ignored. It throws if one is out of range.
int64_t count_targets(const char* op, const View& targets, int64_t classes, int64_t ignore_index) {
  int64_t count = 0;
  for (int64_t row = 0; row < targets.numel; ++row) {
    const int64_t target = targets.as<int64_t>()[row];
    if (target == ignore_index) continue;
    if (target < 0 || target >= classes) {
      throw_fault({Fault::Kind::target, op, target, classes});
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
  const auto write_losses = [&](T* losses) {
    parallel_for(rows, grain_for_rows(classes), [&](int64_t begin, int64_t end) {
      const int64_t step = rows_per_tile(operands.in(0), classes, end - begin);
      const Staged<T> logits(operands.in(0), {step * classes});
      for (int64_t row = begin; row < end; row += step) {
        const int64_t count = std::min(step, end - row);
        softmax_loops<T>().cross_entropy({logits.load(row * classes, count * classes),
                                          targets.as<int64_t>() + row, losses + row, count, classes,
                                          kernel.ignore_index, nullptr, 0});
      }
    });
  };
  const auto write_gradients = [&](const T* grads, int64_t grad_stride) {
    parallel_for(rows, grain_for_rows(classes), [&](int64_t begin, int64_t end) {
      const int64_t step = rows_per_tile(operands.in(0), classes, end - begin);
      const Staged<T> logits(operands.in(0), {step * classes});
      const Staged<T> results(operands.out(), {step * classes});
      for (int64_t row = begin; row < end; row += step) {
        const int64_t count = std::min(step, end - row);
        softmax_loops<T>().cross_entropy(
            {logits.load(row * classes, count * classes), targets.as<int64_t>() + row,
             results.target(row * classes), count, classes, kernel.ignore_index,
             grads + row * grad_stride, grad_stride});
        results.store(row * classes, count * classes);
      }
    });
  };

  if (kernel.pass == kernel::Pass::backward) {
    const T* grads = operands.in(2).as<T>();
    if (kernel.reduction == Reduction::none) return write_gradients(grads, 1);
    const auto shared = static_cast<T>(*grads / divisor);
    return write_gradients(&shared, 0);
  }
  T* out = operands.out().as<T>();
  if (kernel.reduction == Reduction::none) return write_losses(out);
  const Scratch<T> losses(rows);
  write_losses(losses.data());
  double total = 0;
  for (int64_t row = 0; row < rows; ++row) total += losses[row];
  *out = static_cast<T>(total / divisor);
  if (operands.has_out(1)) *operands.out(1).as<T>() = static_cast<T>(counted);
}

}  // namespace

void run(const kernel::Softmax& kernel, const Operands& operands) {
  dispatch_widened(operands.op, operands.in().dtype,
                   [&]<class T>() { run_softmax<T>(kernel, operands); });
}

void run(const kernel::CrossEntropy& kernel, const Operands& operands) {
  dispatch_widened(operands.op, operands.in().dtype,
                   [&]<class T>() { run_cross_entropy<T>(kernel, operands); });
}

}  // namespace spool::detail::cpu
