// Cuts a reduction into tiles of outputs and chunks of terms, and those into blocks for the loops
// of reduce_loops.h. The cuts depend on the layout alone, so any thread count gives the same bits.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/reduce/reduce_loops.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/reduce.h>
#include <spool/backends/math/loop_plan.h>
#include <spool/tensor/dispatch.h>

namespace spool::detail::cpu {
namespace {

using Kind = kernel::Reduce::Kind;

/// The most outputs whose states are worked on together; they stay in the first-level cache.
constexpr int64_t max_tile = 1024;
/// The most terms in a block.
constexpr int64_t max_run = 4096;
/// The fewest elements that are worth a thread, and how many such tasks are enough.
constexpr int64_t task_elements = parallel_grain;
constexpr int64_t enough_tasks = 64;
/// A chunk with fewer terms would spend too much of its time on being merged.
constexpr int64_t min_chunk = 128;

constexpr int64_t divide_up(int64_t a, int64_t b) { return a <= b ? 1 : (a + b - 1) / b; }

/// The shape of `in` with only the reduced axes, or only the others, longer than 1.
Shape axes_of(const View& in, const View& out, bool reduced) {
  Shape shape = in.shape;
  const int64_t missing = in.ndim() - out.ndim();
  for (int64_t axis = 0; axis < in.ndim(); ++axis) {
    if ((axis < missing || out.shape[axis - missing] == 1) != reduced) shape[axis] = 1;
  }
  return shape;
}

/// Neighbours on the innermost kept axis, with offsets in elements.
struct Tile {
  int64_t outputs;
  int64_t in_offset;
  int64_t out_offset;
};

struct Plan {
  Plan(const View* const (&in_and_out)[2], bool positions_matter)
      : in(*in_and_out[0]),
        out(*in_and_out[1]),
        kept(axes_of(in, out, false), in_and_out),
        reduced(axes_of(in, out, true), in_and_out,
                positions_matter ? LoopPlan<1>::Order::row_major : LoopPlan<1>::Order::by_memory),
        terms(reduced.count_from(0)) {
    // Where the innermost axes make tiny blocks, a strided tile costs less than so many of them.
    for (int axis = 1; axis < kept.ndim && kept.sizes[0] < 8 && reduced.sizes[0] < 8; ++axis) {
      if (kept.sizes[axis] > kept.sizes[0]) kept.swap_axes(0, axis);
    }
    along_terms = kept.sizes[0] == 1 ||
                  (reduced.sizes[0] > 1 && std::abs(term_stride()) <= std::abs(output_stride()));
    const int64_t widest = along_terms
                               ? std::clamp<int64_t>(parallel_grain / reduced.sizes[0], 1, max_tile)
                               : max_tile;
    tiles_per_row = divide_up(kept.sizes[0], widest);
    tile_width = divide_up(kept.sizes[0], tiles_per_row);
    tiles = tiles_per_row * kept.count_from(1);
    if (in.numel >= 2 * task_elements) {
      const int64_t most = std::min(terms / min_chunk, terms * tile_width / task_elements);
      chunks = std::max<int64_t>(1, std::min(most, enough_tasks / tiles));
    }
  }

  int64_t output_stride() const { return kept.strides[0][0]; }
  int64_t out_stride() const { return kept.strides[0][1]; }
  int64_t term_stride() const { return reduced.strides[0][0]; }

  Tile tile(int64_t number) const {
    const int64_t row = number < tiles_per_row ? 0 : number / tiles_per_row;
    const int64_t first = (number - row * tiles_per_row) * tile_width;
    int64_t offsets[2];
    kept.locate(1, row, offsets);
    return {std::min(tile_width, kept.sizes[0] - first), offsets[0] + first * output_stride(),
            offsets[1] + first * out_stride()};
  }

