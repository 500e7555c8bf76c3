// kernel::ExtremeScan and kernel::ShiftedScan, whose running states are more than one number.

#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/extreme_scan.h>
#include <spool/backends/math/sort_key.h>

namespace spool::detail::gpu {
namespace {

/// A Rule has a `State`, which starts as `State{}`, and the members `load(offset, position)`,
/// `store(offset, position, state)` and `merge(a, b)`, which must be commutative. Where lines are
/// cut, a first pass writes each part's total, and a second reads those of the earlier parts.
template <class Rule>
struct StateScanKernel {
  using State = typename Rule::State;

  Rule rule;
  MiddleAxis axis;
  Divider lines;
  int64_t part_length;
  bool backwards;
  State* totals_out;
  const State* totals_in;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const auto merge = [](const State& a, const State& b) { return Rule::merge(a, b); };
    const Divider::Result place = lines(index);
    const int64_t start = axis.start_of(place.remainder);
    const auto offset = [&](int64_t position) {
      return start + (backwards ? axis.length() - 1 - position : position) * axis.step();
    };
    PerLane<State> earlier, own;
    for (const int lane : group.lanes()) {
      earlier[lane] = {};
      if (totals_in == nullptr) continue;
      for (int64_t part = lane; part < place.quotient; part += group.size()) {
        earlier[lane] = merge(earlier[lane], totals_in[part * lines.divisor() + place.remainder]);
      }
    }
    State carry = group.combine(earlier, merge);

    // A short last part iterates as often as the others, to reach the same barriers.
    for (int64_t done = 0; done < part_length; done += group.size()) {
      const int64_t first = place.quotient * part_length + done;
      for (const int lane : group.lanes()) {
        const int64_t position = first + lane;
        own[lane] = position < axis.length() ? rule.load(offset(position), position) : State{};
        earlier[lane] = own[lane];
      }
      const State total = group.scan(earlier, State{}, merge);
      for (const int lane : group.lanes()) {
        const int64_t position = first + lane;
        if (totals_out != nullptr || position >= axis.length()) continue;
        rule.store(offset(position), position, merge(merge(carry, earlier[lane]), own[lane]));
      }
      carry = merge(carry, total);
    }
    if (totals_out != nullptr && group.is_leader()) totals_out[index] = carry;
  }
};

MiddleAxis axis_of(const View& view, int64_t axis) {
  int64_t outer = 1;
  for (int64_t before = 0; before < axis; ++before) outer *= view.shape[before];
  return {outer, view.shape[axis], view.numel / outer / view.shape[axis]};
}

template <class Rule>
void scan_states(OpContext& context, const MiddleAxis& axis, bool backwards, const Rule& rule) {
  using Kernel = StateScanKernel<Rule>;
  const GroupLayout layout = layout_for(axis.lines());
  const Parts parts = parts_for(axis.lines(), layout, context.resident_threads());
  const Divider lines(axis.lines().count);
  const int64_t groups = axis.lines().count * parts.count;
  typename Rule::State* totals = nullptr;
  if (parts.count > 1) {
    totals = context.scratch<typename Rule::State>(groups);
    launch_groups(context, groups, layout,
                  Kernel{rule, axis, lines, parts.length, backwards, totals, nullptr});
  }
  launch_groups(context, groups, layout,
                Kernel{rule, axis, lines, parts.length, backwards, nullptr, totals});
}

/// Elements are compared by their keys, so one kernel serves every dtype.
struct LatestExtreme {
  struct State {
    uint64_t key = 0;
    int64_t position = -1;
  };

  AnyArray in;
  AnyArray out;
  int64_t* positions;
  int64_t step;
  math::SortKey<uint64_t> sort_key;
  bool smallest;

  SPOOL_DEVICE static State merge(const State& a, const State& b) {
    return a.key > b.key || (a.key == b.key && a.position > b.position) ? a : b;
  }
  SPOOL_DEVICE State load(int64_t at, int64_t position) const {
    const uint64_t key = sort_key(in.get_bits(at));
    const bool is_nan = in.is_floating && key == sort_key.highest();
    return {smallest && !is_nan ? sort_key.highest() - key : key, position};
  }
  SPOOL_DEVICE void store(int64_t at, int64_t position, const State& best) const {
    out.set_bits(at, in.get_bits(at - (position - best.position) * step));
    if (positions != nullptr) positions[at] = best.position;
  }
};

template <class T>
struct ShiftedSum {
  struct State {
    double shift = -math::infinity<double>;
    double sum = 0;
  };

  const T* terms;
  const T* shifts;
  T* out;
  /// -1 for a scan that runs backwards, so that its shifts rise too.
  double sign;

  SPOOL_DEVICE static State merge(const State& a, const State& b) {
    if (a.shift == b.shift) return {a.shift, a.sum + b.sum};
    const double decay = std::exp(-std::fabs(a.shift - b.shift));
    return a.shift > b.shift ? State{a.shift, a.sum + b.sum * decay}
                             : State{b.shift, b.sum + a.sum * decay};
  }
  SPOOL_DEVICE State load(int64_t at, int64_t /*position*/) const {
    return {sign * shifts[at], terms[at]};
  }
  SPOOL_DEVICE void store(int64_t at, int64_t /*position*/, const State& state) const {
    out[at] = static_cast<T>(state.sum);
  }
};

}  // namespace

void run(OpContext& context, const kernel::ExtremeScan& scan, const Operands& operands) {
  const View& in = operands.in();
  const MiddleAxis axis = axis_of(in, scan.axis);
  scan_states(
      context, axis, false,
      LatestExtreme{AnyArray(in), AnyArray(operands.out()), output_or_null<int64_t>(operands, 1),
                    axis.lines().adjacent, math::SortKey<uint64_t>(in.dtype), scan.smallest});
}

void run(OpContext& context, const kernel::ShiftedScan& scan, const Operands& operands) {
  const View& terms = operands.in(0);
  dispatch<FloatAndDouble>(operands.op, terms.dtype, [&]<class T>() {
    scan_states(context, axis_of(terms, scan.axis), scan.backwards,
                ShiftedSum<T>{terms.as<T>(), operands.in(1).as<T>(), operands.out().as<T>(),
                              scan.backwards ? -1.0 : 1.0});
  });
}

const Registration<kernel::ExtremeScan, run> extreme_scan_registration;
const Registration<kernel::ShiftedScan, run> shifted_scan_registration;

}  // namespace spool::detail::gpu
