// The ops of tests/fixtures/groups/layers.py.

#include "tests/ops/pytorch/replay.h"

using namespace spool;
using namespace spool::test;

namespace {

Reduction reduction_of(const Argument& name) {
  using enum Reduction;
  if (name.word == "batchmean") return batchmean;
  return name.word == "mean" ? mean : name.word == "sum" ? sum : none;
}

Tensor constant(const Tensor& x) { return x.defined() ? x.detach().clone() : x; }

Tensors replay_instance_norm(const Arguments& a) {
  const Tensor mean = constant(T(1));
  const Tensor variance = constant(T(2));
  const Tensor y = instance_norm(X, mean, variance, T(3), T(4), {B(5), R(6), R(7)});
  return mean.defined() ? Tensors{y, mean, variance} : Tensors{y};
}

Tensor replay_ctc_loss(const Arguments& a) {
  const CtcLossOptions options = {I(4), reduction_of(a[5]), B(6)};
  const Tensor log_probs = X.log_softmax(-1);
  return a[2].is_tensor() ? ctc_loss(log_probs, T(1), T(2), T(3), options)
                          : ctc_loss(log_probs, T(1), S(2), S(3), options);
}

/// Makes a module use the fixture's own tensors, which must come under its keys and in its order.
class Adopter final : public nn::Visitor {
 public:
  Adopter(nn::ModuleRef module, const Argument& state) {
    for (const Argument& part : state.items) {
      for (const Argument& pair : part.items) pairs_.push_back(&pair.items);
    }
    descend("", module);
    CHECK(next_ == pairs_.size());
  }

 private:
  void on_tensor(const std::string& key, Tensor& tensor, Role /*role*/) override {
    const Arguments& a = *pairs_.at(next_++);
    CHECK((key == a[0].word && tensor.shape() == T(1).shape()));
    tensor = T(1);
  }

  std::vector<const Arguments*> pairs_;
  size_t next_ = 0;
};

Tensor replay_transformer(const Arguments& a) {
  const Tensors inputs = a[0].tensors();
  const Tensors masks = a[1].tensors();
  const bool modern = B(2);
  const nn::TransformerLayerOptions options = {
      6, 0, modern ? nn::Activation::gelu : nn::Activation::relu, 1e-5, modern, modern, !modern};
  const auto norm = modern ? std::optional(nn::LayerNorm(4)) : std::nullopt;
  if (inputs.size() == 1) {
    const nn::TransformerEncoder encoder({4, 2, options}, 2, norm);
    const Adopter adopter(encoder, a[3]);
    return encoder(inputs[0], {masks[0], masks[1]});
  }
  const nn::TransformerDecoder decoder({4, 2, options}, 2, norm);
  const Adopter adopter(decoder, a[3]);
  return decoder(inputs[0], inputs[1], {masks[0], masks[1], masks[2], masks[3]});
}

// clang-format off
constexpr Replay replays[] = {
  CALL(rms_norm, X, S(1), T(2), a[3].optional_real())
  CALL(group_norm, X, I(1), T(2), T(3), R(4))
  OP(instance_norm, replay_instance_norm(a))
  CALL(normalize, X, {R(1), S(2), R(3)})
  CALL(cosine_similarity, X, T(1), I(2), R(3))
  CALL(prelu, X, T(1))
  CALL(smooth_l1_loss, X, T(1), reduction_of(a[2]), R(3))
  CALL(kl_div, X, T(1), reduction_of(a[2]), B(3))
  CALL(binary_cross_entropy, X, T(1), constant(T(2)), reduction_of(a[3]))
  OP(ctc_loss, replay_ctc_loss(a))
  CALL(pad_sequence, a[0].tensors(),
       {B(1), a[2].number, a[3].word == "left" ? PaddingSide::left : PaddingSide::right})
  OP(grouped_attention, scaled_dot_product_attention(
       X, T(1), T(2), {.attn_mask = T(3), .is_causal = B(4), .enable_gqa = true}))
  CALL(rotary_embedding, X, {R(1), I(2), T(3), B(4)})
  OP(transformer, replay_transformer(a))
};
// clang-format on

}  // namespace

TEST_CASE("norms, losses and transformer layers give PyTorch's answers") {
  check_fixtures("layers", replays);
}
