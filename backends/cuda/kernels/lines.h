#pragma once

// Two ways for a thread group to work on a line: caching it, or reducing it with other groups.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/cuda/kernels/thread_groups.h>

#include <cstdint>

namespace spool::detail::gpu {

struct Plus {
  template <class T>
  SPOOL_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(math::wrapping(a) + math::wrapping(b));
  }
};

struct Times {
  template <class T>
  SPOOL_DEVICE T operator()(T a, T b) const {
    return static_cast<T>(math::wrapping(a) * math::wrapping(b));
  }
};

/// One lane's positions on a line.
struct Stride {
  int64_t begin;
  int64_t end;
  int step;
};

/// Calls `use(i, load(i))` at each position, with `Batch` loads under way at once.
template <int Batch = 4, class Load, class Use>
SPOOL_DEVICE void walk(Stride stride, const Load& load, const Use& use) {
  SPOOL_ROLLED
  for (int64_t i = stride.begin; i < stride.end; i += Batch * stride.step) {
    const int left = pack_count<Batch * block_size>(stride.end - i);
    decltype(load(i)) values[Batch] = {};
    SPOOL_UNROLL
    for (int j = 0; j < Batch; ++j) {
      if (j * stride.step < left) values[j] = load(i + j * stride.step);
    }
    SPOOL_UNROLL
    for (int j = 0; j < Batch; ++j) {
      if (j * stride.step < left) use(i + j * stride.step, values[j]);
    }
  }
}

/// A line that is passed over several times. As much as fits stays in the group's registers, and
/// the rest is read again.
template <class Load>
class HeldLine {
 public:
  SPOOL_DEVICE HeldLine(const ThreadGroup& group, int64_t length, Load load)
      : group_(group), length_(length), load_(load) {
    for (const int lane : group.lanes()) {
      SPOOL_UNROLL
      for (int j = 0; j < elements_per_lane; ++j) {
        const int i = lane + j * group.size();
        held_[lane].values[j] = i < length ? load(i) : Value{};
      }
    }
  }

  /// Calls `use(i, value)` for each element.
  template <class Use>
  SPOOL_DEVICE void each(const Use& use) {
    for (const int lane : group_.lanes()) visit(lane, use);
  }

  /// Merges `term(value)` over the line.
  template <class T, class Merge, class Term>
  SPOOL_DEVICE T reduce(T identity, Merge merge, const Term& term) {
    PerLane<T> totals;
    for (const int lane : group_.lanes()) {
      T total = identity;
      visit(lane, [&](int64_t, const Value& value) { total = merge(total, term(value)); });
      totals[lane] = total;
    }
    return group_.combine(totals, merge);
  }

  template <class Term>
  SPOOL_DEVICE double sum(const Term& term) {
    return reduce(0.0, Plus{}, [&](const Value& value) -> double { return term(value); });
  }

 private:
  using Value = decltype(std::declval<Load>()(int64_t{0}));
  struct Held {
    Value values[elements_per_lane];
  };

  template <class Use>
  SPOOL_DEVICE void visit(int lane, const Use& use) {
    SPOOL_UNROLL
    for (int j = 0; j < elements_per_lane; ++j) {
      const int i = lane + j * group_.size();
      if (i < length_) use(i, held_[lane].values[j]);
    }
    walk<2>({lane + elements_per_lane * group_.size(), length_, group_.size()}, load_, use);
  }

  ThreadGroup group_;
  int64_t length_;
  Load load_;
  PerLane<Held> held_;
};

/// Two sums that are taken in one pass.
struct SumPair {
  double first = 0;
  double second = 0;

  SPOOL_DEVICE void add(double to_first, double to_second) {
    first += to_first;
    second += to_second;
  }
  SPOOL_DEVICE static SumPair merge(const SumPair& a, const SumPair& b) {
    return {a.first + b.first, a.second + b.second};
  }
};

template <class Reducer>
struct ReduceLines {
  using State = typename Reducer::State;

  Reducer reducer;
  Divider lines;
  int64_t length;
  int64_t part_length;
  /// The first of two passes writes a state for each part of each line, and the second reads them.
  State* parts_out;
  const State* parts_in;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const Divider::Result place = lines(index);
    const int64_t line = place.remainder;
    const int64_t begin = place.quotient * part_length;
    const int64_t end = begin + part_length < length ? begin + part_length : length;
    const auto merge = [&](const State& a, const State& b) { return reducer.merge(a, b); };
    PerLane<State> states;
    for (const int lane : group.lanes()) {
      const Stride stride = {begin + lane, end, group.size()};
      State state{};
      if (parts_in == nullptr) {
        reducer.absorb(state, line, stride);
      } else {
        walk(
            stride, [&](int64_t part) { return parts_in[part * lines.divisor() + line]; },
            [&](int64_t, const State& part) { state = merge(state, part); });
      }
      states[lane] = state;
    }
    const State total = group.combine(states, merge);
    if (!group.is_leader()) return;
    if (parts_out != nullptr) {
      parts_out[index] = total;
    } else {
      reducer.finish(line, total);
    }
  }
};

/// Reduces each line, always in the same order. A Reducer has a `State`, which starts as `State{}`,
/// and the members `absorb(state, line, stride)`, `merge(a, b)` and `finish(line, state)`.
template <class Reducer>
void reduce_lines(OpContext& context, const Lines& lines, const Reducer& reducer) {
  using Kernel = ReduceLines<Reducer>;
  const GroupLayout layout = reduction_layout_for(lines, context.resident_threads());
  const Parts parts = parts_for(lines, layout, context.resident_threads());
  const int64_t groups = lines.count * parts.count;
  auto* states = parts.count > 1 ? context.scratch<typename Reducer::State>(groups) : nullptr;
  const Divider count(lines.count);
  launch_groups(context, groups, layout,
                Kernel{reducer, count, lines.length, parts.length, states, nullptr});
  if (states == nullptr) return;
  launch_groups(context, lines.count, layout_for({lines.count, parts.count, lines.count}),
                Kernel{reducer, count, parts.count, parts.count, nullptr, states});
}

/// The lines along the middle axis of a contiguous [outer, length, inner].
class MiddleAxis {
 public:
  MiddleAxis(int64_t outer, int64_t length, int64_t inner)
      : lines_{outer * inner, length, inner}, inner_(inner) {}

  const Lines& lines() const { return lines_; }
  SPOOL_DEVICE int64_t length() const { return lines_.length; }
  SPOOL_DEVICE int64_t step() const { return inner_.divisor(); }
  SPOOL_DEVICE int64_t start_of(int64_t line) const {
    const Divider::Result place = inner_(line);
    return place.quotient * length() * step() + place.remainder;
  }

 private:
  Lines lines_;
  Divider inner_;
};

}  // namespace spool::detail::gpu
