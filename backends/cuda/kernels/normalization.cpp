// kernel::LayerNorm and kernel::BatchNorm. Matrices are stored as S and computed as T.

#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/normalization.h>

#include <cmath>

namespace spool::detail::gpu {
namespace {

template <class T>
SPOOL_DEVICE T element_or(const T* values, int64_t i, int otherwise) {
  return values != nullptr ? values[i] : static_cast<T>(otherwise);
}

template <class S, class T = Widened<S>>
struct ForwardOperands {
  ForwardOperands(const Operands& operands, double eps)
      : rows(operands.in().shape[0]),
        columns(operands.in().shape[1]),
        eps(eps),
        y(operands.out(0).as<S>()),
        mean(operands.out(1).as<T>()),
        rstd(operands.out(2).as<T>()),
        x(operands.in().as<S>()),
        weight(input_or_null<T>(operands, 1)),
        bias(input_or_null<T>(operands, 2)) {}

  SPOOL_DEVICE T rstd_for(double variance) const {
    return static_cast<T>(1 / std::sqrt(variance + eps));
  }
  SPOOL_DEVICE T scale_and_shift(T normalized, int64_t column) const {
    return normalized * element_or(weight, column, 1) + element_or(bias, column, 0);
  }

  int64_t rows, columns;
  double eps;
  S* y;
  T *mean, *rstd;
  const S* x;
  const T *weight, *bias;
};

template <class S, class T = Widened<S>>
struct BackwardOperands {
  explicit BackwardOperands(const Operands& operands)
      : rows(operands.in(1).shape[0]),
        columns(operands.in(1).shape[1]),
        grad_x(output_or_null<S>(operands, 0)),
        grad_weight(output_or_null<T>(operands, 1)),
        grad_bias(output_or_null<T>(operands, 2)),
        grad_y(operands.in(0).as<S>()),
        x(operands.in(1).as<S>()),
        mean(operands.in(2).as<T>()),
        rstd(operands.in(3).as<T>()),
        weight(input_or_null<T>(operands, 4)) {}

  bool wants_parameters() const { return grad_weight != nullptr || grad_bias != nullptr; }

  int64_t rows, columns;
  S* grad_x;
  T *grad_weight, *grad_bias;
  const S *grad_y, *x;
  const T *mean, *rstd, *weight;
};

template <class T>
struct Flow {
  T grad;
  T normalized;
};

template <class S, class T = Widened<S>>
struct LayerNormForward {
  ForwardOperands<S> o;
  bool centers;

  SPOOL_DEVICE void operator()(int64_t row, const ThreadGroup& group) const {
    const int64_t start = row * o.columns;
    const double share = 1 / static_cast<double>(o.columns);
    HeldLine line(group, o.columns, [&](int64_t i) { return widen(o.x[start + i]); });
    const double mean = centers ? line.sum([](T x) { return x; }) * share : 0;
    const T rstd = o.rstd_for(line.sum([&](T x) { return (x - mean) * (x - mean); }) * share);
    line.each([&](int64_t i, T x) {
      o.y[start + i] = convert<S>(o.scale_and_shift(static_cast<T>(x - mean) * rstd, i));
    });
    if (group.is_leader()) {
      o.mean[row] = static_cast<T>(mean);
      o.rstd[row] = rstd;
    }
  }
};

template <class S, class T = Widened<S>>
struct LayerNormBackward {
  BackwardOperands<S> o;
  bool centers;

  SPOOL_DEVICE void operator()(int64_t row, const ThreadGroup& group) const {
    const int64_t start = row * o.columns;
    const T mean = o.mean[row];
    const T rstd = o.rstd[row];
    HeldLine line(group, o.columns, [&](int64_t i) {
      return Flow<T>{widen(o.grad_y[start + i]) * element_or(o.weight, i, 1),
                     (widen(o.x[start + i]) - mean) * rstd};
    });
    const SumPair sums = line.reduce(
        SumPair{}, [](const SumPair& a, const SumPair& b) { return SumPair::merge(a, b); },
        [](Flow<T> flow) {
          return SumPair{flow.grad, flow.grad * flow.normalized};
        });
    const T shift = centers ? static_cast<T>(sums.first / static_cast<double>(o.columns)) : 0;
    const auto slope = static_cast<T>(sums.second / static_cast<double>(o.columns));
    line.each([&](int64_t i, Flow<T> flow) {
      o.grad_x[start + i] = convert<S>((flow.grad - shift - flow.normalized * slope) * rstd);
    });
  }
};

/// Sums grad_y, and grad_y times the normalised x, down each column.
template <class S, class T = Widened<S>>
struct ParameterGradients {
  using State = SumPair;

