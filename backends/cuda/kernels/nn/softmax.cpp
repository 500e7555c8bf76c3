// kernel::Softmax and kernel::WeightedCrossEntropy: a group for each line, computed as T.

#include <spool/backends/cuda/kernels/nn/rows.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/mixed_precision.h>

#include <cmath>

namespace spool::detail::gpu {
namespace {

template <class T>
struct Exponentials {
  T largest;
  /// Of exp(x - largest). It is NaN if some x is NaN or +inf, and 0 if all are -inf.
  T sum;

  SPOOL_DEVICE static Exponentials merge(const Exponentials& a, const Exponentials& b) {
    const bool rises = b.largest > a.largest;
    const T gap = rises ? a.largest - b.largest : b.largest - a.largest;
    const T ratio = a.largest == b.largest ? 1 : std::exp(gap);
    return {rises ? b.largest : a.largest, rises ? b.sum + a.sum * ratio : a.sum + b.sum * ratio};
  }
};

/// It takes one pass, since a long line is not held.
template <class T, int Width, class Held>
SPOOL_DEVICE Exponentials<T> exponentials_of(Held& line) {
  constexpr T lowest = -math::infinity<T>;
  return line.reduce(Exponentials<T>{lowest, 0}, [&](const Chunk<Width>& chunk,
                                                     const auto& loaded) {
    const auto x = make_pack<Width>([&](int i) { return chunk.has(i) ? loaded[i] : T{lowest}; });
    Exponentials<T> own = {lowest, 0};
    SPOOL_UNROLL
    for (int i = 0; i < Width; ++i) own.largest = std::fmax(own.largest, x[i]);
    const T shift = own.largest == lowest ? 0 : own.largest;
    SPOOL_UNROLL
    for (int i = 0; i < Width; ++i) own.sum += std::exp(x[i] - shift);
    return own;
  });
}

/// x and its gradient are stored as X, and y and its gradient as Y.
template <class X, class Y>
struct SoftmaxLines {
  using T = Widened<X>;
  static constexpr int width = pack_width<X>;
  /// A float32 result of halves is for a loss, whose lines are mostly too long to hold.
  static constexpr int held = std::is_same_v<X, Y> ? held_chunks<X> : 0;

  struct Forward {
    MiddleAxis axis;
    bool log;
    Y* y;
    const X* x;

    SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
      auto line = hold_elements<held>(group, line_of(axis, index), x);
      const Exponentials<T> all = exponentials_of<T, width>(line);
      const T scale = log ? std::log(all.sum) : 1 / all.sum;
      line.each([&](const Chunk<width>& chunk, const Stored<X, width>& values) {
        store_chunk(y, chunk, make_pack<width>([&](int i) {
                      const T shifted = values[i] - all.largest;
                      return log ? shifted - scale : std::exp(shifted) * scale;
                    }));
      });
    }
  };

  struct Backward {
    MiddleAxis axis;
    bool log;
    X* grad_x;
    const Y *grad_y, *y;

    SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
      using Loaded = GradAndValues<Y, width>;
      const auto probability = [&](T result) { return log ? std::exp(result) : result; };
      auto line = hold_elements<held>(group, line_of(axis, index), grad_y, y);
      const Sums<T> sums = line.reduce(Sums<T>{}, [&](const Chunk<width>& chunk, const Loaded& at) {
        return sum_over(chunk, [&](int i) {
          return Sums<T>{log ? at.grad[i] : at.grad[i] * at.values[i],
                         std::is_same_v<Y, T> ? 0 : probability(at.values[i])};
        });
      });
      const T sum = sums.second > 0 ? sums.first / sums.second : sums.first;
      line.each([&](const Chunk<width>& chunk, const Loaded& at) {
        store_chunk(grad_x, chunk, make_pack<width>([&](int i) {
                      const T p = probability(at.values[i]);
                      return log ? at.grad[i] - p * sum : p * (at.grad[i] - sum);
                    }));
      });
    }
  };

  SPOOL_DEVICE static Line<width> line_of(const MiddleAxis& axis, int64_t index) {
    return {axis.start_of(index), axis.length(), axis.step()};
  }

