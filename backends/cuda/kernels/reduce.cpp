// kernel::Reduce and kernel::FusedReduce. Floating values are accumulated in double, which costs
// nothing beside the wait for memory.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/kernels/lines.h>
#include <spool/backends/cuda/kernels/program.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/reduce.h>

namespace spool::detail::gpu {
namespace {

using ReduceKind = kernel::Reduce::Kind;

/// The input as one line for each element of the output.
struct ReducedLines {
  /// Offsets into the input and the output.
  Indexer<2> starts;
  Indexer<1> along;
  Lines lines;

  static ReducedLines of(OpContext& context, const View& in, const View& out, bool row_major) {
    using Order = LoopPlan<2>::Order;
    const View* views[] = {&in, &out};
    const LoopPlan<2> by_memory(in.shape, views);
    const LoopPlan<2> ordered(in.shape, views, row_major ? Order::row_major : Order::by_memory);
    Axes<2> kept;
    for (int axis = 0; axis < by_memory.ndim; ++axis) {
      if (by_memory.strides[axis][1] != 0)
        kept.push(by_memory.sizes[axis], by_memory.strides[axis]);
    }
    Axes<1> reduced;
    for (int axis = 0; axis < ordered.ndim; ++axis) {
      const int64_t* strides = ordered.strides[axis];
      if (strides[1] == 0) reduced.push(ordered.sizes[axis], {strides[0]});
    }
    const int64_t adjacent = by_memory.strides[0][1] != 0 ? by_memory.sizes[0] : 1;
    return {{context, kept}, {context, reduced}, {kept.count(), reduced.count(), adjacent}};
  }
};

/// Stands for a pointer to the values of a Program, each widened exactly to W.
template <class W>
struct ComputedValues {
  Program program;
  int64_t offset = 0;

  SPOOL_DEVICE ComputedValues operator+(int64_t count) const { return {program, offset + count}; }
  SPOOL_DEVICE W operator[](int64_t i) const { return run_program<W>(program, offset + i); }
};

/// Applies a Fold, which says what is kept of the elements, to strided lines at a Pointer.
template <class Pointer, class Fold>
struct StridedReducer {
  using State = typename Fold::State;

  ReducedLines source;
  Pointer in;
  AnyArray out;
  Fold fold;

  SPOOL_DEVICE State merge(const State& a, const State& b) const { return fold.merge(a, b); }

  SPOOL_DEVICE void absorb(State& state, int64_t line, Stride stride) const {
    const Offsets<2> start = source.starts(line);
    const Pointer first = in + start[0];
    const auto add = fold.adder(state, first, start[1]);
    if (source.along.is_linear()) {
      const int64_t step = source.along.stride(0);
      walk<elements_per_lane>(
          stride, [&](int64_t i) { return first[i * step]; }, add);
    } else {
      walk<2>(
          stride, [&](int64_t i) { return first[source.along(i)[0]]; }, add);
    }
  }

  SPOOL_DEVICE void finish(int64_t line, const State& state) const {
    fold.write(out, source.starts(line)[1], state);
  }
};

struct Scaling {
  double divisor;
  bool root;
  double repeats = 1;

  SPOOL_DEVICE double operator()(double sum) const {
    sum *= repeats;
    return root ? std::sqrt(sum / divisor) : sum / divisor;
  }
};

/// A sum or product in W, which is int64 or double.
template <class W, class Merge, int Identity>
struct TotalFold {
  struct State {
    W value = Identity;
  };
  Scaling scaling;
  ReduceKind kind = ReduceKind::sum;

  SPOOL_DEVICE W term(W x) const {
    if (kind == ReduceKind::count_nonzero) return x != 0 ? 1 : 0;
    if (kind == ReduceKind::sum_of_magnitudes) return math::abs(x);
    // NOLINTNEXTLINE(misc-redundant-expression): the test for NaN
    return kind == ReduceKind::sum_of_numbers && x != x ? 0 : x;
  }
  SPOOL_DEVICE static State merge(State a, State b) { return {Merge{}(a.value, b.value)}; }
  template <class Pointer>
  SPOOL_DEVICE auto adder(State& state, const Pointer& /*first*/, int64_t /*at*/) const {
    return [&state, this](int64_t, auto x) {
      state.value = Merge{}(state.value, term(convert<W>(x)));
    };
  }
  SPOOL_DEVICE void write(const AnyArray& out, int64_t at, State state) const {
    if (std::is_integral_v<W> || kind == ReduceKind::count_nonzero) {
      out.as<int64_t>()[at] = static_cast<int64_t>(state.value);
    } else {
      out.set(at, scaling(state.value));
    }
  }
};

/// Sums the distances from a centre, and their squares. For deviations the centre is the first
/// element, as double absorbs the cancellation. For a float64 input it cannot, so it is the mean.
struct SquaresFold {
  using State = Sums<double>;
  Scaling scaling;
  bool deviations;
  const double* means;
  double count;

