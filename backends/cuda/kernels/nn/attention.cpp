// kernel::BlockAttention. A block has some rows of some runs of queries, and every key that they
// see, so its softmax is complete and the backward pass needs nothing but the operands. cuBLAS
// multiplies the operands as they are stored, and writes scores and gradients in the wider dtype.

#include <spool/backends/cuda/kernels/nn/attention_rows.h>
#include <spool/backends/cuda/kernels/steps.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/cuda/vendor/library_calls.h>
#include <spool/backends/kernels/block_attention.h>

#include <algorithm>

namespace spool::detail::gpu {
namespace {

/// The positions from `first` on.
struct AttentionSpan {
  int64_t first;
  int64_t count;
};

/// Row-major matrices along two batch axes, or their transposes.
struct MatrixBatch {
  std::byte* data;
  DType dtype;
  int64_t outer, inner, rows, columns;
  int64_t outer_stride, inner_stride, leading;
  bool transposed = false;

  /// Of a view [outer, inner, rows, columns].
  static MatrixBatch of(const View& x) {
    const Shape& sizes = x.shape;
    const auto stride = [&](int axis, int64_t if_alone) {
      return sizes[axis] == 1 ? if_alone : x.strides[axis];
    };
    return {x.data,   x.dtype,      sizes[0],     sizes[1],           sizes[2],
            sizes[3], stride(0, 0), stride(1, 0), stride(2, sizes[3])};
  }

  /// As many matrices as these, one after another at `first`.
  MatrixBatch packed(void* first, DType type, int64_t height, int64_t width, int64_t pitch) const {
    return {static_cast<std::byte*>(first), type,           outer, inner, height, width,
            inner * height * pitch,         height * pitch, pitch};
  }

  MatrixBatch part(AttentionSpan outers, AttentionSpan inners, AttentionSpan lines) const {
    const int64_t offset =
        outers.first * outer_stride + inners.first * inner_stride + lines.first * leading;
    return {data + offset * element_size(dtype),
            dtype,
            outers.count,
            inners.count,
            lines.count,
            columns,
            outer_stride,
            inner_stride,
            leading};
  }

  MatrixBatch t() const {
    MatrixBatch flipped = *this;
    flipped.transposed = !transposed;
    return flipped;
  }

  bool has_one_stride() const { return outer_stride == inner * inner_stride; }
};

/// c = alpha a b, or c += that. cuBLAS walks one batch axis, so where the two do not merge, each
/// index of the shorter one takes a call.
void multiply_batches(OpContext& context, const MatrixBatch& c, const MatrixBatch& a,
                      const MatrixBatch& b, bool tf32, double alpha = 1, bool accumulate = false) {
  const bool merges = a.has_one_stride() && b.has_one_stride() && c.has_one_stride();
  const bool walks_inner = merges || c.inner >= c.outer;
  const int64_t calls = merges ? 1 : std::min(c.outer, c.inner);
  for (int64_t call = 0; call < calls; ++call) {
    const auto matrix = [&](const MatrixBatch& x) {
      const int64_t offset = call * (walks_inner ? x.outer_stride : x.inner_stride);
      return GemmCall::Matrix{x.data + offset * element_size(x.dtype), x.transposed, x.leading,
                              walks_inner ? x.inner_stride : x.outer_stride};
    };
    // As in `gemm_call`, this is c^T = b^T a^T.
    platform::gemm(context, {.dtype = a.dtype,
                             .c_dtype = c.dtype,
                             .tf32 = tf32,
                             .accumulate = accumulate,
                             .batch = c.outer * c.inner / calls,
                             .m = c.columns,
                             .n = c.rows,
                             .k = a.transposed ? a.rows : a.columns,
                             .a = matrix(b),
                             .b = matrix(a),
                             .c = matrix(c),
                             .alpha = alpha});
  }
}

/// Tensor cores want rows of halves that start on 16 bytes.
int64_t score_pitch(int64_t keys) { return divide_up(keys, 8) * 8; }

/// The most runs of a block, and the most rows of each.
struct AttentionBlockSize {
  int64_t runs;
  int64_t rows;
};

/// `keys` are those that some row sees, and `elements` counts the query's, key's and value's.
AttentionBlockSize choose_attention_block(int64_t runs, int64_t rows, int64_t keys, bool causal,
                                          int64_t elements, int64_t resident_threads) {
  // With fewer scores than this, a kernel takes no longer than its launch.
  const int64_t least = 8 * resident_threads;
  // The product with the values has a tile for every hundred rows or so, however many keys there
  // are. So to fill the device a block grows with the keys, up to a limit.
  const int64_t wanted = std::clamp<int64_t>(keys / 16, 64, 512) * resident_threads;
  const int64_t budget = std::max(least, std::min(wanted, 4 * elements));
  const int64_t pitch = score_pitch(keys);

  int64_t height = std::max<int64_t>(budget / pitch, 1);
  // Eight steps skip 7/8 of the scores above the diagonal.
  if (causal) height = std::min(height, std::max({rows / 8, least / (runs * pitch), int64_t{256}}));
  constexpr int64_t tile = 64;
  height = height >= rows ? rows : height > tile ? height / tile * tile : height;
  return {std::clamp<int64_t>(budget / (height * pitch), 1, runs), height};
}

/// The strides of the optional operands along the axes of the query's rows.
Axes<3> query_row_axes(const View& query, const View* const (&operands)[3]) {
  Axes<3> axes;
  for (int64_t axis = query.ndim() - 2; axis >= 0; --axis) {
    int64_t strides[3] = {};
    for (int k = 0; k < 3; ++k) {
      if (operands[k] != nullptr && operands[k]->shape[axis] > 1)
        strides[k] = operands[k]->strides[axis];
    }
    axes.push(query.shape[axis], strides);
  }
  return axes;
}

template <class S, bool Backward>
class AttentionPass {
 public:
  AttentionPass(OpContext& context, const kernel::BlockAttention& kernel, const Operands& operands)
      : context_(context),
        kernel_(kernel),
        operands_(operands),
        keys_(MatrixBatch::of(operands.in(1))),
        values_(MatrixBatch::of(operands.in(2))),
        run_length_(operands.in(0).numel / (keys_.outer * keys_.inner * keys_.columns)),
        rows_(row_kernel()) {}