  static void launch(OpContext& context, const kernel::Softmax& softmax, const Operands& operands) {
    const MiddleAxis axis(softmax.outer, softmax.length, softmax.inner);
    const GroupLayout layout = layout_of_chunks<X>(axis.lines());
    const View& out = operands.out();
    const View& in = operands.in();
    if (softmax.pass == kernel::Pass::forward) {
      launch_groups(context, axis.lines().count, layout,
                    Forward{axis, softmax.log, out.as<Y>(), in.as<X>()});
    } else {
      launch_groups(context, axis.lines().count, layout,
                    Backward{axis, softmax.log, out.as<X>(), in.as<Y>(), operands.in(1).as<Y>()});
    }
  }
};

/// A row's loss is minus the sum of its log-probabilities, each times a coefficient. That has a
/// part for the target class alone, and a part that is spread over all the classes.
template <class T>
struct Targets {
  int64_t classes;
  int64_t ignore_index;
  /// One of these two is absent.
  const int64_t* indices;
  WidensTo<T> probabilities;
  WidensTo<T> weights;
  T smoothing;

  SPOOL_DEVICE bool is_class(int64_t target) const {
    return target != ignore_index && target >= 0 && target < classes;
  }
  /// What a row adds to the divisor of a mean.
  SPOOL_DEVICE T weight_of(int64_t row) const {
    return indices == nullptr ? 1 : is_class(indices[row]) ? weights.get(indices[row], 1) : 0;
  }

  SPOOL_DEVICE bool is_spread() const { return indices == nullptr || smoothing > 0; }
  template <int Width>
  SPOOL_DEVICE Pack<T, Width> spread(const Chunk<Width>& chunk) const {
    if (!is_spread()) return {};
    const Pack<T, Width> weight = weights.load(chunk.in_vector(), 1);
    const Pack<T, Width> given = probabilities.load(chunk);
    const T even = smoothing / static_cast<T>(classes);
    return make_pack<Width>([&](int i) { return (given[i] * (1 - smoothing) + even) * weight[i]; });
  }
};

/// Writes each row's loss, or if `grad_logits` is given their gradient. Rows of logits are long,
/// so none is held.
template <class S, class T = Widened<S>>
struct CrossEntropyRows {
  static constexpr int width = pack_width<S>;

  Targets<T> targets;
  const S* logits;
  Reporter reporter;
  WidensTo<T> losses = {};
  S* grad_logits = nullptr;
  WidensTo<T> grad = {};
  int64_t grad_step = 0;
  const T* count = nullptr;

  SPOOL_DEVICE void operator()(int64_t row, const ThreadGroup& group) const {
    using Logits = Stored<S, width>;
    const int64_t start = row * targets.classes;
    const bool has_index = targets.indices != nullptr;
    const int64_t target = has_index ? targets.indices[row] : -1;
    const bool counts = !has_index || targets.is_class(target);
    if (!counts && target != targets.ignore_index && group.is_leader()) {
      report(reporter, Fault::Kind::target, target, targets.classes);
    }
    const T hit = has_index ? targets.weight_of(row) * (1 - targets.smoothing) : 0;

    auto line = hold_elements<0>(group, Line<width>(start, targets.classes), logits);
    const Exponentials<T> all = exponentials_of<T, width>(line);
    const T log_sum = std::log(all.sum);
    const auto loss_of = [&](T logit) { return log_sum - (logit - all.largest); };
    // Its loss, and its coefficients.
    Sums<T> spread{};
    if (targets.is_spread()) {
      spread = line.reduce(spread, [&](const Chunk<width>& chunk, const Logits& x) {
        const Pack<T, width> share = targets.spread(chunk);
        return sum_over(chunk, [&](int i) { return Sums<T>{share[i] * loss_of(x[i]), share[i]}; });
      });
    }
    if (grad_logits == nullptr) {
      if (!group.is_leader()) return;
      const T own = has_index && counts ? hit * loss_of(widen(logits[start + target])) : 0;
      losses.set(row, counts ? own + spread.first : 0);
      return;
    }

    const T scale = grad.get(row * grad_step) / (count != nullptr ? *count : 1);
    const T gain = (hit + spread.second) / all.sum;
    line.each([&](const Chunk<width>& chunk, const Logits& x) {
      const Pack<T, width> share = targets.spread(chunk);
      store_chunk(grad_logits, chunk, make_pack<width>([&](int i) {
                    const T wanted = share[i] + (target - chunk.position == i ? hit : 0);
                    return counts ? (std::exp(x[i] - all.largest) * gain - wanted) * scale : 0;
                  }));
    });
  }
};