  BackwardOperands<S> o;
  bool statistics_by_row;
  /// If not null, gets the sums as means.
  Flow<T>* means;

  SPOOL_DEVICE static State merge(const State& a, const State& b) { return State::merge(a, b); }
  SPOOL_DEVICE void absorb(State& state, int64_t column, Stride stride) const {
    const auto load = [&](int64_t row) {
      const int64_t at = row * o.columns + column;
      const int64_t statistic = statistics_by_row ? row : column;
      return Flow<T>{widen(o.grad_y[at]), (widen(o.x[at]) - o.mean[statistic]) * o.rstd[statistic]};
    };
    walk(stride, load,
         [&](int64_t, Flow<T> flow) { state.add(flow.grad, flow.grad * flow.normalized); });
  }
  SPOOL_DEVICE void finish(int64_t column, const State& sums) const {
    if (o.grad_bias != nullptr) o.grad_bias[column] = static_cast<T>(sums.first);
    if (o.grad_weight != nullptr) o.grad_weight[column] = static_cast<T>(sums.second);
    if (means == nullptr) return;
    const auto rows = static_cast<double>(o.rows);
    means[column] = {static_cast<T>(sums.first / rows), static_cast<T>(sums.second / rows)};
  }
};

/// Sums each column's distances from its first element, and their squares.
template <class S, class T = Widened<S>>
struct BatchStatistics {
  using State = SumPair;

  ForwardOperands<S> o;
  double momentum;
  T *running_mean, *running_var;

  SPOOL_DEVICE static State merge(const State& a, const State& b) { return State::merge(a, b); }
  SPOOL_DEVICE void absorb(State& state, int64_t column, Stride stride) const {
    const double centre = widen(o.x[column]);
    walk(
        stride, [&](int64_t row) { return widen(o.x[row * o.columns + column]); },
        [&](int64_t, T x) { state.add(x - centre, (x - centre) * (x - centre)); });
  }
  SPOOL_DEVICE void finish(int64_t column, const State& sums) const {
    const auto rows = static_cast<double>(o.rows);
    const double mean = widen(o.x[column]) + sums.first / rows;
    const double spread = sums.second - sums.first / rows * sums.first;
    const double squares = spread < 0 ? 0 : spread;
    o.mean[column] = static_cast<T>(mean);
    o.rstd[column] = o.rstd_for(squares / rows);
    const auto follow = [&](T* running, double value) {
      if (running == nullptr) return;
      running[column] = static_cast<T>((1 - momentum) * running[column] + momentum * value);
    };
    follow(running_mean, mean);
    follow(running_var, squares / (rows - 1));
  }
};

template <class S, class T = Widened<S>>
struct RunningStatistics {
  ForwardOperands<S> o;
  const T *running_mean, *running_var;

  SPOOL_DEVICE void operator()(int64_t column) const {
    o.mean[column] = running_mean[column];
    o.rstd[column] = o.rstd_for(running_var[column]);
  }
};

/// Gives each thread a pack of a contiguous matrix, which may run on into the next row.
template <class S, class T = Widened<S>>
struct MatrixPacks {
  static constexpr int width = pack_width<S>;

  MatrixPacks(int64_t rows, int64_t columns) : numel(rows * columns), columns(columns) {}

  int64_t thread_count() const { return divide_up(numel, width); }
  SPOOL_DEVICE Pack<T, width> load(const S* matrix, int64_t thread) const {
    return convert_pack<T>(
        load_pack<width>(matrix + thread * width, 1, pack_count<width>(numel - thread * width)));
  }
  /// Stores `element(place in the pack, column)` throughout the pack.
  template <class Element>
  SPOOL_DEVICE void fill(S* matrix, int64_t thread, const Element& element) const {
    Pack<T, width> pack;
    int64_t column = columns(thread * width).remainder;
    SPOOL_UNROLL
    for (int i = 0; i < width; ++i) {
      pack[i] = element(i, column);
      if (++column == columns.divisor()) column = 0;
    }
    store_pack(matrix + thread * width, 1, pack_count<width>(numel - thread * width),
               convert_pack<S>(pack));
  }