  void run() {
    const int64_t runs = keys_.outer * keys_.inner;
    const int64_t seen = keys_seen_by(run_length_ - 1);
    const AttentionBlockSize most = choose_attention_block(
        runs, run_length_, seen, kernel_.causal,
        operands_.in(0).numel + operands_.in(1).numel + operands_.in(2).numel,
        context_.resident_threads());
    allocate_scores(most.runs * most.rows * score_pitch(seen));
    if (operands_.has_out(3)) rows_.mask_rows = context_.scratch<int64_t>(most.runs * most.rows);
    if (Backward) clear_gradients(seen < keys_.rows);

    const int64_t outer_step = std::max<int64_t>(most.runs / keys_.inner, 1);
    const auto span = [](int64_t first, int64_t step, int64_t end) {
      return AttentionSpan{first, std::min(step, end - first)};
    };
    for (int64_t outer = 0; outer < keys_.outer; outer += outer_step) {
      for (int64_t inner = 0; inner < keys_.inner; inner += most.runs) {
        // The last rows see the most keys, so they write the gradients that the others add to.
        for (int64_t row = (run_length_ - 1) / most.rows * most.rows; row >= 0; row -= most.rows) {
          run_block(span(outer, outer_step, keys_.outer), span(inner, most.runs, keys_.inner),
                    span(row, most.rows, run_length_));
        }
      }
    }
  }

 private:
  using T = Widened<S>;
  using Rows = AttentionRows<S, Backward>;

  int64_t keys_seen_by(int64_t row) const {
    return kernel_.causal ? std::min(row / kernel_.rows_per_position + 1, keys_.rows) : keys_.rows;
  }

  Rows row_kernel() const {
    const View* mask = operands_.has_in(3) ? &operands_.in(3) : nullptr;
    const View* draw_rows = operands_.has_in(4) ? &operands_.in(4) : nullptr;
    const View* grad_mask = operands_.has_out(3) ? &operands_.out(3) : nullptr;
    Rows rows = {{context_, query_row_axes(operands_.in(0), {mask, grad_mask, draw_rows})},
                 run_length_,
                 keys_.rows,
                 kernel_.causal,
                 Divider(kernel_.rows_per_position),
                 static_cast<T>(kernel_.scale)};
    if (mask != nullptr) {
      rows.mask = AnyArray(*mask);
      rows.mask_step = mask->shape.back() == 1 ? 0 : mask->strides.back();
    }
    if (draw_rows != nullptr) {
      const kernel::Random& draw = kernel_.dropout;
      rows.draw_rows = draw_rows->as<int64_t>();
      rows.dropout = {draw.seed, draw.first_block, philox::threshold_for(draw.a)};
    }
    rows.unit = input_or_null<T>(operands_, 6);
    return rows;
  }

  void allocate_scores(int64_t count) {
    const auto narrowed = [&](T* wide) {
      return std::is_same_v<S, T> ? reinterpret_cast<S*>(wide) : context_.scratch<S>(count);
    };
    rows_.products = context_.scratch<T>(count);
    rows_.weights = narrowed(rows_.products);
    if (!Backward) return;
    rows_.grad_weights = context_.scratch<T>(count);
    rows_.grad_scores = narrowed(rows_.grad_weights);
  }

