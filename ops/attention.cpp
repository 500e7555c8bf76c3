#include <spool/backends/kernels/attention.h>
#include <spool/ops/attention.h>
#include <spool/ops/attention_weights.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise.h>
#include <spool/ops/products.h>
#include <spool/ops/random.h>
#include <spool/ops/shaping.h>
#include <spool/ops/support.h>

#include <cmath>
#include <limits>

namespace spool {
namespace {

using namespace detail;

constexpr const char* op = "scaled_dot_product_attention";
constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// The fused kernel's vectors run across queries, so fewer than this would leave them idle.
constexpr int64_t fewest_fused_queries = 4;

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

Gradients composed_gradients(const kernel::Attention& kernel, const Tensor& grad,
                             const Tensor& query, const Tensor& key, const Tensor& value,
                             const Tensor& mask) {
  const Tensor weights = attention_weights(query, key, mask, kernel.causal, kernel.scale);
  const Tensor grad_weights = matmul(grad, value.mT());
  const Tensor grad_scores =
      weights * (grad_weights - (grad_weights * weights).sum(-1, true)) * kernel.scale;
  return {matmul(grad_scores, key), matmul(grad_scores.mT(), query), matmul(weights.mT(), grad)};
}

/// For operands as the kernel takes them.
Tensor fused(const kernel::Attention& kernel, const Tensor& query, const Tensor& key,
             const Tensor& value, const Tensor& mask) {
  const Tensor out = allocate_heads(query, value.size(3));
  const Tensor statistics =
      allocate(op, {query.size(0), query.size(1), query.size(2), 2}, float32, query.device());
  launch(op, kernel, {out, statistics}, {query, key, value, mask});
  return record(
      op, out, {query, key, value}, saved(query, key, value, mask, out, statistics),
      [kernel](const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
               const Tensor& mask, const Tensor& out, const Tensor& statistics) {
        if (is_grad_enabled()) return composed_gradients(kernel, grad, query, key, value, mask);
        Gradients grads = {allocate_heads(query, query.size(3)), allocate_heads(key, key.size(3)),
                           allocate_heads(value, value.size(3))};
        launch(op, kernel::Attention{true, kernel.causal, kernel.scale}, grads,
               {query, key, value, mask, out, statistics, with_packed_rows(grad)});
        return grads;
      });
}

Shape batch_of(const Tensor& x) {
  Shape shape = x.shape();
  shape.erase(shape.size() - 1);
  shape.erase(shape.size() - 1);
  return shape;
}

Shape matrices(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

/// `x` broadcast to `shape`, and then with exactly two batch axes.
Tensor with_two_batch_axes(const Tensor& x, const Shape& shape) {
  Tensor whole = shape_of(x) == shape ? x : x.expand(shape);
  while (whole.ndim() < 4) whole = whole.unsqueeze(0);
  return whole.ndim() == 4 ? whole : whole.flatten(0, -4);
}

Tensor fused_operand(const Tensor& x, const Shape& batch) {
  // Zero features change no score, and give zero outputs that are dropped again.
  constexpr int64_t multiple = kernel::Attention::feature_multiple;
  const int64_t missing = (multiple - x.size(-1) % multiple) % multiple;
  const Tensor padded = with_packed_rows(missing == 0 ? x : pad(x, {0, missing}));
  return with_two_batch_axes(padded, matrices(batch, padded.size(-2), padded.size(-1)));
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

/// What to add to the scores, with a whole last axis.
Tensor additive_mask(const Tensor& mask, int64_t keys, DType dtype) {
  if (!mask.defined()) return {};
  const Tensor additive = mask.dtype() == bool_
                              ? where(mask, zeros({}, {dtype, mask.device()}), minus_infinity)
                              : mask.to(dtype);
  return additive.expand(broadcast_shapes(op, shape_of(mask), keys));
}

}  // namespace

Tensor detail::attention_weights(const Tensor& query, const Tensor& key, Tensor mask, bool causal,
                                 double scale) {
  Tensor scores = matmul(query * scale, key.mT());
  const bool may_be_blind = mask.defined();
  if (causal) {
    const Tensor future =
        full({query.size(-2), key.size(-2)}, minus_infinity, options_of(query)).triu(1);
    mask = mask.defined() ? mask + future : future;
  }
  if (!mask.defined()) return scores.softmax(-1);
  if (!may_be_blind) return (std::move(scores) + mask).softmax(-1);
  const Tensor blind = (mask == minus_infinity).all(-1, true);
  return (std::move(scores) + mask.masked_fill(blind, 0)).softmax(-1).masked_fill(blind, 0);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Shape batch = check(query, key, value, options);
  const int64_t features = query.size(-1);
  const double scale =
      options.scale.value_or(features > 0 ? 1 / std::sqrt(static_cast<double>(features)) : 1);
  const DType wide = compute_type(query.dtype());
  const Tensor q = query.to(wide);
  const Tensor k = key.to(wide);
  const Tensor v = value.to(wide);
  Tensor mask = additive_mask(options.attn_mask, k.size(-2), wide);

  const bool fusable = q.device().is_cpu() && wide == float32 && options.dropout_p == 0 &&
                       !is_recording({mask}) && q.size(-2) >= fewest_fused_queries &&
                       q.numel() > 0 && k.numel() > 0 && v.numel() > 0;
  if (!fusable) {
    Tensor weights = attention_weights(q, k, mask, options.is_causal, scale);
    if (options.dropout_p > 0) weights = dropout(weights, options.dropout_p);
    return matmul(weights, v).to(query.dtype());
  }

  if (mask.defined()) {
    mask = with_two_batch_axes(with_packed_rows(mask), matrices(batch, q.size(-2), k.size(-2)));
  }
  Tensor out = fused({false, options.is_causal, scale}, fused_operand(q, batch),
                     fused_operand(k, batch), fused_operand(v, batch), mask);
  if (out.size(3) != v.size(-1)) out = out.narrow(3, 0, v.size(-1)).contiguous();
  if (batch.size() != 2) out = out.reshape(matrices(batch, q.size(-2), v.size(-1)));
  return out.to(query.dtype());
}

}  // namespace spool
