// Cuts a reduction into tiles of outputs and chunks of terms, and those into blocks for the loops
// of reduce_loops.h. The cuts depend on the layout alone, so any thread count gives the same bits.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/fused/computed_terms.h>
#include <spool/backends/cpu/reduce/reduce_loops.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/reduce.h>
#include <spool/backends/math/loop_plan.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

namespace spool::detail::cpu {
namespace {

using Kind = kernel::Reduce::Kind;

constexpr int64_t max_tile = max_block_outputs;
/// The most elements that are converted or gathered at once.
constexpr int64_t max_staged = 4096;
/// The fewest elements that are worth a thread, and how many such tasks are enough.
constexpr int64_t task_elements = parallel_grain;
constexpr int64_t enough_tasks = 64;
/// A chunk with fewer terms would spend too much of its time on being merged.
constexpr int64_t min_chunk = 96;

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
    const bool along_terms =
        kept.sizes[0] == 1 ||
        (reduced.sizes[0] > 1 && std::abs(term_stride()) <= std::abs(output_stride()));
    const int64_t widest = along_terms
                               ? std::clamp<int64_t>(parallel_grain / reduced.sizes[0], 1, max_tile)
                               : max_tile;
    tiles_per_row = divide_up(kept.sizes[0], widest);
    tile_width = divide_up(kept.sizes[0], tiles_per_row);
    tiles = tiles_per_row * kept.count_from(1);
    if (in.numel >= 2 * task_elements) {
      const int64_t most = std::min(terms / min_chunk, terms * tile_width / task_elements);
      // A power of two divides evenly among the usual numbers of threads.
      chunks = static_cast<int64_t>(
          std::bit_floor<uint64_t>(std::max<int64_t>(1, std::min(most, enough_tasks / tiles))));
    }
  }

  int64_t output_stride() const { return kept.strides[0][0]; }
  int64_t out_stride() const { return kept.strides[0][1]; }
  int64_t term_stride() const { return reduced.strides[0][0]; }

  /// Whether the two innermost axes of a dense input are those that a block spans.
  bool has_innermost_blocks() const {
    return term_stride() == 1 ? kept.sizes[0] == 1 || output_stride() == reduced.sizes[0]
                              : output_stride() == 1 && term_stride() == kept.sizes[0];
  }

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
  int64_t tile_width;
  int64_t tiles_per_row;
  int64_t tiles;
  int64_t chunks = 1;
};

template <class A>
States<A> states_from(const States<A>& states, int64_t output) {
  return {states.values + output, states.extras + output, states.centers + output};
}

/// Runs the widest loop that fits a block whose elements the folding can read.
template <class A>
void fold_in_place(const Folding<A>& folding, const TermBlock& block, const States<A>& states) {
  if (block.term_stride == 1 && block.terms >= folding.lanes) return folding.along(block, states);
  const bool is_across = block.output_stride == 1 && block.outputs >= folding.lanes;
  (is_across ? folding.across : folding.strided)(block, states);
}

/// Folds a block through packed copies, whose rows lie along the terms or across the outputs.
template <class A>
void fold_staged(const Reader<A>& reader, const TermBlock& block, bool along,
                 const States<A>& states) {
  alignas(64) std::byte staged[max_staged * max_real_size];
  const int64_t length = along ? block.terms : block.outputs;
  const int64_t stride = along ? block.term_stride : block.output_stride;
  const int64_t lines = along ? block.outputs : block.terms;
  const int64_t line_stride = along ? block.output_stride : block.term_stride;
  for (int64_t first = 0; first < lines; first += max_staged / length) {
    const int64_t count = std::min(max_staged / length, lines - first);
    const int64_t together = line_stride == length * stride ? count : 1;
    for (int64_t line = 0; line < count; line += together) {
      const int64_t offset = (first + line) * line_stride * element_size(block.dtype);
      convert(reader.element, staged + line * length * element_size(reader.element), 1, block.dtype,
              static_cast<const std::byte*>(block.data) + offset, stride, together * length);
    }
    if (along) {
      fold_in_place(*reader.folding,
                    {staged, count, length, length, 1, block.first_position, reader.element,
                     block.reverses_order},
                    states_from(states, first));
    } else {
      fold_in_place(*reader.folding,
                    {staged, length, 1, count, length, block.first_position + first, reader.element,
                     block.reverses_order},
                    states);
    }
  }
}

