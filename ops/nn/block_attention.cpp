#include <spool/backends/kernels/block_attention.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/linalg/launch_product.h>
#include <spool/ops/nn/attention_weights.h>
#include <spool/ops/nn/block_attention.h>
#include <spool/ops/random/dropout_draw.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/runtime/tf32.h>

#include <algorithm>
#include <limits>

namespace spool::detail {
namespace {

constexpr const char* op = "scaled_dot_product_attention";

bool drops(const kernel::BlockAttention& kernel) {
  return kernel.dropout.distribution == kernel::Random::Distribution::dropout;
}

/// One call's operands as the kernel takes them. The batch axes along which the keys and values are
/// shared go among the rows of the queries, so one product serves all those queries, and sums their
/// gradients.
class Arrangement {
 public:
  /// `scores` is the shape that the caller's query and key give.
  Arrangement(const kernel::BlockAttention& kernel, const Shape& scores, const Tensor& key,
              const Tensor& value, const Shape& result)
      : kernel_(kernel), scores_(scores), result_(result) {
    const Shape own = broadcast_shapes(op, batch_of(key), batch_of(value));
    const int64_t position_axis = result_.size() - 2;
    key_batch_ = broadcast_shapes(op, own, Shape::filled(position_axis, 1));
    for (int64_t axis = 0; axis < position_axis; ++axis) {
      if (key_batch_[axis] == 1) continue;
      order_.push_back(axis);
      outer_ *= std::exchange(inner_, key_batch_[axis]);
    }
    // A causal block should have few positions, since it skips only the keys after its last.
    if (kernel.causal) order_.push_back(position_axis);
    for (int64_t axis = 0; axis < position_axis; ++axis) {
      if (key_batch_[axis] != 1) continue;
      order_.push_back(axis);
      kernel_.rows_per_position *= result_[axis];
    }
    if (!kernel.causal) order_.push_back(position_axis);
    order_.push_back(position_axis + 1);
    if (!reads_keys_in_place(key)) inner_ *= std::exchange(outer_, 1);
  }

  /// A view of `x`, which has the rows of the queries or broadcasts to them, in the kernel's order.
  Tensor permuted(Tensor x) const {
    if (!x.defined()) return x;
    while (x.ndim() < order_.size()) x = x.unsqueeze(0);
    return x.permute(order_);
  }

  Tensor packed_rows(const Tensor& x) const {
    return permuted(x.expand(shape_for(x.size(-1)))).contiguous();
  }

  /// An uninitialised [..., L, width] of which `permuted` is contiguous.
  Tensor allocate_rows(int64_t width, DType dtype, Device device) const {
    const Shape shape = shape_for(width);
    Shape strides = shape;
    int64_t stride = 1;
    for (int64_t i = order_.size(); i-- > 0; stride *= shape[order_[i]])
      strides[order_[i]] = stride;
    return allocate_strided(op, shape, strides, dtype, device);
  }

  /// The shape of the gradient of a key or a value.
  Shape shape_like_keys(const Tensor& x) const {
    return matrices(key_batch_, x.size(-2), x.size(-1));
  }

  void launch(const TensorList& outputs, const Tensor& query, const Tensor& key,
              const Tensor& value, const Tensor& mask, const Tensor& grad = {},
              const Tensor& unit = {}) const {
    detail::launch(op, kernel_, outputs,
                   {packed_rows(query), as_keys(key), as_keys(value), permuted(mask),
                    permuted(draw_rows(query.device())), grad, unit});
  }

 private:
  Shape shape_for(int64_t width) const {
    Shape shape = result_;
    shape.back() = width;
    return shape;
  }

  /// Keys whose two batch axes do not merge cost a product for each index of the shorter one. A
  /// copy is cheaper, unless there are so few queries that reading the keys takes most of the time.
  bool reads_keys_in_place(const Tensor& key) const {
    constexpr int64_t few_rows = 64;
    constexpr int64_t few_products = 4;
    constexpr int64_t elements_worth_a_launch = 1 << 18;
    const int64_t products = std::min(outer_, inner_);
    return result_[result_.size() - 2] * kernel_.rows_per_position <= few_rows &&
           (products <= few_products || key.numel() / products >= elements_worth_a_launch);
  }

  Tensor as_keys(const Tensor& x) const {
    const Shape& strides = impl_of(x).strides;
    const bool is_usable = (x.size(-1) == 1 || x.stride(-1) == 1) &&
                           (x.size(-2) == 1 || x.stride(-2) >= x.size(-1)) &&
                           *std::min_element(strides.begin(), strides.end()) >= 0;
    return (is_usable ? x : x.contiguous())
        .expand(shape_like_keys(x))
        .reshape({outer_, inner_, x.size(-2), x.size(-1)});
  }

  /// Each row's number among the scores, which is how `dropout` would count them.
  Tensor draw_rows(Device device) const {
    if (!drops(kernel_)) return {};
    Shape shape = scores_;
    shape.back() = 1;
    return arange(checked_numel(op, shape), {int64, device}).view(shape);
  }

