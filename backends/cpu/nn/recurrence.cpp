// A whole sequence of recurrent steps. The weight is packed once, in panels that each serve a block
// of hidden units, and the cell's formulas run on each tile of the product while it is in cache.

#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/nn/optional_operands.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/staged.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/matmul.h>
#include <spool/backends/kernels/recurrence.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/nn/recurrence.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/gemm/rectify-inl.h>
#include <spool/backends/cpu/simd/math-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using Cell = kernel::Recurrence::Cell;

/// The largest tile of a product.
constexpr int64_t tile_rows = 48;
constexpr int64_t tile_columns = 64;

/// Some sequences, and the units of one panel, at one step.
struct Tile {
  int64_t step;
  int64_t panel;
  int64_t first_row;
  int64_t rows;
};

/// The sizes of a recurrence, and how its hidden units are cut into panels.
struct Sizes {
  Sizes(const kernel::Recurrence& kernel, int64_t length, int64_t batch, int64_t hidden)
      : length(length),
        batch(batch),
        hidden(hidden),
        gates(kernel::gate_count(kernel.cell)),
        is_forward(kernel.pass == kernel::Pass::forward),
        units(is_forward && gates > 1 ? tile_columns / 4 : tile_columns),
        columns(is_forward ? gates * units : units),
        depth(is_forward ? hidden : gates * hidden),
        panels(ceil_div(hidden, units)),
        panel_size(round_up(depth, 16) * columns) {}

  /// Where a sequence's row lies among those of all the steps.
  int64_t row_at(int64_t step, int64_t row) const { return step * batch + row; }
  int64_t units_in(int64_t panel) const { return std::min(units, hidden - panel * units); }

  int64_t length, batch, hidden, gates;
  bool is_forward;
  /// A panel is `depth` by `columns`, and serves `units` hidden units.
  int64_t units, columns, depth, panels, panel_size;
};

/// A row of the panel has the weights of one h for each gate of its units.
template <class T>
void pack_forward(const Sizes& sizes, const View& weight, int64_t panel, T* to) {
  const int64_t hidden = sizes.hidden;
  const Staged<T> rows(weight, {hidden, lanes<T>});
  for (int64_t column = 0; column < sizes.columns; column += lanes<T>) {
    const int64_t unit = std::min(panel * sizes.units + column % sizes.units, hidden);
    const int64_t count = std::min<int64_t>(lanes<T>, hidden - unit);
    const int64_t first = column / sizes.units * hidden + std::min(unit, hidden - 1);
    const T* from = rows.load(first * hidden, hidden, std::max<int64_t>(count, 1));
    for (int64_t k = 0; k < hidden; k += lanes<T>) {
      pack_square(from + k, hidden, count, std::min<int64_t>(lanes<T>, hidden - k),
                  to + k * sizes.columns + column, sizes.columns);
    }
  }
}

template <class T>
void pack_backward(const Sizes& sizes, const View& weight, int64_t panel, T* to) {
  const int64_t units = sizes.units_in(panel);
  const Staged<T> row(weight, {units});
  for (int64_t k = 0; k < sizes.depth; ++k, to += sizes.columns) {
    const T* from = row.load(k * sizes.hidden + panel * sizes.units, units);
    for_each_vector<T>(0, units, [&](int64_t j, auto part) HWY_ATTR {
      hn::Store(part.load(from + j), Tag<T>(), to + j);
    });
  }
}

template <class T>
void pack(const Sizes& sizes, const View& weight, T* packed) {
  parallel_for(sizes.panels, grain_for(sizes.panel_size), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      (sizes.is_forward ? pack_forward<T> : pack_backward<T>)(sizes, weight, i,
                                                              packed + i * sizes.panel_size);
    }
  });
}

