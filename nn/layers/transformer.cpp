#include <spool/nn/layers/transformer.h>
#include <spool/nn/module.h>
#include <spool/ops/nn/sequences.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/moved_from.h>

#include <utility>

namespace spool::nn {
namespace {

using namespace detail;

MultiheadAttention new_attention(int64_t d_model, int64_t nhead,
                                 const TransformerLayerOptions& options) {
  return {d_model,
          nhead,
          {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first}};
}

LayerNorm new_norm(int64_t d_model, const TransformerLayerOptions& options) {
  return LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias});
}

Tensor attend(const MultiheadAttention& attention, const Tensor& query, const Tensor& source,
              const Tensor& mask, const Tensor& key_padding_mask, bool is_causal) {
  return attention(query, source, source,
                   {.key_padding_mask = key_padding_mask,
                    .need_weights = false,
                    .attn_mask = mask,
                    .is_causal = is_causal})
      .output;
}

template <class Layer, class Branch>
Tensor residual(const Layer& layer, const LayerNorm& norm, const Tensor& x, const Branch& branch) {
  if (layer.options.norm_first) return x + layer.dropout(branch(norm(x)));
  return norm(x + layer.dropout(branch(x)));
}

template <class Layer>
Tensor feed_forward(const Layer& layer, const LayerNorm& norm, const Tensor& x) {
  return residual(layer, norm, x, [&](const Tensor& h) {
    const bool is_relu = layer.options.activation == Activation::relu;
    return layer.linear2(layer.dropout(is_relu ? relu(layer.linear1(h)) : gelu(layer.linear1(h))));
  });
}

template <class Layer>
std::vector<Layer> clones(const char* stack, const Layer& layer, int64_t count) {
  if (count < 1) fail("{}: num_layers is {}, but it must be positive", stack, count);
  std::vector<Layer> layers;
  layers.reserve(count);
  for (int64_t i = 0; i < count; ++i) layers.push_back(clone(layer));
  return layers;
}

}  // namespace

Tensor RotaryEmbedding::operator()(const Tensor& x, int64_t offset) const {
  const CalledOp called("RotaryEmbedding");
  return rotary_embedding(
      x, {.base = options.base, .offset = offset, .interleaved = options.interleaved});
}

Tensor RotaryEmbedding::operator()(const Tensor& x, const Tensor& positions) const {
  const CalledOp called("RotaryEmbedding");
  return rotary_embedding(
      x, {.base = options.base, .positions = positions, .interleaved = options.interleaved});
}

TransformerEncoderLayer::TransformerEncoderLayer(int64_t d_model, int64_t nhead,
                                                 const TransformerLayerOptions& options)
    : self_attn(new_attention(d_model, nhead, options)),
      linear1(d_model, options.dim_feedforward, options.bias),
      linear2(options.dim_feedforward, d_model, options.bias),
      norm1(new_norm(d_model, options)),
      norm2(new_norm(d_model, options)),
      dropout(options.dropout),
      options(options) {}

Tensor TransformerEncoderLayer::operator()(const Tensor& src,
                                           const TransformerEncoderCallOptions& call) const {
  const CalledOp called("TransformerEncoderLayer");
  const Tensor x = residual(*this, norm1, src, [&](const Tensor& h) {
    return attend(self_attn, h, h, call.src_mask, call.src_key_padding_mask, call.is_causal);
  });
  return feed_forward(*this, norm2, x);
}

void TransformerEncoderLayer::visit(Visitor& v) {
  v("self_attn", self_attn);
  v("linear1", linear1);
  v("dropout", dropout);
  v("linear2", linear2);
  v("norm1", norm1);
  v("norm2", norm2);
}

TransformerDecoderLayer::TransformerDecoderLayer(int64_t d_model, int64_t nhead,
                                                 const TransformerLayerOptions& options)
    : self_attn(new_attention(d_model, nhead, options)),
      multihead_attn(new_attention(d_model, nhead, options)),
      linear1(d_model, options.dim_feedforward, options.bias),
      linear2(options.dim_feedforward, d_model, options.bias),
      norm1(new_norm(d_model, options)),
      norm2(new_norm(d_model, options)),
      norm3(new_norm(d_model, options)),
      dropout(options.dropout),
      options(options) {}

Tensor TransformerDecoderLayer::operator()(const Tensor& tgt, const Tensor& memory,
                                           const TransformerDecoderCallOptions& call) const {
  const CalledOp called("TransformerDecoderLayer");
  Tensor x = residual(*this, norm1, tgt, [&](const Tensor& h) {
    return attend(self_attn, h, h, call.tgt_mask, call.tgt_key_padding_mask, call.tgt_is_causal);
  });
  x = residual(*this, norm2, x, [&](const Tensor& h) {
    return attend(multihead_attn, h, memory, call.memory_mask, call.memory_key_padding_mask,
                  call.memory_is_causal);
  });
  return feed_forward(*this, norm3, x);
}

void TransformerDecoderLayer::visit(Visitor& v) {
  v("self_attn", self_attn);
  v("multihead_attn", multihead_attn);
  v("linear1", linear1);
  v("dropout", dropout);
  v("linear2", linear2);
  v("norm1", norm1);
  v("norm2", norm2);
  v("norm3", norm3);
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& encoder_layer,
                                       int64_t num_layers, std::optional<LayerNorm> final_norm)
    : layers(clones("TransformerEncoder", encoder_layer, num_layers)),
      norm(std::move(final_norm)) {}

Tensor TransformerEncoder::operator()(const Tensor& src,
                                      const TransformerEncoderCallOptions& call) const {
  const CalledOp called("TransformerEncoder");
  if (layers.empty()) refuse_moved_from("TransformerEncoder");
  Tensor x = src;
  for (const TransformerEncoderLayer& layer : layers) x = layer(x, call);
  return norm ? (*norm)(x) : x;
}

void TransformerEncoder::visit(Visitor& v) {
  v("layers", layers);
  v("norm", norm);
}

TransformerDecoder::TransformerDecoder(const TransformerDecoderLayer& decoder_layer,
                                       int64_t num_layers, std::optional<LayerNorm> final_norm)
    : layers(clones("TransformerDecoder", decoder_layer, num_layers)),
      norm(std::move(final_norm)) {}

Tensor TransformerDecoder::operator()(const Tensor& tgt, const Tensor& memory,
                                      const TransformerDecoderCallOptions& call) const {
  const CalledOp called("TransformerDecoder");
  if (layers.empty()) refuse_moved_from("TransformerDecoder");
  Tensor x = tgt;
  for (const TransformerDecoderLayer& layer : layers) x = layer(x, memory, call);
  return norm ? (*norm)(x) : x;
}

void TransformerDecoder::visit(Visitor& v) {
  v("layers", layers);
  v("norm", norm);
}

}  // namespace spool::nn
