// Continues a prompt with the published GPT-2 of openai-community/gpt2, always taking the likeliest
// token.
//
//   gpt2 FOLDER PROMPT [TOKENS [LOGITS]]
//
// FOLDER holds model.safetensors and tokenizer.json. The logits of each position are saved to
// LOGITS.

#include <spool/spool.h>
#include <spool/tokenizer.h>

#include <chrono>
#include <iostream>

namespace sp = spool;
namespace nn = spool::nn;
using sp::Tensor;

constexpr int64_t vocabulary = 50257;
constexpr int64_t context = 1024;
constexpr int64_t width = 768;
constexpr int64_t heads = 12;
constexpr int64_t depth = 12;

/// A linear layer whose weight is [in, out], as GPT-2 stores it.
struct Dense {
  Dense(int64_t in, int64_t out) : weight(sp::empty({in, out})), bias(sp::empty({out})) {}
  Tensor operator()(const Tensor& x) const { return sp::linear(x, weight.t(), bias); }
  void visit(nn::Visitor& v) {
    v("weight", weight);
    v("bias", bias);
  }

  Tensor weight;
  Tensor bias;
};

/// The keys and values of the tokens so far, so that a new token costs one position's work.
struct Cache {
  Tensor keys = sp::empty({heads, context, width / heads});
  Tensor values = sp::empty({heads, context, width / heads});
};

struct Block {
  /// `x` is [tokens, width]: the whole prompt, or one token after `past` others.
  Tensor attend(const Tensor& x, const Cache& cache, int64_t past) const {
    const int64_t count = x.size(0);
    const Tensor qkv = c_attn(x).view({count, 3, heads, -1}).permute({1, 2, 0, 3});
    cache.keys.narrow(1, past, count).copy_(qkv[1]);
    cache.values.narrow(1, past, count).copy_(qkv[2]);
    const Tensor y = sp::scaled_dot_product_attention(qkv[0], cache.keys.narrow(1, 0, past + count),
                                                      cache.values.narrow(1, 0, past + count),
                                                      {.is_causal = past == 0});
    return attn_proj(y.transpose(0, 1).flatten(1));
  }

  Tensor operator()(Tensor x, const Cache& cache, int64_t past) const {
    x = x + attend(ln_1(x), cache, past);
    return x + mlp_proj(sp::gelu(c_fc(ln_2(x)), sp::GeluApproximation::tanh));
  }

  void visit(nn::Visitor& v) {
    v("ln_1", ln_1);
    v("attn.c_attn", c_attn);
    v("attn.c_proj", attn_proj);
    v("ln_2", ln_2);
    v("mlp.c_fc", c_fc);
    v("mlp.c_proj", mlp_proj);
  }

  nn::LayerNorm ln_1{width}, ln_2{width};
  Dense c_attn{width, 3 * width}, attn_proj{width, width};
  Dense c_fc{width, 4 * width}, mlp_proj{4 * width, width};
};

struct GPT2 {
  /// The logits of the token after each of `tokens`.
  Tensor operator()(const Tensor& tokens, const std::vector<Cache>& caches, int64_t past) const {
    Tensor x = wte(tokens) + wpe(sp::arange(past, past + tokens.numel()));
    for (int64_t i = 0; i < depth; ++i) x = h[i](x, caches[i], past);
    return sp::linear(ln_f(x), wte.weight);
  }

  void visit(nn::Visitor& v) {
    v("wte", wte);
    v("wpe", wpe);
    v("h", h);
    v("ln_f", ln_f);
  }

  nn::Embedding wte{vocabulary, width}, wpe{context, width};
  std::vector<Block> h = std::vector<Block>(depth);
  nn::LayerNorm ln_f{width};
};

GPT2 load_model(const std::string& folder) {
  sp::TensorMap state = sp::load(folder + "/model.safetensors");
  // The file also holds a causal mask for each block.
  for (int64_t i = 0; i < depth; ++i) state.erase("h." + std::to_string(i) + ".attn.bias");
  const nn::NoInit no_init;
  GPT2 model;
  nn::load_state_dict(model, state, {.assign = true});
  return model;
}

/// Prints `count` more tokens, and returns the logits of every position that was run.
Tensor generate(const std::string& folder, const std::string& prompt, int64_t count) {
  const auto tokenizer = sp::Tokenizer::load(folder + "/tokenizer.json");
  const std::vector<int64_t> tokens = tokenizer.encode(prompt);
  if (tokens.empty() || count < 1 || std::ssize(tokens) + count > context) {
    throw sp::Error("give a prompt and a positive count that make at most 1024 tokens together");
  }
  const GPT2 model = load_model(folder);
  const std::vector<Cache> caches(depth);
  const sp::NoGrad no_grad;

  std::cout << prompt;
  sp::DecodeStream text(tokenizer, {.skip_special_tokens = false});
  std::vector<Tensor> logits;
  Tensor next = sp::tensor(tokens);
  const auto start = std::chrono::steady_clock::now();
  for (int64_t past = 0; std::ssize(logits) < count; past += logits.back().size(0)) {
    logits.push_back(model(next, caches, past));
    next = logits.back()[-1].argmax().unsqueeze(0);
    std::cout << text.step(next.item<int64_t>()) << std::flush;
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << text.finish() << '\n';
  std::cerr << static_cast<double>(count) / seconds.count() << " tokens a second\n";
  return sp::cat(logits);
}

int main(int argc, char** argv) {
  if (argc < 3 || argc > 5) {
    std::cerr << "usage: gpt2 FOLDER PROMPT [TOKENS [LOGITS]]\n";
    return 2;
  }
  try {
    const Tensor logits = generate(argv[1], argv[2], argc > 3 ? std::stoll(argv[3]) : 50);
    if (argc > 4) sp::save(argv[4], logits);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
