// kernel::ExtremeScan and kernel::ShiftedScan. One thread takes a line from end to end.

#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/extreme_scan.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cmath>

namespace spool::detail::cpu {
namespace {

/// Calls `rule.advance(state, offset, step)` along each line, with the state from
/// `rule.start(offset)`. Lines that lie side by side advance together, to read memory in order.
template <class Rule>
void advance_lines(const View& in, int64_t axis, bool backwards, const Rule& shared_rule) {
  constexpr int64_t strip = 256;
  const int64_t length = in.shape[axis];
  int64_t inner = 1;
  for (int64_t later = axis + 1; later < in.ndim(); ++later) inner *= in.shape[later];
  const int64_t strips = (inner + strip - 1) / strip;
  const int64_t tasks = in.numel / (length * inner) * strips;
  parallel_for(tasks, grain_for(length * std::min(inner, strip)), [&](int64_t begin, int64_t end) {
    const Rule rule = shared_rule;  // a copy, which the rule's stores cannot alias
    const int64_t count = length, stride = backwards ? -inner : inner;
    const int64_t start = backwards ? (length - 1) * inner : 0;
    if (inner == 1) {
      for (int64_t line = begin; line < end; ++line) {
        int64_t at = line * count + start;
        auto state = rule.start(at);
        for (int64_t step = 0; step < count; ++step, at += stride) rule.advance(state, at, step);
      }
      return;
    }
    for (int64_t task = begin; task < end; ++task) {
      const int64_t column = task % strips * strip;
      const int64_t width = std::min(strip, inner - column);
      int64_t at = task / strips * count * inner + column + start;
      typename Rule::State states[strip];
      for (int64_t i = 0; i < width; ++i) states[i] = rule.start(at + i);
      for (int64_t step = 0; step < count; ++step, at += stride) {
        for (int64_t i = 0; i < width; ++i) rule.advance(states[i], at + i, step);
      }
    }
  });
}

template <class T>
struct RunningExtreme {
  struct State {
    T element;
    Widened<T> value;
    int64_t position;
  };

  const T* in;
  T* out;
  int64_t* positions;
  bool smallest;

  State start(int64_t at) const { return {in[at], static_cast<Widened<T>>(in[at]), 0}; }

  void advance(State& best, int64_t at, int64_t position) const {
    const auto value = static_cast<Widened<T>>(in[at]);
    if (std::isnan(value) || (smallest ? value <= best.value : value >= best.value)) {
      best = {in[at], value, position};
    }
    out[at] = best.element;
    if (positions != nullptr) positions[at] = best.position;
  }
};

template <class T>
struct RunningShiftedSum {
  struct State {
    T shift;
    double sum;
  };

  const T* terms;
  const T* shifts;
  T* out;

  State start(int64_t at) const { return {shifts[at], 0}; }

  void advance(State& state, int64_t at, int64_t /*step*/) const {
    const T shift = shifts[at];
    if (shift != state.shift) {
      state = {shift, state.sum * std::exp(-std::abs(double{shift} - state.shift))};
    }
    state.sum += terms[at];
    out[at] = static_cast<T>(state.sum);
  }
};

}  // namespace

void run(const kernel::ExtremeScan& kernel, const Operands& operands) {
  const View& in = operands.in();
  int64_t* positions = operands.has_out(1) ? operands.out(1).as<int64_t>() : nullptr;
  dispatch<RealTypes>(operands.op, in.dtype, [&]<class T>() {
    advance_lines(
        in, kernel.axis, false,
        RunningExtreme<T>{in.as<T>(), operands.out().as<T>(), positions, kernel.smallest});
  });
}

void run(const kernel::ShiftedScan& kernel, const Operands& operands) {
  const View& terms = operands.in(0);
  dispatch<FloatAndDouble>(operands.op, terms.dtype, [&]<class T>() {
    advance_lines(
        terms, kernel.axis, kernel.backwards,
        RunningShiftedSum<T>{terms.as<T>(), operands.in(1).as<T>(), operands.out().as<T>()});
  });
}

}  // namespace spool::detail::cpu
