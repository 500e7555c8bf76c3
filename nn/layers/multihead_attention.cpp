#include <spool/nn/init.h>
#include <spool/nn/inventory.h>
#include <spool/nn/layers/multihead_attention.h>
#include <spool/nn/layers/new_parameter.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/nn/attention.h>
#include <spool/ops/nn/attention_weights.h>
#include <spool/ops/random/random.h>
#include <spool/tensor/errors/called_op.h>

#include <limits>

namespace spool::nn {
namespace {

using namespace detail;

constexpr const char* layer = "MultiheadAttention";

Tensor xavier_parameter(int64_t rows, int64_t columns) {
  return init::xavier_uniform_(constant_parameter(layer, {rows, columns}, 0));
}

std::vector<Tensor> project(const MultiheadAttention& self, const Tensor& query, const Tensor& key,
                            const Tensor& value) {
  const bool stacked = self.in_proj_weight.defined();
  if (stacked && identity(query) == identity(key) && identity(key) == identity(value)) {
    return linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1);
  }
  const std::vector<Tensor> weights =
      stacked ? self.in_proj_weight.chunk(3)
              : std::vector{self.q_proj_weight, self.k_proj_weight, self.v_proj_weight};
  const std::vector<Tensor> biases =
      self.in_proj_bias.defined() ? self.in_proj_bias.chunk(3) : std::vector<Tensor>(3);
  return {linear(query, weights[0], biases[0]), linear(key, weights[1], biases[1]),
          linear(value, weights[2], biases[2])};
}

Tensor additive(const char* name, const Tensor& mask, DType dtype) {
  if (mask.is_floating_point()) return mask.to(dtype);
  if (mask.dtype() != bool_) {
    fail("{}: {} is {}, but it must be bool or floating", layer, name, mask.dtype());
  }
  return where(mask, -std::numeric_limits<double>::infinity(), zeros({}, {dtype, mask.device()}));
}

/// Both masks as one that is added to `scores`, which is [N, heads, L, S].
Tensor merged_mask(const MultiheadAttentionCallOptions& call, const Shape& scores, bool batched,
                   DType dtype) {
  Tensor mask;
  if (call.attn_mask.defined()) {
    const Shape shared = {scores[2], scores[3]};
    const Shape each = {scores[0] * scores[1], scores[2], scores[3]};
    if (call.attn_mask.shape() != shared && call.attn_mask.shape() != each) {
      fail("{}: attn_mask must be {} or {}, but it is {}", layer, shared, each,
           call.attn_mask.shape());
    }
    mask = additive("attn_mask", call.attn_mask, dtype);
    if (mask.ndim() == 3) mask = mask.reshape(scores);
  }
  if (call.key_padding_mask.defined()) {
    const Shape expected = batched ? Shape{scores[0], scores[3]} : Shape(scores[3]);
    if (call.key_padding_mask.shape() != expected) {
      fail("{}: key_padding_mask must be {}, but it is {}", layer, expected,
           call.key_padding_mask.shape());
    }
    const Tensor padding = additive("key_padding_mask", call.key_padding_mask, dtype)
                               .reshape({scores[0], 1, 1, scores[3]});
    mask = mask.defined() ? mask + padding : padding;
  }
  return mask;
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(embed_dim, embed_dim, options.bias), num_heads(num_heads), options(options) {
  if (embed_dim < 1 || num_heads < 1 || embed_dim % num_heads != 0) {
    fail("{}: embed_dim {} must be a positive multiple of num_heads {}", layer, embed_dim,
         num_heads);
  }
  checked_probability(layer, options.dropout);
  const int64_t kdim = options.kdim.value_or(embed_dim);
  const int64_t vdim = options.vdim.value_or(embed_dim);
  if (kdim == embed_dim && vdim == embed_dim) {
    in_proj_weight = xavier_parameter(3 * embed_dim, embed_dim);
  } else {
    q_proj_weight = xavier_parameter(embed_dim, embed_dim);
    k_proj_weight = xavier_parameter(embed_dim, kdim);
    v_proj_weight = xavier_parameter(embed_dim, vdim);
  }
  if (options.bias) {
    in_proj_bias = constant_parameter(layer, 3 * embed_dim, 0);
    init::zeros_(out_proj.bias);
  }
}

MultiheadAttentionResult MultiheadAttention::operator()(
    const Tensor& query, const Tensor& key, const Tensor& value,
    const MultiheadAttentionCallOptions& call) const {
  const CalledOp called(layer);
  const bool batched = query.ndim() == 3;
  const int64_t batch_axis = options.batch_first ? 0 : 1;
  if ((!batched && query.ndim() != 2) || key.ndim() != query.ndim() ||
      value.ndim() != query.ndim() || key.size(0) != value.size(0) ||
      (batched &&
       (key.size(1) != value.size(1) || query.size(batch_axis) != key.size(batch_axis)))) {
    fail("{}: query, key and value must be {}, or those without N, but they are {}, {} and {}",
         layer,
         options.batch_first ? "[N, L, E], [N, S, K] and [N, S, V]"
                             : "[L, N, E], [S, N, K] and [S, N, V]",
         query.shape(), key.shape(), value.shape());
  }

  const int64_t head_size =
      (in_proj_weight.defined() ? in_proj_weight : q_proj_weight).size(1) / num_heads;
  const auto to_heads = [&](const Tensor& x) {
    const Tensor batch = batched ? x.transpose(0, batch_axis) : x.unsqueeze(0);
    return batch.unflatten(2, {num_heads, head_size}).transpose(1, 2);
  };
  const std::vector<Tensor> projected = project(*this, query, key, value);
  const Tensor q = to_heads(projected[0]);
  const Tensor k = to_heads(projected[1]);
  const Tensor v = to_heads(projected[2]);
  const Tensor mask =
      merged_mask(call, {q.size(0), num_heads, q.size(2), k.size(2)}, batched, q.dtype());
  const double dropout_p = training ? options.dropout : 0;

  Tensor heads;
  Tensor weights;
  if (call.need_weights) {
    const double scale = 1 / std::sqrt(static_cast<double>(head_size));
    weights = dropout(attention_weights(q, k, mask, call.is_causal, scale), dropout_p, training);
    heads = matmul(weights, v);
    if (call.average_attn_weights) weights = weights.mean(1);
    if (!batched) weights = weights.squeeze(0);
  } else {
    heads = scaled_dot_product_attention(q, k, v, {mask, dropout_p, call.is_causal});
  }
  const Tensor merged = heads.transpose(1, 2);
  return {out_proj((batched ? merged.transpose(0, batch_axis) : merged.squeeze(0)).flatten(-2)),
          weights};
}

void MultiheadAttention::visit(Visitor& v) {
  v("in_proj_weight", in_proj_weight);
  v("q_proj_weight", q_proj_weight);
  v("k_proj_weight", k_proj_weight);
  v("v_proj_weight", v_proj_weight);
  v("in_proj_bias", in_proj_bias);
  v("out_proj", out_proj);
  v.mode(training);
}

}  // namespace spool::nn
