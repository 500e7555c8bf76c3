#pragma once

// Walking along lines, and reducing them with one thread group for each or several.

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

/// Two sums that are taken in one pass.
template <class T>
struct Sums {
  T first;
  T second;

  SPOOL_DEVICE void add(T to_first, T to_second) {
    first += to_first;
    second += to_second;
  }
  SPOOL_DEVICE static Sums merge(const Sums& a, const Sums& b) {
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