  int64_t numel;
  Divider columns;
};

template <class S, class T = Widened<S>>
struct BatchNormForward {
  ForwardOperands<S> o;
  MatrixPacks<S> packs;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto x = packs.load(o.x, thread);
    packs.fill(o.y, thread, [&](int i, int64_t column) {
      return o.scale_and_shift((x[i] - o.mean[column]) * o.rstd[column], column);
    });
  }
};

template <class S, class T = Widened<S>>
struct BatchNormBackward {
  BackwardOperands<S> o;
  MatrixPacks<S> packs;
  /// Null unless the statistics were the batch's own.
  const Flow<T>* means;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const auto grad_y = packs.load(o.grad_y, thread);
    const auto x = packs.load(o.x, thread);
    packs.fill(o.grad_x, thread, [&](int i, int64_t column) {
      T grad = grad_y[i];
      if (means != nullptr) {
        const T normalized = (x[i] - o.mean[column]) * o.rstd[column];
        grad = grad - means[column].grad - normalized * means[column].normalized;
      }
      return grad * (element_or(o.weight, column, 1) * o.rstd[column]);
    });
  }
};

constexpr Lines columns_of(int64_t rows, int64_t columns) { return {columns, rows, columns}; }

}  // namespace

void run(OpContext& context, const kernel::LayerNorm& norm, const Operands& operands) {
  dispatch<FloatingTypes>(operands.op, operands.in().dtype, [&]<class S>() {
    if (norm.pass == kernel::Pass::forward) {
      const ForwardOperands<S> o(operands, norm.eps);
      launch_groups(context, o.rows, layout_for({o.rows, o.columns}),
                    LayerNormForward<S>{o, norm.centers});
      return;
    }
    const BackwardOperands<S> o(operands);
    if (o.grad_x != nullptr) {
      launch_groups(context, o.rows, layout_for({o.rows, o.columns}),
                    LayerNormBackward<S>{o, norm.centers});
    }
    if (o.wants_parameters()) {
      reduce_lines(context, columns_of(o.rows, o.columns), ParameterGradients<S>{o, true, nullptr});
    }
  });
}

void run(OpContext& context, const kernel::BatchNorm& norm, const Operands& operands) {
  dispatch<FloatingTypes>(operands.op, operands.in().dtype, [&]<class S>() {
    using T = Widened<S>;
    if (norm.pass == kernel::Pass::forward) {
      const ForwardOperands<S> o(operands, norm.eps);
      if (norm.training) {
        reduce_lines(context, columns_of(o.rows, o.columns),
                     BatchStatistics<S>{o, norm.momentum, output_or_null<T>(operands, 3),
                                        output_or_null<T>(operands, 4)});
      } else {
        launch_threads(context, o.columns,
                       RunningStatistics<S>{o, operands.in(3).as<T>(), operands.in(4).as<T>()});
      }
      const MatrixPacks<S> packs(o.rows, o.columns);
      launch_threads(context, packs.thread_count(), BatchNormForward<S>{o, packs});
      return;
    }
    const BackwardOperands<S> o(operands);
    auto* means =
        norm.training && o.grad_x != nullptr ? context.scratch<Flow<T>>(o.columns) : nullptr;
    if (means != nullptr || o.wants_parameters()) {
      reduce_lines(context, columns_of(o.rows, o.columns), ParameterGradients<S>{o, false, means});
    }
    if (o.grad_x != nullptr) {
      const MatrixPacks<S> packs(o.rows, o.columns);
      launch_threads(context, packs.thread_count(), BatchNormBackward<S>{o, packs, means});
    }
  });
}

const Registration<kernel::LayerNorm, run> layer_norm_registration;
const Registration<kernel::BatchNorm, run> batch_norm_registration;

}  // namespace spool::detail::gpu