/// For a packed block with few outputs: takes `rows` terms of each as so many more outputs.
template <class A>
void fold_interleaved(const Folding<A>& folding, TermBlock block, int64_t rows,
                      const States<A>& states) {
  alignas(64) A values[max_tile];
  TermBlock wide = block;
  wide.outputs = wide.term_stride = rows * block.outputs;
  wide.terms = block.terms / rows;
  std::fill_n(values, wide.outputs, folding.start.value);
  folding.across(wide, {values, nullptr, nullptr});
  for (int64_t row = 0; row < rows; ++row) {
    folding.merge(states, {values + row * block.outputs, nullptr, nullptr}, block.outputs);
  }
  block.terms %= rows;
  if (block.terms == 0) return;
  block.data = static_cast<const std::byte*>(block.data) +
               wide.terms * wide.outputs * element_size(block.dtype);
  fold_in_place(folding, block, states);
}

/// For packed rows that are shorter than a vector. Reducing a window at every element and keeping
/// those that are rows takes fewer instructions than transposing them.
template <class A>
void fold_short_rows(const Folding<A>& folding, const TermBlock& block, const States<A>& states) {
  const int64_t most = max_block_outputs / block.terms;
  TermBlock part = block;
  for (int64_t first = 0; first < block.outputs; first += most) {
    part.data =
        static_cast<const std::byte*>(block.data) + first * block.terms * element_size(block.dtype);
    part.outputs = std::min(most, block.outputs - first);
    (part.span() >= folding.lanes ? folding.across : folding.strided)(part,
                                                                      states_from(states, first));
  }
}

template <class A>
void fold_block(const Reader<A>& reader, const TermBlock& block, const States<A>& states) {
  const Folding<A>& folding = *reader.folding;
  const int64_t lanes = folding.lanes;
  const bool has_long_rows = block.terms >= lanes;
  const bool has_many_outputs = block.outputs >= lanes;
  if (block.dtype == reader.element) {
    const bool is_packed = block.output_stride == 1 && block.term_stride == block.outputs;
    if (is_packed && !folding.has_extra && block.outputs < 4 * lanes && block.terms >= 16 * lanes) {
      return fold_interleaved(folding, block, std::min(lanes, max_tile / block.outputs), states);
    }
    const bool is_rows = block.term_stride == 1 && block.output_stride == block.terms;
    if (is_rows && !has_long_rows && !folding.has_centers) {
      return fold_short_rows(folding, block, states);
    }
    const bool fits =
        (block.term_stride == 1 && has_long_rows) || (block.output_stride == 1 && has_many_outputs);
    if (fits || std::max(block.terms, block.outputs) < std::max<int64_t>(lanes, 16)) {
      return fold_in_place(folding, block, states);
    }
  }
  const bool along = has_long_rows && has_many_outputs
                         ? std::abs(block.term_stride) <= std::abs(block.output_stride)
                         : block.terms >= block.outputs;
  fold_staged(reader, block, along, states);
}