template <class T>
struct LossTotal {
  /// The losses, and the rows' weights.
  using State = Sums<T>;

  Targets<T> targets;
  const T* losses;
  WidensTo<T> out;
  /// Null for a sum.
  T* count;

  SPOOL_DEVICE static State merge(const State& a, const State& b) { return State::merge(a, b); }
  SPOOL_DEVICE void absorb(State& state, int64_t /*line*/, Stride stride) const {
    walk(
        stride,
        [&](int64_t row) {
          return State{losses[row], targets.weight_of(row)};
        },
        [&](int64_t, const State& row) { state = merge(state, row); });
  }
  SPOOL_DEVICE void finish(int64_t /*line*/, const State& state) const {
    out.set(0, count != nullptr ? state.first / state.second : state.first);
    if (count != nullptr) *count = state.second;
  }
};

}  // namespace

void run(OpContext& context, const kernel::Softmax& softmax, const Operands& operands) {
  const View& x = softmax.pass == kernel::Pass::forward ? operands.in() : operands.out();
  dispatch<FloatingTypes>(operands.op, x.dtype, [&]<class X>() {
    if (operands.in().dtype == operands.out().dtype) {
      SoftmaxLines<X, X>::launch(context, softmax, operands);
    } else {
      SoftmaxLines<X, Widened<X>>::launch(context, softmax, operands);
    }
  });
}

void run(OpContext& context, const kernel::WeightedCrossEntropy& entropy,
         const Operands& operands) {
  using Reduction = kernel::CrossEntropy::Reduction;
  const View& logits = operands.in();
  const Lines rows = {logits.shape[0], logits.shape[1]};
  const bool has_indices = operands.in(1).dtype == int64;
  const bool is_forward = entropy.pass == kernel::Pass::forward;
  const bool reduces = entropy.reduction != Reduction::none;
  dispatch<FloatingTypes>(operands.op, logits.dtype, [&]<class S>() {
    using T = Widened<S>;
    using Array = WidensTo<T>;
    const Targets<T> targets = {rows.length,
                                entropy.ignore_index,
                                has_indices ? operands.in(1).as<int64_t>() : nullptr,
                                has_indices ? Array() : Array::input(operands, 1),
                                Array::input(operands, 4),
                                static_cast<T>(entropy.smoothing)};
    CrossEntropyRows<S> kernel = {targets, logits.as<S>(), context.reporter()};
    T* losses = is_forward && reduces ? context.scratch<T>(rows.count) : nullptr;
    if (is_forward) {
      kernel.losses = reduces ? Array(losses) : Array::output(operands, 0);
    } else {
      kernel.grad_logits = operands.out().as<S>();
      kernel.grad = Array::input(operands, 2);
      kernel.grad_step = reduces ? 0 : 1;
      kernel.count = input_or_null<T>(operands, 3);
    }
    launch_groups(context, rows.count, layout_of_chunks<S>(rows), kernel);
    if (losses == nullptr) return;
    reduce_lines(
        context, {1, rows.count},
        LossTotal<T>{targets, losses, Array::output(operands, 0), output_or_null<T>(operands, 1)});
  });
}

const Registration<kernel::Softmax, run> softmax_registration;
const Registration<kernel::WeightedCrossEntropy, run> cross_entropy_registration;
/// It is only asked about, so it has nothing to run.
const bool has_mixed_precision = [] {
  constexpr std::string_view name = descriptor<kernel::MixedPrecision>.name;
  add_implementation(name, {nullptr, any_dtype});
  return true;
}();

}  // namespace spool::detail::gpu