  const View& in;
  const View& out;
  LoopPlan<2> kept;
  LoopPlan<1> reduced;
  int64_t terms;
  /// Whether an output's terms lie closer together than the outputs do.
  bool along_terms;
  int64_t tile_width;
  int64_t tiles_per_row;
  int64_t tiles;
  int64_t chunks = 1;
};

/// A type-erased fold, so that the code below is compiled only for double and for int64.
template <class A>
struct Folding {
  /// What `loop` reads. Any other input is converted to it on the way.
  DType element;
  Loop<A> loop;
  State<A> start;
  bool has_extra;
  void (*merge)(const States<A>& earlier, const States<A>& later, int64_t count);
};

template <class Fold, class A = typename Fold::Accumulator>
Folding<A> folding_of(DType element, Loop<A> loop) {
  const auto merge = [](const States<A>& earlier, const States<A>& later, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      merge_into<Fold>(earlier, i, {later.values[i], Fold::has_extra ? later.extras[i] : 0});
    }
  };
  return {element, loop, Fold::start, Fold::has_extra, merge};
}

template <class A>
void fold_converted(const Plan& plan, const Folding<A>& folding, const TermBlock& block,
                    const States<A>& states) {
  alignas(64) std::byte staged[max_run * sizeof(A)];
  const bool along = plan.along_terms;
  const int64_t length = along ? block.terms : block.outputs;
  const int64_t stride = along ? block.term_stride : block.output_stride;
  const int64_t lines = along ? block.outputs : block.terms;
  const int64_t line_stride = along ? block.output_stride : block.term_stride;
  for (int64_t first = 0; first < lines; first += max_run / length) {
    const int64_t count = std::min(max_run / length, lines - first);
    const int64_t together = line_stride == length * stride ? count : 1;
    for (int64_t line = 0; line < count; line += together) {
      const int64_t offset = (first + line) * line_stride * element_size(plan.in.dtype);
      convert(folding.element, staged + line * length * element_size(folding.element), 1,
              plan.in.dtype, static_cast<const std::byte*>(block.data) + offset, stride,
              together * length);
    }
    if (along) {
      folding.loop({staged, count, length, length, 1, block.first_position},
                   {states.values + first, states.extras + first, states.centers + first});
    } else {
      folding.loop({staged, length, 1, count, length, block.first_position + first}, states);
    }
  }
}

/// Sets `states` to the fold of the tile's terms from `begin` to `end`.
template <class A>
void fold_terms(const Plan& plan, const Folding<A>& folding, const Tile& tile, int64_t begin,
                int64_t end, const States<A>& states) {
  std::fill_n(states.values, tile.outputs, folding.start.value);
  if (folding.has_extra) std::fill_n(states.extras, tile.outputs, folding.start.extra);
  const int64_t length = plan.reduced.sizes[0];
  int64_t line = begin < length ? 0 : begin / length;
  for (int64_t position = begin; position < end;) {
    const int64_t done = position - line * length;
    const int64_t count = std::min({max_run, length - done, end - position});
    int64_t line_offset[1];
    plan.reduced.locate(1, line, line_offset);
    const int64_t offset = tile.in_offset + line_offset[0] + done * plan.term_stride();
    const TermBlock block = {plan.in.data + offset * element_size(plan.in.dtype),
                             tile.outputs,
                             plan.output_stride(),
                             count,
                             plan.term_stride(),
                             position};
    if (plan.in.dtype == folding.element) {
      folding.loop(block, states);
    } else {
      fold_converted(plan, folding, block, states);
    }
    position += count;
    if (done + count == length) ++line;
  }
}

template <class A>
class Reduction {
 public:
  Reduction(const kernel::Reduce& kernel, const Plan& plan, const Folding<A>& folding)
      : kernel_(kernel), plan_(plan), folding_(folding) {}

  void run() const {
    if (plan_.chunks > 1) return run_in_chunks();
    const int64_t grain =
        plan_.tiles == 1 ? 1 : divide_up(task_elements, plan_.tile_width * plan_.terms);
    parallel_for(plan_.tiles, grain, [&](int64_t begin, int64_t end) {
      alignas(64) A values[max_tile], extras[max_tile], centers[max_tile];
      const States<A> states = {values, extras, centers};
      for (int64_t number = begin; number < end; ++number) {
        const Tile tile = plan_.tile(number);
        for (int pass = 0; pass < passes(); ++pass) {
          choose_centers(tile, pass, values, centers);
          fold_terms(plan_, folding_, tile, 0, plan_.terms, states);
        }
        finish(tile, states);
      }
    });
  }