/// Prefetches a tile's units in an operand, if that is present, from `row` of all the steps. They
/// are short runs that lie far apart, which the hardware would fetch one at a time. GCC drops a
/// call to a function that only prefetches, so this and its callers are inlined.
HWY_INLINE void prefetch_units(const View* view, const Sizes& sizes, const Tile& tile,
                               int64_t row) {
  if (view == nullptr) return;
  const int64_t size = element_size(view->dtype);
  const int64_t gates = view->shape.back() == sizes.hidden ? 1 : sizes.gates;
  const int64_t stride = sizes.hidden * size;
  const int64_t bytes = sizes.units_in(tile.panel) * size;
  const std::byte* run = view->data + row * gates * stride + tile.panel * sizes.units * size;
  for (int64_t i = 0; i < tile.rows * gates; ++i, run += stride) {
    for (int64_t at = 0; at < bytes; at += cache_line) __builtin_prefetch(run + at, 0, 2);
    if (stride % cache_line != 0) __builtin_prefetch(run + bytes - 1, 0, 2);
  }
}

template <class T>
HWY_INLINE Vec<T> sigmoid(Vec<T> x) {
  const Vec<T> one = hn::Set(Tag<T>(), 1);
  return hn::Div(one, hn::Add(one, vector_exp(hn::Neg(x))));
}

/// `grad` times the slope of the sigmoid or tanh that gave `y`.
template <class V>
HWY_INLINE V through_sigmoid(V grad, V y) {
  return hn::Mul(hn::Mul(grad, hn::Sub(hn::Set(hn::DFromV<V>(), 1), y)), y);
}
template <class V>
HWY_INLINE V through_tanh(V grad, V y) {
  return hn::Mul(grad, hn::NegMulAdd(y, y, hn::Set(hn::DFromV<V>(), 1)));
}

template <class T>
class Forward {
 public:
  Forward(Cell cell, const Sizes& sizes, const Operands& operands)
      : cell_(cell),
        sizes_(sizes),
        operands_(operands),
        narrow_(is_half(operands.out().dtype) ? converter(operands.out().dtype, dtype_of<T>)
                                              : nullptr),
        last_two_(narrow_ != nullptr ? 2 * sizes.batch * sizes.hidden : 0) {}

  int64_t steps() const { return sizes_.length; }

  /// The h before the tile's step.
  const T* left_factor(const Tile& tile) const {
    return tile.step == 0 ? input<T>(operands_, 2) + tile.first_row * sizes_.hidden
                          : h_after(tile.step - 1, tile.first_row);
  }

  HWY_INLINE void prefetch(const Tile& tile) const {
    for (const size_t i : {4, 0, 2, 3}) {
      prefetch_units(operands_.outputs[i], sizes_, tile, sizes_.row_at(tile.step, tile.first_row));
    }
  }

  void finish(const Tile& tile, const T* products) const {
    const Tag<T> d;
    const Cell cell = cell_;
    const Sizes sizes = sizes_;
    const int64_t hidden = sizes.hidden;
    const T* bias = input<T>(operands_, 1);
    const T* h_before = left_factor(tile);
    T* h_row = h_after(tile.step, tile.first_row);
    T* c_after = output<T>(operands_, 1);
    const T* c_before = tile.step == 0 ? input<T>(operands_, 3) : c_after;
    T* previous = output<T>(operands_, 2);
    T* kept = output<T>(operands_, 3);
    T* all_gates = output<T>(operands_, 4);
    const int64_t units = sizes.units_in(tile.panel);
    for (int64_t i = 0; i < tile.rows;
         ++i, products += sizes.columns, h_before += hidden, h_row += hidden) {
      const int64_t row = sizes.row_at(tile.step, tile.first_row + i);
      for (int64_t j = 0; j < units; j += lanes<T>) {
        const Tail<T> part(std::min<int64_t>(lanes<T>, units - j));
        const int64_t unit = tile.panel * sizes.units + j;
        const int64_t at = row * hidden + unit;
        T* gates = all_gates + row * sizes.gates * hidden + unit;
        const auto product = [&](int64_t gate) HWY_ATTR {
          const Vec<T> sum = hn::Load(d, products + gate * sizes.units + j);
          return bias == nullptr ? sum : hn::Add(sum, part.load(bias + gate * hidden + unit));
        };
        const auto total = [&](int64_t gate) HWY_ATTR {
          return hn::Add(part.load(gates + gate * hidden), product(gate));
        };
        const auto save = [&](int64_t gate, Vec<T> activation) HWY_ATTR {
          if (previous != nullptr) part.store(activation, gates + gate * hidden);
          return activation;
        };
        Vec<T> h;
        if (cell == Cell::lstm) {
          const int64_t state = (tile.first_row + i) * hidden + unit;
          const Vec<T> old = part.load(c_before + state);
          const Vec<T> in = sigmoid<T>(total(0)), forget = sigmoid<T>(total(1));
          const Vec<T> candidate = vector_tanh(total(2)), out = sigmoid<T>(total(3));
          const Vec<T> c =
              hn::MulAdd(save(1, forget), old, hn::Mul(save(0, in), save(2, candidate)));
          part.store(c, c_after + state);
          if (kept != nullptr) part.store(old, kept + at);
          h = hn::Mul(save(3, out), vector_tanh(c));
        } else if (cell == Cell::gru) {
          const Vec<T> reset = sigmoid<T>(total(0)), update = sigmoid<T>(total(1));
          const Vec<T> candidate =
              vector_tanh(hn::MulAdd(save(0, reset), product(2), part.load(gates + 2 * hidden)));
          if (kept != nullptr) part.store(product(2), kept + at);
          h = hn::MulAdd(save(1, update), hn::Sub(part.load(h_before + unit), candidate),
                         save(2, candidate));
        } else {
          const Vec<T> sum = total(0);
          h = save(0, cell == Cell::tanh ? vector_tanh(sum) : rectified(sum));
        }
        part.store(h, h_row + unit);
        if (previous != nullptr) part.store(part.load(h_before + unit), previous + at);
      }
      if (const int64_t first = tile.panel * sizes.units; narrow_ != nullptr) {
        narrow_(operands_.out().as<uint16_t>() + row * hidden + first, h_row + first, units);
      }
    }
  }

