#include <spool/backends/kernels/attention.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/linalg/launch_product.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/nn/attention.h>
#include <spool/ops/nn/attention_weights.h>
#include <spool/ops/nn/block_attention.h>
#include <spool/ops/random/random.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/runtime/nan_guard.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace spool {
namespace {

using namespace detail;

constexpr const char* op = "scaled_dot_product_attention";
constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

Tensor with_packed_rows(const Tensor& x) {
  return x.size(-1) == 1 || x.stride(-1) == 1 ? x : x.contiguous();
}

/// [B, H, rows, width], with the heads inside the rows in memory if `like` has them so. Merging the
/// heads again is then a view.
Tensor allocate_heads(const Tensor& like, int64_t width) {
  const int64_t heads = like.size(1);
  const int64_t rows = like.size(2);
  const bool interleaved = like.stride(1) > 0 && like.stride(1) < like.stride(2);
  return allocate_strided(op, {like.size(0), heads, rows, width},
                          {heads * rows * width, interleaved ? width : rows * width,
                           interleaved ? heads * width : width, 1},
                          like.dtype(), like.device());
}

/// `attention_weights`, for a query and a key that are no halves.
Tensor weights_by_ops(const Tensor& query, const Tensor& key, Tensor mask, bool causal,
                      double scale) {
  Tensor scores = matmul(query * scale, key.mT());
  const bool may_mask_whole_rows = mask.defined();
  if (mask.defined()) mask = mask.to(query.dtype());
  if (causal) {
    const Tensor future =
        full({query.size(-2), key.size(-2)}, minus_infinity, query.options()).triu(1);
    mask = mask.defined() ? mask + future : future;
  }
  if (!mask.defined()) return scores.softmax(-1);
  if (!may_mask_whole_rows) return (std::move(scores) + mask).softmax(-1);
  const Tensor fully_masked = (mask == minus_infinity).all(-1, true);
  return (std::move(scores) + mask.masked_fill(fully_masked, 0))
      .softmax(-1)
      .masked_fill(fully_masked, 0);
}

/// For operands as the kernel takes them.
Tensor fused(const kernel::Attention& kernel, const Tensor& query, const Tensor& key,
             const Tensor& value, const Tensor& mask) {
  const Tensor out = allocate_heads(query, value.size(3));
  const Tensor statistics =
      allocate(op, {query.size(0), query.size(1), query.size(2), 2}, float32, query.device());
  launch(op, kernel, {out, statistics}, {query, key, value, mask});
  const Tensor kept_out = holds_halves(out) ? Tensor() : out;
  return record(
      op, out, {query, key, value}, saved(query, key, value, mask, kept_out, statistics),
      [kernel](const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
               const Tensor& mask, const Tensor& out, const Tensor& statistics) {
        if (is_grad_enabled()) {
          Gradients grads =
              attention_gradients(grad, query, key, value, mask, {}, kernel.causal, kernel.scale);
          grads.pop_back();
          return grads;
        }
        Gradients grads = {allocate_heads(query, query.size(3)), allocate_heads(key, key.size(3)),
                           allocate_heads(value, value.size(3))};
        launch(op, kernel::Attention{kernel::Pass::backward, kernel.causal, kernel.scale}, grads,
               {query, key, value, mask, out, statistics, with_packed_rows(grad)});
        return grads;
      });
}

/// `x` broadcast to `shape`, and then with exactly two batch axes.
Tensor with_two_batch_axes(const Tensor& x, const Shape& shape) {
  Tensor whole = shape_of(x) == shape ? x : x.expand(shape);
  while (whole.ndim() < 4) whole = whole.unsqueeze(0);
  return whole.ndim() == 4 ? whole : whole.flatten(0, -4);
}

Tensor fused_operand(const Tensor& x, const Shape& batch) {
  return with_two_batch_axes(with_packed_rows(x), matrices(batch, x.size(-2), x.size(-1)));
}

/// The fused kernel for operands whose batch axes broadcast to `batch`. It makes a gradient for
/// each use of a shared key, so the batch is cut into pieces that keep those within `budget`
/// elements.
Tensor fused_in_pieces(const kernel::Attention& kernel, const Tensor& query, const Tensor& key,
                       const Tensor& value, Tensor mask, Shape batch, int64_t budget) {
  const int64_t repeated =
      checked_numel(op, matrices(batch, key.size(-2), key.size(-1) + value.size(-1)));
  if (repeated > budget) {
    int64_t* const longest = std::max_element(batch.begin(), batch.end());
    const int64_t axis = longest - batch.end() - 2;
    const int64_t size = *longest;
    const int64_t step = std::max<int64_t>(budget / (repeated / size), 1);
    std::vector<Tensor> pieces;
    for (int64_t start = 0; start < size; start += step) {
      *longest = std::min(step, size - start);
      const auto piece = [&](const Tensor& x) {
        const bool is_shared = !x.defined() || x.ndim() < -axis || x.size(axis) == 1;
        return is_shared ? x : x.narrow(axis, start, *longest);
      };
      pieces.push_back(fused_in_pieces(kernel, piece(query), piece(key), piece(value), piece(mask),
                                       batch, budget));
    }
    return cat(pieces, axis);
  }
  if (mask.defined()) {
    mask =
        with_two_batch_axes(with_packed_rows(mask), matrices(batch, query.size(-2), key.size(-2)));
  }
  const Tensor out = fused(kernel, fused_operand(query, batch), fused_operand(key, batch),
                           fused_operand(value, batch), mask);
  return batch.size() == 2 ? out : out.reshape(matrices(batch, query.size(-2), value.size(-1)));
}

/// Attention by matmul and softmax.
Tensor composed(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
                const AttentionOptions& options, double scale) {
  const double p = options.dropout_p;
  // Steps that are run again must drop the same weights again.
  Tensor kept;
  if (p > 0 && (holds_halves(query) || holds_halves(mask))) {
    const Shape batch = broadcast_shapes(op, batch_of(query), batch_of(key));
    kept = dropout(ones(matrices(batch, query.size(-2), key.size(-2)), query.options()), p) != 0;
  }
  const auto steps = [p, causal = options.is_causal, scale](const Tensor& query, const Tensor& key,
                                                            const Tensor& value, const Tensor& mask,
                                                            const Tensor& kept) {
    const Tensor weights = weights_by_ops(query, key, mask, causal, scale);
    return matmul(kept.defined() ? weights * kept * (p < 1 ? 1 / (1 - p) : 0) : dropout(weights, p),
                  value);
  };
  return with_halves_widened(op, query.dtype(), steps, query, key, value, mask, kept);
}

/// Returns the shape that the batch axes broadcast to.
Shape check(const Tensor& query, const Tensor& key, const Tensor& value,
            const AttentionOptions& options) {
  check_floating(op, query);
  if (key.dtype() != query.dtype() || value.dtype() != query.dtype()) {
    fail("{}: query, key and value are {}, {} and {}; convert them to one dtype", op, query.dtype(),
         key.dtype(), value.dtype());
  }
  if (query.ndim() < 2 || key.ndim() < 2 || value.ndim() < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    fail(
        "{}: query, key and value must be [..., L, E], [..., S, E] and [..., S, V], but they are "
        "{}, {} and {}",
        op, query.shape(), key.shape(), value.shape());
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail("{}: dropout_p is {}, but it must be from 0 to 1", op, options.dropout_p);
  }
  const Shape score_batch = broadcast_shapes(op, batch_of(query), batch_of(key));
  if (const Tensor& mask = options.attn_mask; mask.defined()) {
    if (mask.dtype() != bool_ && !mask.is_floating_point()) {
      fail("{}: attn_mask is {}, but it must be bool or floating", op, mask.dtype());
    }
    const Shape scores = matrices(score_batch, query.size(-2), key.size(-2));
    if (!broadcasts_to(shape_of(mask), scores)) {
      fail("{}: attn_mask {} does not broadcast to the scores {}", op, mask.shape(), scores);
    }
  }
  return broadcast_shapes(op, score_batch, batch_of(value));
}

/// What to add to the scores of queries of `dtype`, with a whole last axis.
Tensor additive_mask(const Tensor& mask, int64_t keys, DType dtype) {
  if (!mask.defined()) return {};
  const Tensor additive = mask.dtype() == bool_
                              ? where(mask, zeros({}, {dtype, mask.device()}), minus_infinity)
                              : mask.to(holds_halves(mask) ? mask.dtype() : compute_type(dtype));
  return additive.expand(broadcast_shapes(op, shape_of(mask), keys));
}

/// Attention with as many key and value heads as query heads, or with one.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const AttentionOptions& options) {
  const Shape batch = check(query, key, value, options);
  const int64_t features = query.size(-1);
  const double scale =
      options.scale.value_or(features > 0 ? 1 / std::sqrt(static_cast<double>(features)) : 1);
  if (has_block_attention(query, key, value)) {
    return block_attention(query, key, value, options, scale);
  }
  const Tensor mask = additive_mask(options.attn_mask, key.size(-2), query.dtype());
  const bool fusable =
      has_kernel<kernel::Attention>(query.device(), query.dtype()) && options.dropout_p == 0 &&
      !is_recording({mask}) &&
      (query.size(-2) > kernel::Attention::few_queries || !is_recording({query, key, value})) &&
      query.numel() > 0 && key.numel() > 0 && value.numel() > 0;
  if (!fusable) return composed(query, key, value, mask, options, scale);