  SPOOL_DEVICE static State merge(const State& a, const State& b) { return State::merge(a, b); }
  template <class Pointer>
  SPOOL_DEVICE auto adder(State& state, const Pointer& first, int64_t at) const {
    const double centre = means != nullptr ? means[at] : deviations ? convert<double>(first[0]) : 0;
    return [&state, centre](int64_t, auto x) {
      const double distance = convert<double>(x) - centre;
      state.add(distance, distance * distance);
    };
  }
  SPOOL_DEVICE void write(const AnyArray& out, int64_t at, const State& state) const {
    const double squares = state.second - (deviations ? state.first / count * state.first : 0);
    out.set(at, scaling(squares < 0 ? 0 : squares));
  }
};

template <class V>
struct ExtremeFold {
  struct State {
    V value = 0;
    int64_t position = -1;
  };
  bool largest;
  bool wants_position;

  SPOOL_DEVICE bool beats(V x, V best) const {
    // NOLINTNEXTLINE(misc-redundant-expression): the test for NaN
    return best == best && !(largest ? x <= best : x >= best);
  }
  SPOOL_DEVICE State merge(const State& a, const State& b) const {
    const bool b_is_better =
        a.position < b.position ? beats(b.value, a.value) : !beats(a.value, b.value);
    const bool take_b = a.position < 0 || (b.position >= 0 && b_is_better);
    return {take_b ? b.value : a.value, take_b ? b.position : a.position};
  }
  template <class Pointer>
  SPOOL_DEVICE auto adder(State& state, const Pointer& /*first*/, int64_t /*at*/) const {
    return [&state, this](int64_t i, auto x) {
      const V value = convert<V>(x);
      if (state.position < 0 || beats(value, state.value)) state = {value, i};
    };
  }
  SPOOL_DEVICE void write(const AnyArray& out, int64_t at, const State& state) const {
    if (wants_position) {
      out.as<int64_t>()[at] = state.position;
    } else {
      out.set(at, state.value);
    }
  }
};

/// The `elements` are of type T, and have the layout of `in`.
template <class T, class Pointer>
void reduce_typed(OpContext& context, const kernel::Reduce& reduce, const View& in,
                  Pointer elements, const View& out) {
  using W = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  using Sum = TotalFold<W, Plus, 0>;
  const ReduceKind kind = reduce.kind;
  const bool wants_position = kind == ReduceKind::argmax || kind == ReduceKind::argmin;
  const ReducedLines source = ReducedLines::of(context, in, out, wants_position);
  const Scaling scaling = {reduce.divisor, reduce.root, reduce.repeats};
  const auto apply = [&]<class Fold>(const Fold& fold) {
    reduce_lines(context, source.lines,
                 StridedReducer<Pointer, Fold>{source, elements, AnyArray(out), fold});
  };

  if (kind == ReduceKind::sum || kind == ReduceKind::count_nonzero ||
      kind == ReduceKind::sum_of_numbers || kind == ReduceKind::sum_of_magnitudes) {
    apply(Sum{scaling, kind});
  } else if (kind == ReduceKind::prod) {
    apply(TotalFold<W, Times, 1>{{1, false}});
  } else if (wants_position || kind == ReduceKind::max || kind == ReduceKind::min) {
    const bool largest = kind == ReduceKind::max || kind == ReduceKind::argmax;
    apply(ExtremeFold<Widened<T>>{largest, wants_position});
  } else if constexpr (!std::is_integral_v<T>) {
    const bool deviations = kind == ReduceKind::sum_of_squared_deviations;
    const auto count = static_cast<double>(source.lines.length);
    // Each mean is read before the same line's result is written over it.
    const bool needs_means = deviations && in.dtype == float64;
    if (needs_means) apply(Sum{{count, false}});
    apply(SquaresFold{scaling, deviations, needs_means ? out.as<double>() : nullptr, count});
  }
}

}  // namespace

void run(OpContext& context, const kernel::Reduce& reduce, const Operands& operands) {
  const View& in = operands.in();
  dispatch<RealTypes>(operands.op, in.dtype, [&]<class T>() {
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    reduce_typed<Stored>(context, reduce, in, in.as<const Stored>(), operands.out());
  });
}

void run(OpContext& context, const kernel::FusedReduce& kernel, const Operands& operands) {
  const View& values = *kernel.values;
  const Program program =
      upload_program(context, kernel.program, values,
                     {operands.op, nullptr, 0, operands.inputs, operands.input_count});
  if (is_floating_point(values.dtype)) {
    reduce_typed<double>(context, kernel.reduce, values, ComputedValues<double>{program},
                         operands.out());
  } else {
    reduce_typed<int64_t>(context, kernel.reduce, values, ComputedValues<int64_t>{program},
                          operands.out());
  }
}

const Registration<kernel::Reduce, run> reduce_registration;
const Registration<kernel::FusedReduce, run> fused_reduce_registration;

}  // namespace spool::detail::gpu