/// A lane's share of the terms can leave the range of a double though the running product does not,
/// as with 2, 0.5, 2, 0.5... So a product that leaves it, other than by a 0, is redone in order.
void multiply_block(const Reader<double>& reader, const TermBlock& block,
                    const States<double>& states) {
  // So few floats cannot leave it.
  if (block.terms <= 6 && block.dtype != float64) return fold_block(reader, block, states);
  double* const products = states.values;
  double before[max_tile];
  std::copy_n(products, block.outputs, before);
  fold_block(reader, block, states);
  if (std::all_of(products, products + block.outputs, [](double x) { return std::isnormal(x); })) {
    return;
  }
  int64_t nonzero[max_tile];
  std::fill_n(nonzero, block.outputs, 0);
  fold_block(integer_reader(Kind::count_nonzero, block.dtype), block, {nonzero, nullptr, nullptr});
  for (int64_t i = 0; i < block.outputs; ++i) {
    // A sum, since a branch on whether there are zeros would be mispredicted in a mask.
    const auto zeros = static_cast<double>(block.terms - nonzero[i]);
    if (std::isnormal(products[i] + zeros)) continue;
    if (std::fpclassify(products[i]) == std::fpclassify(before[i])) continue;
    double terms[max_staged];
    convert(float64, terms, 1, block.dtype,
            static_cast<const std::byte*>(block.data) +
                i * block.output_stride * element_size(block.dtype),
            block.term_stride, block.terms);
    products[i] = std::accumulate(terms, terms + block.terms, before[i], std::multiplies());
  }
}

template <class A>
class Reduction {
 public:
  /// With a `program`, the input is what that computes.
  Reduction(const kernel::Reduce& kernel, const Plan& plan, const Reader<A>& reader,
            const Program* program)
      : kernel_(kernel),
        plan_(plan),
        reader_(reader),
        folding_(*reader.folding),
        program_(program) {}

  void run() const {
    if (plan_.chunks > 1) return run_in_chunks();
    const int64_t grain =
        plan_.tiles == 1 ? 1 : divide_up(task_elements, plan_.tile_width * plan_.terms);
    share(plan_.tiles, grain, [&](int64_t begin, int64_t end, ComputedTerms* computed) {
      alignas(64) A values[max_tile], extras[max_tile], centers[max_tile];
      const States<A> states = {values, extras, centers};
      for (int64_t number = begin; number < end; ++number) {
        const Tile tile = plan_.tile(number);
        for (int pass = 0; pass < passes(); ++pass) {
          choose_centers(tile, pass, values, centers, computed);
          fold_terms(tile, 0, plan_.terms, states, computed);
        }
        finish(tile, states);
      }
    });
  }

 private:
  /// `parallel_for`, with each thread's computed terms, or null.
  template <class Body>
  void share(int64_t count, int64_t grain, const Body& body) const {
    if (program_ == nullptr) {
      return parallel_for(count, grain,
                          [&](int64_t begin, int64_t end) { body(begin, end, nullptr); });
    }
    parallel_for(count, grain, [&](int64_t begin, int64_t end) {
      ComputedTerms computed(*program_);
      body(begin, end, &computed);
    });
  }

  /// The `block` that starts `offset` elements into the input.
  TermBlock locate(TermBlock block, int64_t offset, ComputedTerms* computed) const {
    if (computed != nullptr) return computed->compute(block, offset);
    block.data = plan_.in.data + offset * element_size(block.dtype);
    return block;
  }

  bool reverses_order() const { return kernel_.kind == Kind::min || kernel_.kind == Kind::argmin; }

  // Rounding errors grow with the length of a block, fastest in the moments. Integers have none.
  int64_t longest_block() const {
    const bool is_read_in_place = plan_.in.dtype == reader_.element && plan_.term_stride() == 1;
    if (std::is_integral_v<A> && is_read_in_place) return max_block_terms;
    return folding_.has_centers ? max_staged / 2 : max_staged;
  }

  static int64_t most_terms_for(int64_t outputs) {
    return max_block_elements / static_cast<int64_t>(std::bit_ceil<uint64_t>(outputs));
  }