  // Without gradients, two batch axes are shared by their strides alone.
  const bool repeats_keys = is_recording({query, key, value}) || batch.size() > 2;
  constexpr int64_t least_budget = 1 << 20;
  const int64_t job = query.numel() + unexpanded(key).numel() + unexpanded(value).numel();
  return fused_in_pieces({kernel::Pass::forward, options.is_causal, scale}, query, key, value, mask,
                         batch, repeats_keys ? std::max(least_budget, 2 * job) : INT64_MAX);
}

/// Whether `mask` has an entry for each query, and not one for all.
bool varies_by_query(const Tensor& mask) {
  return mask.defined() &&
         ((mask.ndim() > 1 && mask.size(-2) != 1) || (mask.ndim() > 2 && mask.size(-3) != 1));
}

/// Takes a group's heads as more queries of one head, which reads its keys once and in place.
Tensor attend_by_groups(const Tensor& query, const Tensor& key, const Tensor& value,
                        AttentionOptions options) {
  const int64_t heads = query.size(-3);
  const int64_t group = heads / key.size(-3);
  const int64_t length = query.size(-2);
  const auto merged = [&](const Tensor& x) {
    return x.unflatten(-3, {x.size(-3) / group, group}).flatten(-3, -2);
  };
  if (Tensor& mask = options.attn_mask; varies_by_query(mask)) {
    const bool is_shared = mask.ndim() == 2 || mask.size(-3) == 1;
    mask = merged(
        mask.expand(broadcast_shapes(op, shape_of(mask), {is_shared ? group : heads, length, 1})));
  }
  return attend(merged(query), key, value, options).unflatten(-2, {group, length}).flatten(-4, -3);
}

