// The kernels of kernels/resample.h, with a thread for each sum.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/resample.h>
#include <spool/backends/math/fixed_point.h>

namespace spool::detail::gpu {
namespace {

template <class T, class Weight = math::WeightFor<T>>
struct ResampleKernel {
  T* y;
  const T* x;
  const int64_t *starts, *positions;
  const Weight* weights;
  int64_t from, to, width;
  int fraction_bits;

  SPOOL_DEVICE void operator()(int64_t i) const {
    const int64_t o = i / width % to;
    const T* column = x + i / width / to * from * width + i % width;
    Weight sum = 0;
    for (int64_t t = starts[o]; t < starts[o + 1]; ++t) {
      sum += weights[t] * column[positions[t] * width];
    }
    y[i] = math::from_weighted_sum<T>(sum, fraction_bits);
  }
};

using GatherPass = kernel::WeightedGather::Pass;

template <class T>
struct WeightedGatherKernel {
  GatherPass pass;
  const int64_t* positions;
  T *x, *y, *weights;
  int64_t taps, points, rows, width;

  SPOOL_DEVICE void operator()(int64_t i) const {
    if (pass == GatherPass::backward_weights) {
      weights[i] = positions[i] < 0 ? 0 : weight_gradient(i);
      return;
    }
    const int64_t n = i / width / points;
    T* column = x + n * rows * width + i % width;
    T sum = 0;
    for (int64_t k = 0; k < taps; ++k) {
      const int64_t t = (n * taps + k) * points + i / width % points;
      if (positions[t] < 0) continue;
      if (pass == GatherPass::forward) {
        sum += weights[t] * column[positions[t] * width];
      } else {
        atomic_add(column + positions[t] * width, weights[t] * y[i]);
      }
    }
    if (pass == GatherPass::forward) y[i] = sum;
  }

  SPOOL_DEVICE T weight_gradient(int64_t t) const {
    const int64_t n = t / points / taps;
    const T* row = x + (n * rows + positions[t]) * width;
    const T* grad = y + (n * points + t % points) * width;
    T sum = 0;
    for (int64_t c = 0; c < width; ++c) sum += row[c] * grad[c];
    return sum;
  }
};

}  // namespace

void run(OpContext& context, const kernel::Resample& kernel, const Operands& operands) {
  const View& x = operands.in();
  const View& y = operands.out();
  dispatch<TypeSet<float, double, uint8_t>>(operands.op, y.dtype, [&]<class T>() {
    launch_threads(
        context, y.numel,
        ResampleKernel<T>{y.as<T>(), x.as<T>(), operands.in(1).as<int64_t>(),
                          operands.in(2).as<int64_t>(), operands.in(3).as<math::WeightFor<T>>(),
                          x.shape[1], y.shape[1], y.shape[2], kernel.fraction_bits});
  });
}

void run(OpContext& context, const kernel::WeightedGather& kernel, const Operands& operands) {
  const GatherOperands views = gather_operands(kernel, operands);
  const View& threads = kernel.pass == GatherPass::backward_weights ? views.weights : views.y;
  dispatch<FloatAndDouble>(operands.op, threads.dtype, [&]<class T>() {
    launch_threads(
        context, threads.numel,
        WeightedGatherKernel<T>{kernel.pass, operands.in().as<int64_t>(), views.x.as<T>(),
                                views.y.as<T>(), views.weights.as<T>(), views.weights.shape[1],
                                views.y.shape[1], views.x.shape[1], views.x.shape[2]});
  });
}

const Registration<kernel::Resample, run> resample_registration;
const Registration<kernel::WeightedGather, run> weighted_gather_registration;

}  // namespace spool::detail::gpu
