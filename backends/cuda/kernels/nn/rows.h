#pragma once

// A thread group's passes over one line, a chunk at a time.

#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/cuda/kernels/nn/chunks.h>

#include <cstdint>

namespace spool::detail::gpu {

/// A warp takes a row of up to 1,024 elements.
template <class S>
inline constexpr int chunks_per_lane = 32 / pack_width<S>;
/// How many a lane keeps in registers. Those of float64 would need too many.
template <class S>
inline constexpr int held_chunks = sizeof(S) == 8 ? 0 : chunks_per_lane<S>;

template <class S>
constexpr GroupLayout layout_of_chunks(const Lines& lines) {
  if (lines.adjacent > 1) return layout_for(lines);
  return row_layout_for(Line<pack_width<S>>::most_chunks(lines.length), chunks_per_lane<S>);
}

/// A line that is passed over several times. Each lane keeps what `load(chunk)` gives for its first
/// `Held` chunks in registers, and reads the rest again.
template <int Held, int Width, class Load>
class HeldLine {
 public:
  SPOOL_DEVICE HeldLine(const ThreadGroup& group, Line<Width> line, Load load)
      : group_(group), line_(line), load_(load) {
    for (const int lane : group.lanes()) {
      each_held(lane, [&](const Chunk<Width>& chunk, Value& value) { value = load(chunk); });
    }
  }

  /// Calls `use(chunk, value)` for each chunk.
  template <class Use>
  SPOOL_DEVICE void each(const Use& use) {
    for (const int lane : group_.lanes()) {
      each_held(lane, use);
      each_unheld(lane + Held * group_.size(), line_.size(), use);
    }
  }

  /// Merges `term(chunk, value)` over the line, by `State::merge`.
  template <class State, class Term>
  SPOOL_DEVICE State reduce(State identity, const Term& term) {
    PerLane<State> totals;
    for (const int lane : group_.lanes()) {
      State run = identity;
      const auto add = [&](const Chunk<Width>& chunk, const Value& value) {
        run = State::merge(run, term(chunk, value));
      };
      each_held(lane, add);
      State total = run;
      const int64_t span = longest_run * group_.size();
      SPOOL_ROLLED
      for (int64_t begin = lane + Held * group_.size(); begin < line_.size(); begin += span) {
        run = identity;
        each_unheld(begin, begin + span < line_.size() ? begin + span : line_.size(), add);
        total = State::merge(total, run);
      }
      totals[lane] = total;
    }
    return group_.combine(totals,
                          [](const State& a, const State& b) { return State::merge(a, b); });
  }

 private:
  using Value = decltype(std::declval<Load>()(Chunk<Width>{}));
  struct Registers {
    Value values[Held > 0 ? Held : 1];
  };
  /// Summing this many chunks at a time keeps a float32 total of a long line from drifting.
  static constexpr int64_t longest_run = 64;

  template <class Use>
  SPOOL_DEVICE void each_held(int lane, const Use& use) {
    SPOOL_UNROLL
    for (int j = 0; j != Held; ++j) {
      const int index = lane + j * group_.size();
      if (index < line_.size()) use(line_[index], held_[lane].values[j]);
    }
  }

  template <class Use>
  SPOOL_DEVICE void each_unheld(int64_t begin, int64_t end, const Use& use) {
    // A second load of float64 would spill registers.
    constexpr int batch = Width > 2 ? 2 : 1;
    walk<batch>(
        {begin, end, group_.size()}, [&](int64_t index) { return load_(line_[index]); },
        [&](int64_t index, const Value& value) { use(line_[index], value); });
  }

  ThreadGroup group_;
  Line<Width> line_;
  Load load_;
  PerLane<Registers> held_;
};

template <int Held, int Width, class Load>
SPOOL_DEVICE HeldLine<Held, Width, Load> hold(const ThreadGroup& group, Line<Width> line,
                                              Load load) {
  return {group, line, load};
}

/// The same for the elements of one tensor.
template <int Held, int Width, class S>
SPOOL_DEVICE auto hold_elements(const ThreadGroup& group, Line<Width> line, const S* data) {
  return hold<Held>(group, line,
                    [data](const Chunk<Width>& chunk) { return load_chunk(data, chunk); });
}

/// The same chunk of a gradient and of the values that it goes with.
template <class S, int Width>
struct GradAndValues {
  Stored<S, Width> grad;
  Stored<S, Width> values;
};

template <int Held, int Width, class S>
SPOOL_DEVICE auto hold_elements(const ThreadGroup& group, Line<Width> line, const S* grad,
                                const S* values) {
  return hold<Held>(group, line, [grad, values](const Chunk<Width>& chunk) {
    return GradAndValues<S, Width>{load_chunk(grad, chunk), load_chunk(values, chunk)};
  });
}

/// The total of `term(i)`, which is a Sums, over the elements that a chunk has.
template <int Width, class Term>
SPOOL_DEVICE auto sum_over(const Chunk<Width>& chunk, const Term& term) {
  decltype(term(0)) total{};
  SPOOL_UNROLL
  for (int i = 0; i < Width; ++i) {
    const auto next = total.merge(total, term(i));
    total = {chunk.has(i) ? next.first : total.first, chunk.has(i) ? next.second : total.second};
  }
  return total;
}

}  // namespace spool::detail::gpu