  kernel::BlockAttention kernel_;
  Shape scores_;
  Shape result_;
  Shape key_batch_;
  Dims order_;
  int64_t outer_ = 1;
  int64_t inner_ = 1;
};

/// A unit in which float16 holds every score's gradient. That is at most twice the largest gradient
/// of a weight, which is a product of a row of `grad` and a row of `value`.
Tensor float16_unit(const Tensor& grad, const Tensor& value) {
  const double factor = 2 * static_cast<double>(value.size(-1)) / 0x1p15;
  const Tensor bound = in_float32(amax(abs(grad))) * amax(abs(value));
  return nan_to_num(bound * factor + std::numeric_limits<float>::min(), {1, 1, 1});
}

Gradients gradients_in_blocks(kernel::BlockAttention kernel, const Shape& scores, Wanted wanted,
                              const Tensor& grad, const Tensor& query, const Tensor& key,
                              const Tensor& value, const Tensor& mask) {
  kernel.pass = kernel::Pass::backward;
  // An expanded key that needs a gradient needs one for each use.
  const Tensor keys = wanted[1] ? key : unexpanded(key);
  const Tensor values = wanted[2] ? value : unexpanded(value);
  const Arrangement arranged(kernel, scores, keys, values, shape_of(grad));
  const DType wide = compute_type(query.dtype());
  const Device device = query.device();
  Gradients grads(4);
  if (wanted[0]) grads[0] = arranged.allocate_rows(query.size(-1), wide, device);
  if (wanted[1]) grads[1] = allocate(op, arranged.shape_like_keys(key), wide, device);
  if (wanted[2]) grads[2] = allocate(op, arranged.shape_like_keys(value), wide, device);
  // A term that is added to a whole row changes no weight.
  const bool mask_matters = wanted[3] && mask.ndim() > 0 && mask.size(-1) > 1;
  if (mask_matters) grads[3] = allocate(op, shape_of(mask), wide, device);
  const Tensor unit = query.dtype() == float16 ? float16_unit(grad, values) : Tensor();
  arranged.launch({arranged.permuted(grads[0]), grads[1], grads[2], arranged.permuted(grads[3])},
                  query, keys, values, mask, arranged.packed_rows(grad), unit);
  for (const size_t i : {0, 1}) {
    if (wanted[i] && unit.defined()) grads[i] = std::move(grads[i]) * unit;
  }
  if (mask_matters && drops(kernel)) grads[3] = std::move(grads[3]) * kernel.dropout.b;
  if (wanted[3] && !mask_matters) grads[3] = zeros_like(mask);
  return grads;
}

}  // namespace

bool has_block_attention(const Tensor& query, const Tensor& key, const Tensor& value) {
  return has_kernel<kernel::BlockAttention>(query.device(), query.dtype()) && query.numel() > 0 &&
         key.numel() > 0 && value.numel() > 0;
}

Tensor block_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                       const AttentionOptions& options, double scale) {
  const Shape score_batch = broadcast_shapes(op, batch_of(query), batch_of(key));
  const Shape scores = matrices(score_batch, query.size(-2), key.size(-2));
  const Shape result =
      matrices(broadcast_shapes(op, score_batch, batch_of(value)), query.size(-2), value.size(-1));
  Tensor mask = options.attn_mask;
  if (mask.defined() && mask.dtype() != bool_ && mask.dtype() != query.dtype()) {
    mask = mask.to(compute_type(query.dtype()));
  }
  kernel::BlockAttention kernel = {
      .causal = options.is_causal, .tf32 = allow_tf32(), .scale = scale};
  if (options.dropout_p > 0) {
    kernel.dropout =
        dropout_draw(options.dropout_p, checked_numel(op, scores), default_generator());
  }

  const Tensor out = [&] {
    const NoGrad unrecorded;
    const Tensor keys = unexpanded(key);
    const Tensor values = unexpanded(value);
    const Arrangement arranged(kernel, scores, keys, values, result);
    const Tensor rows = arranged.allocate_rows(value.size(-1), query.dtype(), query.device());
    arranged.launch({arranged.permuted(rows)}, query, keys, values, mask);
    return rows.contiguous();
  }();
  return record(
      op, out, {query, key, value, mask}, saved(query, key, value, mask),
      [kernel, scores](const Tensor& grad, Wanted wanted, const Tensor& query, const Tensor& key,
                       const Tensor& value, const Tensor& mask) {
        if (!is_grad_enabled()) {
          return gradients_in_blocks(kernel, scores, wanted, grad, query, key, value, mask);
        }
        const TensorOptions wide = {compute_type(query.dtype()), query.device()};
        const Tensor kept = drops(kernel) ? dropped(ones(scores, wide), kernel.dropout) : Tensor();
        return attention_gradients(grad, query, key, value, mask, kept, kernel.causal,
                                   kernel.scale);
      });
}

}  // namespace spool::detail
