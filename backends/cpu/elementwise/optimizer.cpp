// The OptimizerStep kernel: the loop over optimizer_formulas.h, vectorised by the compiler for each
// instruction set.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/optimizer_formulas.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/elementwise/optimizer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

template <optimizer::Method method, class T>
HWY_NOINLINE HWY_FLATTEN void update_all(const kernel::OptimizerStep& step, T* const* written,
                                         const T* grad, int64_t count) {
  const optimizer::Rates<T> rates(step);
  T* parameter = written[0];
  T* first = written[1];
  T* second = written[2];
  T* third = written[3];
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    optimizer::update<method>(rates, parameter[i], grad[i], first[i], second[i], third[i]);
  }
}

template <class T>
void update(const kernel::OptimizerStep& step, T* const* written, const T* grad, int64_t count) {
  optimizer::dispatch_method(step.method, [&]<optimizer::Method method>() {
    update_all<method>(step, written, grad, count);
  });
}

}  // namespace

/// `written` is the parameter and three states. One that the method does not use is not touched.
void update_floats(const kernel::OptimizerStep& step, float* const* written, const float* grad,
                   int64_t count) {
  update(step, written, grad, count);
}

void update_doubles(const kernel::OptimizerStep& step, double* const* written, const double* grad,
                    int64_t count) {
  update(step, written, grad, count);
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

HWY_EXPORT(update_floats);
HWY_EXPORT(update_doubles);

constexpr int max_written = 1 + kernel::OptimizerStep::max_states;

template <class T, class Update>
void update_range(Update update, const kernel::OptimizerStep& step, const Operands& operands,
                  int64_t begin, int64_t end) {
  T* written[max_written];
  for (int i = 0; i < max_written; ++i) {
    written[i] = operands.out(operands.has_out(i) ? i : 0).as<T>() + begin;
  }
  update(step, written, operands.in().as<T>() + begin, end - begin);
}

void update_halves(const kernel::OptimizerStep& step, const Operands& operands, int64_t begin,
                   int64_t end) {
  constexpr int64_t tile = 512;
  const Converter widen = converter(float32, operands.out().dtype);
  const Converter narrow = converter(operands.out().dtype, float32);
  float grad[tile];
  float parameter[tile];
  for (int64_t start = begin; start < end; start += tile) {
    const int64_t count = std::min(tile, end - start);
    float* written[max_written] = {parameter};
    for (int i = 1; i < max_written; ++i) {
      written[i] = operands.has_out(i) ? operands.out(i).as<float>() + start : parameter;
    }
    widen(grad, operands.in().as<uint16_t>() + start, count);
    widen(parameter, operands.out().as<uint16_t>() + start, count);
    HWY_DYNAMIC_DISPATCH(update_floats)(step, written, grad, count);
    narrow(operands.out().as<uint16_t>() + start, parameter, count);
  }
}

}  // namespace

void run(const kernel::OptimizerStep& step, const Operands& operands) {
  const DType dtype = operands.out().dtype;
  require_dtype<FloatingTypes>(operands.op, dtype);
  parallel_for(operands.out().numel, parallel_grain, [&](int64_t begin, int64_t end) {
    if (dtype == float32) {
      update_range<float>(HWY_DYNAMIC_DISPATCH(update_floats), step, operands, begin, end);
    } else if (dtype == float64) {
      update_range<double>(HWY_DYNAMIC_DISPATCH(update_doubles), step, operands, begin, end);
    } else {
      update_halves(step, operands, begin, end);
    }
  });
}

}  // namespace spool::detail::cpu
#endif