 private:
  T* h_after(int64_t step, int64_t row) const {
    return narrow_ != nullptr ? &last_two_[sizes_.row_at(step % 2, row) * sizes_.hidden]
                              : output<T>(operands_, 0) + sizes_.row_at(step, row) * sizes_.hidden;
  }

  Cell cell_;
  Sizes sizes_;
  const Operands& operands_;
  /// Null unless y holds halves. The state is a running sum, so it is then kept apart, unrounded.
  Converter narrow_;
  Scratch<T> last_two_;
};

/// Its steps count from the end of the sequence, and one more gives the gradient of the first h.
/// Until then `grad_h` holds what a GRU passes back around the product.
template <class T>
class Backward {
 public:
  Backward(Cell cell, const Sizes& sizes, const Operands& operands)
      : cell_(cell), sizes_(sizes), operands_(operands) {}

  int64_t steps() const { return sizes_.length + 1; }

  HWY_INLINE void prefetch(const Tile& tile) const {
    if (tile.step == sizes_.length) return;
    const View* const* in = operands_.inputs;
    const View* const* out = operands_.outputs;
    for (const View* view :
         {in[1], in[5], in[4], cell_ == Cell::gru ? in[3] : nullptr, out[0], out[3]}) {
      prefetch_units(view, sizes_, tile,
                     sizes_.row_at(sizes_.length - 1 - tile.step, tile.first_row));
    }
  }

  /// The gradient of the next step's products, or null at the end of the sequence.
  const T* left_factor(const Tile& tile) const {
    if (tile.step == 0) return nullptr;
    return output<T>(operands_, cell_ == Cell::gru ? 3 : 0) +
           sizes_.row_at(sizes_.length - tile.step, tile.first_row) * sizes_.depth;
  }