  /// Sets `states` to the fold of the tile's terms from `begin` to `end`.
  void fold_terms(const Tile& tile, int64_t begin, int64_t end, const States<A>& states,
                  ComputedTerms* computed) const {
    fill(states.values, tile.outputs, folding_.start.value);
    if (folding_.has_extra) fill(states.extras, tile.outputs, folding_.start.extra);
    const int64_t longest = std::min(longest_block(), most_terms_for(tile.outputs));
    const int64_t length = plan_.reduced.sizes[0];
    int64_t line = begin < length ? 0 : begin / length;
    for (int64_t position = begin; position < end;) {
      const int64_t done = position - line * length;
      const int64_t count = std::min({longest, length - done, end - position});
      int64_t line_offset[1];
      plan_.reduced.locate(1, line, line_offset);
      const int64_t offset = tile.in_offset + line_offset[0] + done * plan_.term_stride();
      const TermBlock block = {nullptr,        tile.outputs,        plan_.output_stride(),
                               count,          plan_.term_stride(), position,
                               plan_.in.dtype, reverses_order()};
      fold(locate(block, offset, computed), states);
      position += count;
      if (done + count == length) ++line;
    }
  }

  void fold(const TermBlock& block, const States<A>& states) const {
    if constexpr (std::is_same_v<A, double>) {
      if (kernel_.kind == Kind::prod) return multiply_block(reader_, block, states);
    }
    fold_block(reader_, block, states);
  }

  // States come in whole cache lines, and a fixed count is what lets the compiler vectorise.
  template <class Function>
  static void update(A* values, int64_t count, const Function& function) {
    for (int64_t at = 0; at < count; at += 8) {
      for (int64_t i = 0; i < 8; ++i) values[at + i] = function(values[at + i]);
    }
  }

  static void fill(A* values, int64_t count, A value) {
    if (count <= 64) return update(values, count, [value](const A&) { return value; });
    // A copy has the widest vectors.
    convert(dtype_of<A>, values, 1, dtype_of<A>, &value, 0, divide_up(count, 8) * 8);
  }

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
      return chunk == plan_.chunks ? plan_.terms : chunk * (plan_.terms / plan_.chunks) / 16 * 16;
    };

    for (int pass = 0; pass < passes(); ++pass) {
      share(plan_.tiles, plan_.tiles, [&](int64_t begin, int64_t end, ComputedTerms* computed) {
        for (int64_t number = begin; number < end; ++number) {
          choose_centers(plan_.tile(number), pass, states_of(0, number).values, centers_of(number),
                         computed);
        }
      });
      share(tasks, 1, [&](int64_t begin, int64_t end, ComputedTerms* computed) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t chunk = task / plan_.tiles;
          const int64_t number = task % plan_.tiles;
          fold_terms(plan_.tile(number), start_of(chunk), start_of(chunk + 1),
                     states_of(chunk, number), computed);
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

  void choose_centers(const Tile& tile, int pass, const A* distances, A* centers,
                      ComputedTerms* computed) const {
    if (kernel_.kind != Kind::sum_of_squared_deviations) return;
    if (pass == 0) {
      const DType dtype = plan_.in.dtype;
      const TermBlock first_terms = locate(
          {nullptr, tile.outputs, plan_.output_stride(), 1, plan_.term_stride(), 0, dtype, false},
          tile.in_offset, computed);
      convert(float64, centers, 1, dtype, first_terms.data, first_terms.output_stride,
              tile.outputs);
    } else {
      for (int64_t i = 0; i < tile.outputs; ++i) centers[i] += distances[i] / plan_.terms;
    }
  }

  void finish(const Tile& tile, const States<A>& states) const {
    const Kind kind = kernel_.kind;
    A* results = folding_.has_extra ? states.extras : states.values;
    if (kind == Kind::min) update(results, tile.outputs, [](A x) { return reverse_order(x); });
    if constexpr (std::is_same_v<A, double>) {
      for (int64_t i = 0; kind == Kind::sum_of_squared_deviations && i < tile.outputs; ++i) {
        const double excess =
            states.values[i] * (states.values[i] / static_cast<double>(plan_.terms));
        const bool overflowed = std::isinf(results[i]) && std::isfinite(states.values[i]);
        if (!overflowed) results[i] = std::max(results[i] - excess, 0.0);
      }
      if (kernel_.repeats != 1 || kernel_.divisor != 1) {
        const double repeats = kernel_.repeats, divisor = kernel_.divisor;
        update(results, tile.outputs, [=](double x) { return x * repeats / divisor; });
      }
      for (int64_t i = 0; kernel_.root && i < tile.outputs; ++i) results[i] = std::sqrt(results[i]);
    }
    convert(plan_.out.dtype, plan_.out.data + tile.out_offset * element_size(plan_.out.dtype),
            plan_.out_stride(), dtype_of<A>, results, 1, tile.outputs);
  }

  const kernel::Reduce& kernel_;
  const Plan& plan_;
  Reader<A> reader_;
  const Folding<A>& folding_;
  const Program* program_;
};

Plan plan_for(const kernel::Reduce& kernel, const View& in, const View& out) {
  return {{&in, &out}, kernel.kind == Kind::argmax || kernel.kind == Kind::argmin};
}

void run_plan(const kernel::Reduce& kernel, const Plan& plan, const Program* program) {
  const DType dtype = plan.in.dtype;
  if (kernel.kind == Kind::count_nonzero || !is_floating_point(dtype)) {
    Reduction(kernel, plan, integer_reader(kernel.kind, dtype), program).run();
  } else {
    Reduction(kernel, plan, floating_reader(kernel.kind, dtype), program).run();
  }
}

[[gnu::noinline]] void run_planned(const kernel::Reduce& kernel, const View& in, const View& out) {
  run_plan(kernel, plan_for(kernel, in, out), nullptr);
}

}  // namespace

