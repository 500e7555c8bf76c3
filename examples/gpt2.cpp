// Continues a prompt with the published GPT-2 of openai-community/gpt2, always taking the likeliest
// token.
//
//   gpt2 FOLDER PROMPT [TOKENS [LOGITS]]
//
// FOLDER holds model.safetensors and tokenizer.json. The logits of each position are saved to
// LOGITS.

#include <spool/tokenizer.h>

#include "common.h"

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

struct Block {
  /// `x` is [tokens, width], and follows the tokens of earlier calls.
  Tensor operator()(Tensor x) {
    const Tensor qkv = c_attn(ln_1(x)).unflatten(1, {3, heads, -1}).permute({1, 2, 0, 3});
    x = x + attn_proj(attend(qkv[0], qkv[1], qkv[2]));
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
  CachedAttention attend;
};

struct GPT2 {
  /// The logits of the token after each of `tokens`.
  Tensor operator()(const Tensor& tokens) {
    const int64_t past = h[0].attend.past();
    Tensor x = wte(tokens) + wpe(sp::arange(past, past + tokens.numel()));
    for (Block& block : h) x = block(x);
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
  GPT2 model = load_model(folder);

  std::cout << prompt;
  sp::DecodeStream text(tokenizer, {.skip_special_tokens = false});
  std::vector<Tensor> logits;
  Tensor next = sp::tensor(tokens);
  const Stopwatch stopwatch;
  while (std::ssize(logits) < count) {
    logits.push_back(model(next));
    next = logits.back()[-1].argmax().unsqueeze(0);
    std::cout << text.step(next.item<int64_t>()) << std::flush;
  }
  std::cout << text.finish() << '\n';
  stopwatch.print_rate(count, "tokens");
  return sp::cat(logits);
}

int main(int argc, char** argv) {
  return run_example("gpt2 FOLDER PROMPT [TOKENS [LOGITS]]", argc >= 3 && argc <= 5, [&] {
    const Tensor logits = generate(argv[1], argv[2], argc > 3 ? std::stoll(argv[3]) : 50);
    if (argc > 4) sp::save(argv[4], logits);
  });
}
