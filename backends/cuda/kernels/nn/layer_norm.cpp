// kernel::LayerNorm: a group for each row. Rows are stored as S and computed as T.

#include <spool/backends/cuda/kernels/nn/channel_tiles.h>
#include <spool/backends/cuda/kernels/nn/moments.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/normalization.h>

namespace spool::detail::gpu {
namespace {

template <class S, class T = Widened<S>>
struct LayerNormForward {
  static constexpr int width = pack_width<S>;

  int64_t columns;
  bool centers;
  T eps;
  S* y;
  T *means, *rstds;
  const S* x;
  SameOrWider<S> weights, biases;

  SPOOL_DEVICE void operator()(int64_t row, const ThreadGroup& group) const {
    using Values = Stored<S, width>;
    auto line = hold_elements<held_chunks<S>>(group, Line<width>(row * columns, columns), x);
    const Moments<T> all =
        line.reduce(Moments<T>{}, [&](const Chunk<width>& chunk, const Values& values) {
          return Moments<T>::of(chunk, values, centers);
        });
    const T rstd = all.rstd(eps);
    line.each([&](const Chunk<width>& chunk, const Values& values) {
      const Pack<T, width> weight = weights.load(chunk.in_vector(), 1);
      const Pack<T, width> bias = biases.load(chunk.in_vector());
      store_chunk(y, chunk, make_pack<width>([&](int i) {
                    return (values[i] - all.mean - all.rest) * rstd * weight[i] + bias[i];
                  }));
    });
    if (group.is_leader()) {
      means[row] = all.mean;
      rstds[row] = rstd;
    }
  }
};

template <class S, class T = Widened<S>>
struct LayerNormBackward {
  static constexpr int width = pack_width<S>;

  int64_t columns;
  bool centers;
  S* grad_x;
  const S *grad_y, *x;
  SavedStatistics<T> saved;
  SameOrWider<S> weights;

  SPOOL_DEVICE void operator()(int64_t row, const ThreadGroup& group) const {
    using Loaded = GradAndValues<S, width>;
    const T mean = saved.mean[row];
    const T rstd = saved.rstd[row];
    auto line =
        hold_elements<held_chunks<S>>(group, Line<width>(row * columns, columns), grad_y, x);
    const Sums<T> sums = line.reduce(Sums<T>{}, [&](const Chunk<width>& chunk, const Loaded& at) {
      const Pack<T, width> weight = weights.load(chunk.in_vector(), 1);
      return sum_over(chunk, [&](int i) {
        const T grad = at.grad[i] * weight[i];
        return Sums<T>{grad, grad * ((at.values[i] - mean) * rstd)};
      });
    });
    const T level = centers ? sums.first / static_cast<T>(columns) : 0;
    const T slope = sums.second / static_cast<T>(columns);
    line.each([&](const Chunk<width>& chunk, const Loaded& at) {
      const Pack<T, width> weight = weights.load(chunk.in_vector(), 1);
      store_chunk(grad_x, chunk, make_pack<width>([&](int i) {
                    const T normalized = (at.values[i] - mean) * rstd;
                    return (at.grad[i] * weight[i] - level - normalized * slope) * rstd;
                  }));
    });
  }
};

}  // namespace

void run(OpContext& context, const kernel::LayerNorm& norm, const Operands& operands) {
  const Lines rows = {operands.in().shape[0], operands.in().shape[1]};
  dispatch<FloatingTypes>(operands.op, operands.in().dtype, [&]<class S>() {
    using T = Widened<S>;
    using Vector = SameOrWider<S>;
    const GroupLayout layout = layout_of_chunks<S>(rows);
    if (norm.pass == kernel::Pass::forward) {
      launch_groups(context, rows.count, layout,
                    LayerNormForward<S>{rows.length, norm.centers, static_cast<T>(norm.eps),
                                        operands.out(0).as<S>(), operands.out(1).as<T>(),
                                        operands.out(2).as<T>(), operands.in().as<S>(),
                                        Vector::input(operands, 1), Vector::input(operands, 2)});
      return;
    }
    const SavedStatistics<T> saved = {operands.in(2).as<T>(), operands.in(3).as<T>(), 0, true};
    if (operands.has_out(0)) {
      launch_groups(context, rows.count, layout,
                    LayerNormBackward<S>{rows.length, norm.centers, operands.out().as<S>(),
                                         operands.in(0).as<S>(), operands.in(1).as<S>(), saved,
                                         Vector::input(operands, 4)});
    }
    if (const ParameterGradients<T> parameters(operands); parameters.are_wanted()) {
      const Channels columns = {1, rows.length, rows.count, true};
      merge_by_channel(context, sum_gradients<S>(context, columns, operands, saved), parameters);
    }
  });
}

const Registration<kernel::LayerNorm, run> layer_norm_registration;

}  // namespace spool::detail::gpu