 private:
  // For too few tiles to occupy the threads: each chunk of terms has its own states.
  void run_in_chunks() const {
    const int64_t tasks = plan_.chunks * plan_.tiles;
    const int64_t slot = divide_up(plan_.tile_width, 8) * 8;  // whole cache lines
    const Scratch<A> memory((2 * tasks + plan_.tiles) * slot);
    const auto centers_of = [&](int64_t number) { return &memory[(2 * tasks + number) * slot]; };
    const auto states_of = [&](int64_t chunk, int64_t number) {
      A* values = &memory[2 * (chunk * plan_.tiles + number) * slot];
      return States<A>{values, values + slot, centers_of(number)};
    };
    const auto start_of = [&](int64_t chunk) {
      return chunk == plan_.chunks ? plan_.terms : chunk * (plan_.terms / plan_.chunks / 16 * 16);
    };

    for (int pass = 0; pass < passes(); ++pass) {
      for (int64_t number = 0; number < plan_.tiles; ++number) {
        choose_centers(plan_.tile(number), pass, states_of(0, number).values, centers_of(number));
      }
      parallel_for(tasks, 1, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t chunk = task / plan_.tiles;
          const int64_t number = task % plan_.tiles;
          fold_terms(plan_, folding_, plan_.tile(number), start_of(chunk), start_of(chunk + 1),
                     states_of(chunk, number));
        }
      });
      for (int64_t number = 0; number < plan_.tiles; ++number) {
        const int64_t outputs = plan_.tile(number).outputs;
        for (int64_t chunk = 1; chunk < plan_.chunks; ++chunk) {
          folding_.merge(states_of(0, number), states_of(chunk, number), outputs);
        }
      }
    }
    for (int64_t number = 0; number < plan_.tiles; ++number) {
      finish(plan_.tile(number), states_of(0, number));
    }
  }

  // Deviations are measured from each output's first term, which makes a constant's exactly 0. That
  // can cancel as many digits as the count has: a double absorbs that for float32, but float64
  // takes a second pass, from the mean.
  int passes() const {
    return kernel_.kind == Kind::sum_of_squared_deviations && plan_.in.dtype == float64 ? 2 : 1;
  }

  void choose_centers(const Tile& tile, int pass, const A* distances, A* centers) const {
    if (kernel_.kind == Kind::sum_of_squares) std::fill_n(centers, tile.outputs, 0);
    if (kernel_.kind != Kind::sum_of_squared_deviations) return;
    if (pass == 0) {
      const std::byte* first_terms = plan_.in.data + tile.in_offset * element_size(plan_.in.dtype);
      convert(float64, centers, 1, plan_.in.dtype, first_terms, plan_.output_stride(),
              tile.outputs);
    } else {
      for (int64_t i = 0; i < tile.outputs; ++i) centers[i] += distances[i] / plan_.terms;
    }
  }

  void finish(const Tile& tile, const States<A>& states) const {
    const Kind kind = kernel_.kind;
    const bool is_value =
        kind == Kind::sum || kind == Kind::prod || kind == Kind::max || kind == Kind::min;
    A* results = is_value ? states.values : states.extras;
    if constexpr (std::is_same_v<A, double>) {
      for (int64_t i = 0; kind == Kind::sum_of_squared_deviations && i < tile.outputs; ++i) {
        const double excess =
            states.values[i] * (states.values[i] / static_cast<double>(plan_.terms));
        const bool overflowed = std::isinf(results[i]) && std::isfinite(states.values[i]);
        if (!overflowed) results[i] = std::max(results[i] - excess, 0.0);
      }
      for (int64_t i = 0; kernel_.divisor != 1 && i < tile.outputs; ++i)
        results[i] /= kernel_.divisor;
      for (int64_t i = 0; kernel_.root && i < tile.outputs; ++i) results[i] = std::sqrt(results[i]);
    }
    convert(plan_.out.dtype, plan_.out.data + tile.out_offset * element_size(plan_.out.dtype),
            plan_.out_stride(), dtype_of<A>, results, 1, tile.outputs);
  }

  const kernel::Reduce& kernel_;
  const Plan& plan_;
  Folding<A> folding_;
};