  void finish(const Tile& tile, const T* products) const {
    const Tag<T> d;
    const Cell cell = cell_;
    const Sizes sizes = sizes_;
    const int64_t hidden = sizes.hidden;
    const Staged<T> grads_of_y(operands_.in(1), {sizes.units});
    const T* previous = input<T>(operands_, 3);
    const T* kept = input<T>(operands_, 4);
    const T* all_gates = input<T>(operands_, 5);
    T* grad_inputs = output<T>(operands_, 0);
    T* grad_h = output<T>(operands_, 1);
    T* grad_c = output<T>(operands_, 2);
    const T* grad_later_c = tile.step == 0 ? input<T>(operands_, 2) : grad_c;
    T* grad_products = output<T>(operands_, 3);
    const int64_t units = sizes.units_in(tile.panel);
    for (int64_t i = 0; i < tile.rows; ++i, products += sizes.columns) {
      const int64_t row = sizes.row_at(sizes.length - 1 - tile.step, tile.first_row + i);
      const T* grad_y = tile.step == sizes.length
                            ? nullptr
                            : grads_of_y.load(row * hidden + tile.panel * sizes.units, units);
      for (int64_t j = 0; j < units; j += lanes<T>) {
        const Tail<T> part(std::min<int64_t>(lanes<T>, units - j));
        const int64_t unit = tile.panel * sizes.units + j;
        const int64_t state = (tile.first_row + i) * hidden + unit;
        Vec<T> grad = tile.step == 0 ? hn::Zero(d) : hn::Load(d, products + j);
        if (cell == Cell::gru && tile.step > 0) grad = hn::Add(grad, part.load(grad_h + state));
        if (tile.step == sizes.length) {
          part.store(grad, grad_h + state);
          continue;
        }
        const int64_t at = row * hidden + unit;
        const int64_t first_gate = row * sizes.depth + unit;
        const auto gate = [&](int64_t number) HWY_ATTR {
          return part.load(all_gates + first_gate + number * hidden);
        };
        const auto put = [&](T* grads, int64_t number, Vec<T> value)
                             HWY_ATTR { part.store(value, grads + first_gate + number * hidden); };
        grad = hn::Add(grad, part.load(grad_y + j));
        if (cell == Cell::lstm) {
          const Vec<T> in = gate(0), forget = gate(1), candidate = gate(2), out = gate(3);
          const Vec<T> old = part.load(kept + at);
          const Vec<T> squashed = vector_tanh(hn::MulAdd(forget, old, hn::Mul(in, candidate)));
          const Vec<T> of_c =
              hn::Add(part.load(grad_later_c + state), through_tanh(hn::Mul(grad, out), squashed));
          put(grad_inputs, 0, through_sigmoid(hn::Mul(of_c, candidate), in));
          put(grad_inputs, 1, through_sigmoid(hn::Mul(of_c, old), forget));
          put(grad_inputs, 2, through_tanh(hn::Mul(of_c, in), candidate));
          put(grad_inputs, 3, through_sigmoid(hn::Mul(grad, squashed), out));
          part.store(hn::Mul(of_c, forget), grad_c + state);
        } else if (cell == Cell::gru) {
          const Vec<T> reset = gate(0), update = gate(1), candidate = gate(2);
          const Vec<T> of_candidate = through_tanh(hn::NegMulAdd(grad, update, grad), candidate);
          const Vec<T> of_reset =
              through_sigmoid(hn::Mul(of_candidate, part.load(kept + at)), reset);
          const Vec<T> of_update =
              through_sigmoid(hn::Mul(grad, hn::Sub(part.load(previous + at), candidate)), update);
          for (T* grads : {grad_inputs, grad_products}) {
            put(grads, 0, of_reset);
            put(grads, 1, of_update);
          }
          put(grad_inputs, 2, of_candidate);
          put(grad_products, 2, hn::Mul(of_candidate, reset));
          part.store(hn::Mul(grad, update), grad_h + state);
        } else if (cell == Cell::tanh) {
          put(grad_inputs, 0, through_tanh(grad, gate(0)));
        } else {
          put(grad_inputs, 0, hn::IfThenZeroElse(hn::Le(gate(0), hn::Zero(d)), grad));
        }
      }
    }
  }

 private:
  Cell cell_;
  Sizes sizes_;
  const Operands& operands_;
};