/// Gives a group's heads an axis of their own, along which the key and the value are broadcast.
Tensor attend_by_broadcasting(const Tensor& query, const Tensor& key, const Tensor& value,
                              AttentionOptions options) {
  const auto split = [groups = key.size(-3)](const Tensor& x) {
    return x.size(-3) == 1 ? x.unsqueeze(-3) : x.unflatten(-3, {groups, x.size(-3) / groups});
  };
  if (Tensor& mask = options.attn_mask; mask.defined() && mask.ndim() > 2) mask = split(mask);
  return attend(split(query), split(key), split(value), options).flatten(-4, -3);
}

Tensor attend_with_fewer_heads(const Tensor& query, const Tensor& key, const Tensor& value,
                               const AttentionOptions& options) {
  const auto serves = [&](const Tensor& x) {
    return x.ndim() > 2 &&
           (x.size(-3) == query.size(-3) || (x.size(-3) > 0 && query.size(-3) % x.size(-3) == 0));
  };
  if (query.ndim() < 3 || !serves(key) || !serves(value)) {
    fail(
        "{}: enable_gqa needs an axis of heads before the last two, with the query's a multiple of "
        "the key's and the value's, but they are {}, {} and {}",
        op, query.shape(), key.shape(), value.shape());
  }
  const int64_t heads = query.size(-3);
  const auto repeated = [](const Tensor& x, int64_t count) {
    return x.size(-3) == count ? x : repeat_interleave(x, count / x.size(-3), -3);
  };
  if (has_block_attention(query, key, value)) {
    check(query, key.narrow(-3, 0, 1), value.narrow(-3, 0, 1), options);
    const int64_t groups = std::lcm(key.size(-3), value.size(-3));
    return attend_by_broadcasting(query, repeated(key, groups), repeated(value, groups), options);
  }
  // Past this many queries, a copy of the keys costs little beside the products.
  constexpr int64_t most_merged = 16;
  if (!options.is_causal && query.size(-2) <= most_merged && key.size(-3) == value.size(-3) &&
      key.size(-3) < heads) {
    check(query, key.narrow(-3, 0, 1), value.narrow(-3, 0, 1), options);
    return attend_by_groups(query, key, value, options);
  }
  return attend(query, repeated(key, heads), repeated(value, heads), options);
}

}  // namespace

Shape detail::batch_of(const Tensor& x) {
  Shape shape = x.shape();
  shape.erase(shape.size() - 1);
  shape.erase(shape.size() - 1);
  return shape;
}

Shape detail::matrices(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Gradients detail::attention_gradients(const Tensor& grad, const Tensor& query, const Tensor& key,
                                      const Tensor& value, const Tensor& mask, const Tensor& kept,
                                      bool causal, double scale) {
  const auto dropping = [&](const Tensor& x) { return kept.defined() ? x * kept : x; };
  const Tensor wide_grad = in_float32(grad);
  const Tensor wide_query = in_float32(query);
  const Tensor wide_key = in_float32(key);
  const Tensor weights = weights_by_ops(
      wide_query, wide_key, additive_mask(mask, key.size(-2), query.dtype()), causal, scale);
  const Tensor grad_weights = dropping(matmul(wide_grad, in_float32(value).mT()));
  const Tensor grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, true));
  const Tensor grad_products = grad_scores * scale;
  return {matmul(grad_products, wide_key), matmul(grad_products.mT(), wide_query),
          matmul(dropping(weights).mT(), wide_grad), is_recording({mask}) ? grad_scores : Tensor()};
}

Tensor detail::attention_weights(const Tensor& query, const Tensor& key, const Tensor& mask,
                                 bool causal, double scale) {
  const auto steps = [causal, scale](const Tensor& query, const Tensor& key, const Tensor& mask) {
    return weights_by_ops(query, key, mask, causal, scale);
  };
  return with_halves_widened(op, query.dtype(), steps, query, key, mask);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const CalledOp called("scaled_dot_product_attention");
  if (autocasts()) return autocast(op, scaled_dot_product_attention, query, key, value, options);
  return options.enable_gqa ? attend_with_fewer_heads(query, key, value, options)
                            : attend(query, key, value, options);
}

}  // namespace spool