void sum_bytes_loop(const TermBlock& block, const States<int64_t>& states) {
  if (block.term_stride != 1) return plain_loop<fold::Sum<int64_t>, uint8_t>(block, states);
  for (int64_t output = 0; output < block.outputs; ++output) {
    const auto* bytes = static_cast<const uint8_t*>(block.data) + output * block.output_stride;
    states.values[output] += sum_bytes(bytes, block.terms);
  }
}

template <class Fold>
Folding<int64_t> plain_integers() {
  return folding_of<Fold>(int64, plain_loop<Fold, int64_t>);
}

bool is_exact_in(DType floating, DType dtype) {
  return dtype_traits(dtype).digits <= dtype_traits(floating).digits;
}

Folding<int64_t> integer_folding(Kind kind, DType dtype) {
  using Sum = fold::Sum<int64_t>;
  if (kind == Kind::sum) {
    const bool is_bytes = is_unsigned(dtype) && element_size(dtype) == 1;
    return is_bytes ? folding_of<Sum>(dtype, sum_bytes_loop) : plain_integers<Sum>();
  }
  if (kind == Kind::prod) return plain_integers<fold::Product<int64_t>>();
  if (kind == Kind::max || kind == Kind::argmax)
    return plain_integers<fold::Extreme<int64_t, true>>();
  return plain_integers<fold::Extreme<int64_t, false>>();
}

Folding<double> floating_folding(Kind kind, DType dtype) {
  using Product = fold::Product<double>;
  const DType element = is_exact_in(float32, dtype) ? float32 : float64;
  const FloatingLoops& loops = floating_loops(element);
  switch (kind) {
    case Kind::sum:
      return folding_of<fold::Sum<double>>(element, loops.sum);
    case Kind::prod:
      return folding_of<Product>(float64, plain_loop<Product, double>);
    case Kind::max:
    case Kind::argmax:
      return folding_of<fold::Extreme<double, true>>(element, loops.max);
    case Kind::min:
    case Kind::argmin:
      return folding_of<fold::Extreme<double, false>>(element, loops.min);
    default:
      return folding_of<fold::Moments>(element, loops.moments);
  }
}

[[gnu::noinline]] void run_planned(const kernel::Reduce& kernel, const View& in, const View& out) {
  const Plan plan({&in, &out}, kernel.kind == Kind::argmax || kernel.kind == Kind::argmin);
  // Narrower integers are exact as floats, so their extremes can use the SIMD loops.
  const bool accumulates = kernel.kind == Kind::sum || kernel.kind == Kind::prod;
  if (!is_exact_in(float64, in.dtype) || (accumulates && !is_floating_point(in.dtype))) {
    Reduction(kernel, plan, integer_folding(kernel.kind, in.dtype)).run();
  } else {
    Reduction(kernel, plan, floating_folding(kernel.kind, in.dtype)).run();
  }
}

}  // namespace

void run(const kernel::Reduce& kernel, const Operands& operands) {
  const View& in = operands.in();
  const View& out = operands.out();
  const bool is_one_block = out.numel == 1 && in.contiguous && in.numel <= max_run;
  if (!is_one_block || kernel.kind != Kind::sum || kernel.root ||
      !FloatAndDouble::contains(in.dtype)) {
    require_dtype<RealTypes>(operands.op, in.dtype);
    return run_planned(kernel, in, out);
  }
  // A small sum, such as a loss, takes less time than planning it would.
  double sum = 0;
  floating_loops(in.dtype).sum({in.data, 1, 0, in.numel, 1, 0}, {&sum, nullptr, nullptr});
  dispatch<FloatAndDouble>(operands.op, in.dtype,
                           [&]<class T>() { *out.as<T>() = static_cast<T>(sum / kernel.divisor); });
}

}  // namespace spool::detail::cpu