/// The tiles depend on the sizes alone, so the thread count changes no bit.
template <class T, class Pass>
void run_steps(const Pass& pass, const Sizes& sizes, const T* packed) {
  const auto run_tile = [&](const Tile& tile) HWY_ATTR {
    HWY_ALIGN_MAX T products[tile_rows * tile_columns];
    pass.prefetch(tile);
    if (const T* left = pass.left_factor(tile)) {
      const int64_t columns = sizes.columns > sizes.units
                                  ? sizes.columns
                                  : round_up(sizes.units_in(tile.panel), lanes<T>);
      multiply(Gemm<T>{tile.rows,
                       columns,
                       sizes.depth,
                       {left, sizes.depth, 1},
                       {&packed[tile.panel * sizes.panel_size], sizes.columns, 1},
                       products,
                       sizes.columns});
    }
    pass.finish(tile, products);
  };

  // Sequences are independent, so if each core can cache the whole weight, none waits for another.
  constexpr int64_t cached_bytes = int64_t{384} * 1024;
  if (sizes.batch >= 8 && sizes.panels * sizes.panel_size * int64_t{sizeof(T)} <= cached_bytes) {
    const int64_t rows = sizes.batch >= 32 ? 16 : 4;
    const int64_t cost =
        sizes.length * sizes.panels * product_cost(rows, sizes.columns, sizes.depth);
    parallel_for(ceil_div(sizes.batch, rows), grain_for(cost), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin * rows; row < end * rows; row += rows) {
        for (int64_t step = 0; step < pass.steps(); ++step) {
          for (int64_t panel = 0; panel < sizes.panels; ++panel) {
            run_tile({step, panel, row, std::min(rows, sizes.batch - row)});
          }
        }
      }
    });
    return;
  }
  const int64_t rows = ceil_div(sizes.batch, ceil_div(sizes.batch, tile_rows));
  const int64_t strips = ceil_div(sizes.batch, rows);
  const int64_t grain = grain_for(product_cost(rows, sizes.columns, sizes.depth));
  const int64_t tiles = sizes.panels * strips;
  const int64_t shares = std::clamp<int64_t>(tiles / grain, 1, available_threads());
  for (int64_t step = 0; step < pass.steps(); ++step) {
    parallel_for(shares, 1, [&](int64_t begin, int64_t end) {
      const int64_t first = tiles * begin / shares;
      const int64_t count = tiles * end / shares - first;
      for (int64_t done = 0; done < count; ++done) {
        // Back and forth, so that a step starts with the panels that are still in the cache.
        const int64_t i = first + (step % 2 == 0 ? done : count - 1 - done);
        const int64_t row = i % strips * rows;
        run_tile({step, i / strips, row, std::min(rows, sizes.batch - row)});
      }
    });
  }
}

}  // namespace

void recurrence(const kernel::Recurrence& kernel, const Operands& operands) {
  const View& weight = operands.in();
  const Sizes sizes(kernel, operands.out().shape[0], operands.out().shape[1], weight.shape[1]);
  dispatch_widened(operands.op, weight.dtype, [&]<class T>() HWY_ATTR {
    const T* given = sizes.is_forward ? input<T>(operands, 4) : nullptr;
    const Scratch<T> fresh(given != nullptr ? 0 : sizes.panels * sizes.panel_size);
    if (given == nullptr) pack(sizes, weight, fresh.data());
    const T* packed = given != nullptr ? given : fresh.data();
    if (sizes.is_forward) {
      run_steps(Forward<T>(kernel.cell, sizes, operands), sizes, packed);
    } else {
      run_steps(Backward<T>(kernel.cell, sizes, operands), sizes, packed);
    }
  });
}

int64_t size_when_packed(Cell cell, int64_t hidden) {
  const Sizes sizes({cell}, 0, 0, hidden);
  return sizes.panels * sizes.panel_size;
}

void pack_weight(Cell cell, const Operands& operands) {
  dispatch_widened(operands.op, operands.in().dtype, [&]<class T>() HWY_ATTR {
    // Padding that no product reads is an output too, which the NaN guard looks at.
    std::fill_n(operands.out().as<T>(), operands.out().numel, T{0});
    pack(Sizes({cell}, 0, 0, operands.in().shape[1]), operands.in(), operands.out().as<T>());
  });
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(recurrence);
HWY_EXPORT(size_when_packed);
HWY_EXPORT(pack_weight);

int64_t packed_size(const kernel::PackRecurrence& kernel, int64_t hidden) {
  return HWY_DYNAMIC_DISPATCH(size_when_packed)(kernel.cell, hidden);
}

void run(const kernel::PackRecurrence& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(pack_weight)(kernel.cell, operands);
}

void run(const kernel::Recurrence& kernel, const Operands& operands) {
  HWY_DYNAMIC_DISPATCH(recurrence)(kernel, operands);
}

}  // namespace spool::detail::cpu
#endif