void run(const kernel::Reduce& kernel, const Operands& operands) {
  const View& in = operands.in();
  const View& out = operands.out();
  const bool is_one_block = out.numel == 1 && in.contiguous && in.numel <= max_staged;
  if (!is_one_block || kernel.kind != Kind::sum || kernel.root ||
      !FloatAndDouble::contains(in.dtype)) {
    require_dtype<RealTypes>(operands.op, in.dtype);
    return run_planned(kernel, in, out);
  }
  // A small sum, such as a loss, takes less time than planning it would.
  double sum = 0;
  fold_in_place(*floating_reader(Kind::sum, in.dtype).folding,
                {in.data, 1, 0, in.numel, 1, 0, in.dtype, false}, {&sum, nullptr, nullptr});
  dispatch<FloatAndDouble>(operands.op, in.dtype, [&]<class T>() {
    *out.as<T>() = static_cast<T>(sum * kernel.repeats / kernel.divisor);
  });
}

void run(const kernel::FusedReduce& kernel, const Operands& operands) {
  View values = *kernel.values;
  const View* const stored = &values;
  const Operands of_values = {operands.op, &stored, 1, operands.inputs, operands.input_count};
  const Plan plan = plan_for(kernel.reduce, values, operands.out());
  // Each output's center is computed alone, which only a long row repays.
  const bool has_many_centers = kernel.reduce.kind == Kind::sum_of_squared_deviations &&
                                plan.output_stride() != 1 && plan.terms < 512;
  if (values.numel > max_staged && plan.has_innermost_blocks() && !has_many_centers) {
    const Program program(kernel.program, of_values);
    if (!program.transposes()) return run_plan(kernel.reduce, plan, &program);
  }
  // Blocks would be computed in short pieces, so storing all the values takes less time.
  const Scratch<std::byte> memory(values.numel * element_size(values.dtype));
  values.data = memory.data();
  run(kernel.program, of_values);
  run(kernel.reduce, {operands.op, operands.outputs, 1, &stored, 1});
}

}  // namespace spool::detail::cpu