  void clear_gradients(bool has_unseen_keys) const {
    for (size_t i = has_unseen_keys ? 1 : 3; i <= 3; ++i) {
      if (operands_.has_out(i)) run_step(context_, kernel::Copy{0}, operands_.out(i), {});
    }
  }

  void run_block(AttentionSpan outers, AttentionSpan inners, AttentionSpan lines) {
    const AttentionSpan seen = {0, keys_seen_by(lines.first + lines.count - 1)};
    const auto part = [&](const View& x, int64_t height, AttentionSpan span) {
      const int64_t width = x.shape.back();
      return keys_.packed(x.data, x.dtype, height, width, width).part(outers, inners, span);
    };
    const auto by_query = [&](const View& x) { return part(x, run_length_, lines); };
    const auto by_key = [&](const View& x) { return part(x, keys_.rows, seen); };
    const MatrixBatch queries = by_query(operands_.in(0));
    const MatrixBatch keys = keys_.part(outers, inners, seen);
    const MatrixBatch values = values_.part(outers, inners, seen);
    const int64_t pitch = score_pitch(seen.count);
    const auto scores = [&]<class U>(U* first) {
      return keys.packed(first, dtype_of<U>, lines.count, seen.count, pitch);
    };
    const auto multiply = [&](const MatrixBatch& c, const MatrixBatch& a, const MatrixBatch& b,
                              double alpha = 1, bool accumulate = false) {
      multiply_batches(context_, c, a, b, kernel_.tf32, alpha, accumulate);
    };

    multiply(scores(rows_.products), queries, keys.t());
    if (Backward) multiply(scores(rows_.grad_weights), by_query(operands_.in(5)), values.t());
    rows_.block = {outers.first * keys_.inner + inners.first, lines.first, Divider(lines.count),
                   seen.count, pitch};
    const int64_t row_count = outers.count * inners.count * lines.count;
    launch_rows(row_count, seen.count);
    if (rows_.mask_rows != nullptr) add_to_grad_mask(row_count);

    const double dropout_factor = rows_.draw_rows != nullptr ? kernel_.dropout.b : 1;
    const double of_weights = dropout_factor / weight_gain<S>;
    const MatrixBatch weights = scores(rows_.weights);
    if (!Backward) return multiply(by_query(operands_.out()), weights, values, of_weights);

    const double of_scores = dropout_factor * kernel_.scale;
    const MatrixBatch grad_scores = scores(rows_.grad_scores);
    const bool adds = lines.first + lines.count < run_length_;
    if (operands_.has_out(0)) multiply(by_query(operands_.out(0)), grad_scores, keys, of_scores);
    if (operands_.has_out(1)) {
      multiply(by_key(operands_.out(1)), grad_scores.t(), queries, of_scores, adds);
    }
    if (operands_.has_out(2)) {
      multiply(by_key(operands_.out(2)), weights.t(), by_query(operands_.in(5)), of_weights, adds);
    }
  }

  /// A scatter, unlike atomic adds, sums in a fixed order.
  void add_to_grad_mask(int64_t count) const {
    const View& grad_mask = operands_.out(3);
    const ScoreBlock& block = rows_.block;
    View table = scratch_matrix(context_, grad_mask.as<T>(), grad_mask.numel / keys_.rows,
                                block.keys, keys_.rows);
    // After its indexed axis, a table broadcasts to the values.
    table.shape.insert(1, 1);
    table.strides.insert(1, 0);
    const View grads = scratch_matrix(context_, rows_.grad_weights, count, block.keys, block.pitch);
    const View places = scratch_matrix(context_, rows_.mask_rows, count, 1, 1);
    context_.with_own_scratch([&] {
      run_step(context_, kernel::Scatter{.accumulate = true}, table, {&grads, &places});
    });
  }

  /// Where there are rows enough, a lane takes several packs, so that a row of 1,024 needs one
  /// warp.
  void launch_rows(int64_t count, int64_t keys) const {
    const int64_t packs = divide_up(keys, keys_per_pack);
    const bool fills_device = count * packs >= elements_per_lane * context_.resident_threads();
    launch_groups(context_, count, layout_for({count, fills_device ? packs : keys}), rows_);
  }

  OpContext& context_;
  const kernel::BlockAttention& kernel_;
  const Operands& operands_;
  MatrixBatch keys_;
  MatrixBatch values_;
  int64_t run_length_;
  Rows rows_;
};

}  // namespace

void run(OpContext& context, const kernel::BlockAttention& attention, const Operands& operands) {
  dispatch<FloatingTypes>(operands.op, operands.in().dtype, [&]<class S>() {
    if (attention.pass == kernel::Pass::forward) {
      AttentionPass<S, false>(context, attention, operands).run();
    } else {
      AttentionPass<S, true>(context, attention, operands).run();
    }
  });
}

const Registration<kernel::BlockAttention, run> block_attention_registration(is_floating_point);

}  // namespace spool::detail::gpu
