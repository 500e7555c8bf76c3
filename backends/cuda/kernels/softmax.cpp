// kernel::Softmax and kernel::CrossEntropy: a group for each line. Lines are stored as S and
// computed as T.

#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/softmax.h>

#include <cmath>

namespace spool::detail::gpu {
namespace {

template <class T>
struct Exponentials {
  T largest;
  /// Of exp(x - largest). It is NaN for a line that holds NaN or +inf, or only -inf.
  T sum;
};

template <class T, class Line>
SPOOL_DEVICE Exponentials<T> exponentials_of(Line& line) {
  const T largest = line.reduce(
      -math::infinity<T>, [](T a, T b) { return a > b ? a : b; }, [](T x) { return x; });
  return {largest, static_cast<T>(line.sum([&](T x) { return std::exp(x - largest); }))};
}

template <class S, class T = Widened<S>>
struct SoftmaxForward {
  MiddleAxis axis;
  bool log;
  S* out;
  const S* in;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const int64_t start = axis.start_of(index);
    HeldLine line(group, axis.length(),
                  [&](int64_t i) { return widen(in[start + i * axis.step()]); });
    const Exponentials<T> all = exponentials_of<T>(line);
    const T scale = log ? std::log(all.sum) : 1 / all.sum;
    line.each([&](int64_t i, T x) {
      const T shifted = x - all.largest;
      out[start + i * axis.step()] = convert<S>(log ? shifted - scale : std::exp(shifted) * scale);
    });
  }
};

template <class S, class T = Widened<S>>
struct SoftmaxBackward {
  struct Element {
    T grad;
    T y;
  };

  MiddleAxis axis;
  bool log;
  S* out;
  const S* grad;
  const S* y;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const int64_t start = axis.start_of(index);
    const auto at = [&](int64_t i) { return start + i * axis.step(); };
    HeldLine line(group, axis.length(), [&](int64_t i) {
      return Element{widen(grad[at(i)]), widen(y[at(i)])};
    });
    auto sum = static_cast<T>(line.sum([&](Element e) { return log ? e.grad : e.grad * e.y; }));
    if constexpr (!std::is_same_v<S, T>) {
      const double total = line.sum([&](Element e) { return log ? std::exp(e.y) : e.y; });
      if (total > 0) sum /= static_cast<T>(total);
    }
    line.each([&](int64_t i, Element e) {
      out[at(i)] = convert<S>(log ? e.grad - std::exp(e.y) * sum : e.y * (e.grad - sum));
    });
  }
};

/// Writes each row's loss, or if `grad` is given the gradient of its logits.
template <class S, class T = Widened<S>>
struct CrossEntropyRows {
  int64_t classes;
  int64_t ignore_index;
  const S* logits;
  const int64_t* targets;
  Reporter reporter;
  T* losses = nullptr;
  S* grad_logits = nullptr;
  const T* grad = nullptr;
  int64_t grad_step = 0;
  const T* count = nullptr;

  SPOOL_DEVICE void operator()(int64_t row, const ThreadGroup& group) const {
    const S* x = logits + row * classes;
    const int64_t target = targets[row];
    const bool counts = target != ignore_index && target >= 0 && target < classes;
    HeldLine line(group, classes, [&](int64_t i) { return widen(x[i]); });
    const Exponentials<T> all = exponentials_of<T>(line);
    if (!counts && target != ignore_index && group.is_leader()) {
      report(reporter, Fault::Kind::target, target, classes);
    }
    if (grad == nullptr) {
      if (group.is_leader())
        losses[row] = counts ? std::log(all.sum) - (widen(x[target]) - all.largest) : 0;
      return;
    }
    const T scale = grad[row * grad_step] / (count != nullptr ? *count : 1);
    line.each([&](int64_t i, T logit) {
      const T probability = std::exp(logit - all.largest) / all.sum;
      grad_logits[row * classes + i] =
          convert<S>(counts ? (probability - (i == target ? 1 : 0)) * scale : 0);
    });
  }
};

template <class T>
struct LossTotal {
  /// The losses, and the count of rows that are not ignored.
  using State = SumPair;

  const T* losses;
  const int64_t* targets;
  int64_t ignore_index;
  T* out;
  /// Null for a sum.
  T* count;

  SPOOL_DEVICE static State merge(const State& a, const State& b) { return State::merge(a, b); }
  SPOOL_DEVICE void absorb(State& state, int64_t /*line*/, Stride stride) const {
    walk(
        stride,
        [&](int64_t i) {
          return State{losses[i], targets[i] == ignore_index ? 0.0 : 1.0};
        },
        [&](int64_t, const State& row) { state = merge(state, row); });
  }
  SPOOL_DEVICE void finish(int64_t /*line*/, const State& state) const {
    *out = static_cast<T>(count != nullptr ? state.first / state.second : state.first);
    if (count != nullptr) *count = static_cast<T>(state.second);
  }
};

}  // namespace

void run(OpContext& context, const kernel::Softmax& softmax, const Operands& operands) {
  const MiddleAxis axis(softmax.outer, softmax.length, softmax.inner);
  const GroupLayout layout = layout_for(axis.lines());
  dispatch<FloatingTypes>(operands.op, operands.out().dtype, [&]<class S>() {
    S* out = operands.out().as<S>();
    const S* in = operands.in().as<S>();
    if (softmax.pass == kernel::Pass::forward) {
      launch_groups(context, axis.lines().count, layout,
                    SoftmaxForward<S>{axis, softmax.log, out, in});
    } else {
      launch_groups(context, axis.lines().count, layout,
                    SoftmaxBackward<S>{axis, softmax.log, out, in, operands.in(1).as<S>()});
    }
  });
}

void run(OpContext& context, const kernel::CrossEntropy& entropy, const Operands& operands) {
  using Reduction = kernel::CrossEntropy::Reduction;
  const View& logits = operands.in();
  const Lines rows = {logits.shape[0], logits.shape[1]};
  const int64_t* targets = operands.in(1).as<int64_t>();
  const bool is_forward = entropy.pass == kernel::Pass::forward;
  const bool is_mean = entropy.reduction == Reduction::mean;
  const bool reduces = entropy.reduction != Reduction::none;
  dispatch<FloatingTypes>(operands.op, logits.dtype, [&]<class S>() {
    using T = Widened<S>;
    CrossEntropyRows<S> kernel = {rows.length, entropy.ignore_index, logits.as<S>(), targets,
                                  context.reporter()};
    if (is_forward) {
      kernel.losses = reduces ? context.scratch<T>(rows.count) : operands.out().as<T>();
    } else {
      kernel.grad_logits = operands.out().as<S>();
      kernel.grad = operands.in(2).as<T>();
      kernel.grad_step = reduces ? 0 : 1;
      kernel.count = is_mean ? operands.in(3).as<T>() : nullptr;
    }
    launch_groups(context, rows.count, layout_for(rows), kernel);
    if (is_forward && reduces) {
      reduce_lines(
          context, {1, rows.count},
          LossTotal<T>{kernel.losses, targets, entropy.ignore_index, operands.out().as<T>(),
                       is_mean ? operands.out(1).as<T>() : nullptr});
    }
  });
}

const Registration<kernel::Softmax, run> softmax_registration;
const Registration<kernel::CrossEntropy, run> cross_entropy_registration;

}  // namespace spool::detail::gpu
