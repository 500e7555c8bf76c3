// Chats with a published Llama, such as HuggingFaceTB/SmolLM2-135M-Instruct, always taking the
// likeliest token.
//
//   llama FOLDER float32|bfloat16|int8 [TEXT]
//
// FOLDER holds config.json, model.safetensors and tokenizer.json. Each line of the input is a
// message. Given the file TEXT, it prints the model's perplexity on that instead.

#include <spool/spool.h>
#include <spool/tokenizer.h>

#include <chrono>
#include <cmath>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

namespace sp = spool;
namespace nn = spool::nn;
using sp::Tensor;
using Clock = std::chrono::steady_clock;

struct Config {
  int64_t vocab_size, hidden_size, intermediate_size, num_hidden_layers, num_attention_heads,
      num_key_value_heads, max_position_embeddings;
  double rms_norm_eps, rope_theta;
  bool tie_word_embeddings;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Config, vocab_size, hidden_size, intermediate_size,
                                   num_hidden_layers, num_attention_heads, num_key_value_heads,
                                   max_position_embeddings, rms_norm_eps, rope_theta,
                                   tie_word_embeddings)

/// Writes `x`, [heads, tokens, size], after the `past` tokens of `cache`, and returns them all.
Tensor append(Tensor& cache, const Tensor& x, int64_t past) {
  const int64_t total = past + x.size(1);
  if (past == 0) cache = x;
  if (cache.size(1) < total) cache = sp::pad(cache, {0, 0, 0, total});
  if (past > 0) cache.narrow(1, past, x.size(1)).copy_(x);
  return cache.narrow(1, 0, total);
}

struct Block {
  /// `x` is [tokens, width], and follows `past` tokens whose keys and values are kept.
  Tensor attend(const Tensor& x, int64_t past) {
    const auto heads = [&](const Tensor& y) { return y.unflatten(1, {-1, head}).transpose(0, 1); };
    const sp::RotaryOptions rotary = {.base = config.rope_theta, .offset = past};
    const Tensor q = sp::rotary_embedding(heads(q_proj(x)), rotary);
    const Tensor k = append(keys, sp::rotary_embedding(heads(k_proj(x)), rotary), past);
    const Tensor v = append(values, heads(v_proj(x)), past);
    sp::AttentionOptions options = {.is_causal = past == 0, .enable_gqa = true};
    if (past > 0 && x.size(0) > 1) {
      options.attn_mask = sp::arange(k.size(1)) <= sp::arange(past, k.size(1)).unsqueeze(1);
    }
    return o_proj(sp::scaled_dot_product_attention(q, k, v, options).transpose(0, 1).flatten(1));
  }

  Tensor operator()(Tensor x, int64_t past) {
    x = x + attend(attention_norm(x), past);
    const Tensor h = mlp_norm(x);
    return x + down_proj(sp::silu(gate_proj(h)) * up_proj(h));
  }

  void visit(nn::Visitor& v) {
    v("input_layernorm", attention_norm);
    v("self_attn.q_proj", q_proj);
    v("self_attn.k_proj", k_proj);
    v("self_attn.v_proj", v_proj);
    v("self_attn.o_proj", o_proj);
    v("post_attention_layernorm", mlp_norm);
    v("mlp.gate_proj", gate_proj);
    v("mlp.up_proj", up_proj);
    v("mlp.down_proj", down_proj);
  }

  Config config;
  int64_t width = config.hidden_size, inner = config.intermediate_size;
  int64_t head = width / config.num_attention_heads, kv_width = head * config.num_key_value_heads;
  nn::RMSNorm attention_norm{width, {.eps = config.rms_norm_eps}};
  nn::RMSNorm mlp_norm{width, {.eps = config.rms_norm_eps}};
  nn::Linear q_proj{width, width, false}, o_proj{width, width, false};
  nn::Linear k_proj{width, kv_width, false}, v_proj{width, kv_width, false};
  nn::Linear gate_proj{width, inner, false}, up_proj{width, inner, false};
  nn::Linear down_proj{inner, width, false};
  Tensor keys = {}, values = {};
};

struct Llama {
  explicit Llama(const Config& settings) : config(settings) {
    for (int64_t i = 0; i < config.num_hidden_layers; ++i) layers.push_back({config});
    if (config.tie_word_embeddings) lm_head.weight = embed_tokens.weight;
  }

  /// Reads more tokens. `lm_head` turns a row of the result into the next token's logits.
  Tensor read(const std::vector<int64_t>& tokens) {
    if (past + std::ssize(tokens) > config.max_position_embeddings) {
      throw sp::Error("the text is longer than the model's max_position_embeddings");
    }
    Tensor x = embed_tokens(sp::tensor(tokens));
    for (Block& layer : layers) x = layer(x, past);
    past += std::ssize(tokens);
    return norm(x);
  }

  void visit(nn::Visitor& v) {
    v("model.embed_tokens", embed_tokens);
    v("model.layers", layers);
    v("model.norm", norm);
    v("lm_head", lm_head);
  }

  Config config;
  nn::Embedding embed_tokens{config.vocab_size, config.hidden_size};
  std::vector<Block> layers;
  nn::RMSNorm norm{config.hidden_size, {.eps = config.rms_norm_eps}};
  nn::Linear lm_head{config.hidden_size, config.vocab_size, false};
  int64_t past = 0;
};

std::string read_file(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw sp::Error("cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

Llama load_model(const std::string& folder, const std::string& precision) {
  auto config = nlohmann::json::parse(read_file(folder + "/config.json"));
  if (config["model_type"] != "llama" || !config["rope_scaling"].is_null()) {
    throw sp::Error("config.json must have the model_type llama, and no rope_scaling");
  }
  const nn::NoInit no_init;
  Llama model(config.get<Config>());
  nn::load_state_dict(model, sp::load(folder + "/model.safetensors"), {.assign = true});
  if (precision == "int8") nn::quantize(model);
  nn::to(model, precision == "bfloat16" ? sp::bfloat16 : sp::float32);
  return model;
}

void print_rate(int64_t count, const char* what, Clock::time_point start) {
  const std::chrono::duration<double> seconds = Clock::now() - start;
  std::cerr << static_cast<double>(count) / seconds.count() << ' ' << what << " a second\n";
}

/// The template is SmolLM2's: each turn is <|im_start|>ROLE\nTEXT<|im_end|>\n.
void chat(Llama& model, const sp::Tokenizer& tokenizer) {
  constexpr int64_t longest_reply = 512;
  const std::optional<int64_t> end_of_turn = tokenizer.token_to_id("<|im_end|>");
  if (!end_of_turn) throw sp::Error("the model has another chat template; write it into chat()");
  std::vector<int64_t> unread;
  const auto add = [&](const std::string& text, bool is_typed = false) {
    const sp::EncodeOptions options = {.add_special_tokens = false,
                                       .split_special_tokens = is_typed};
    for (const int64_t id : tokenizer.encode(text, options)) unread.push_back(id);
  };
  add("<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face");
  for (std::string message; std::getline(std::cin, message);) {
    add("<|im_end|>\n<|im_start|>");
    add("user\n" + message, true);
    add("<|im_end|>\n<|im_start|>assistant\n");
    sp::DecodeStream reply(tokenizer);
    const auto next = [&] {
      return model.lm_head(model.read(std::exchange(unread, {}))[-1]).argmax().item<int64_t>();
    };
    int64_t token = next();
    int64_t count = 0;
    const auto start = Clock::now();
    for (; token != *end_of_turn && count < longest_reply; ++count, token = next()) {
      std::cout << reply.step(token) << std::flush;
      unread = {token};
    }
    std::cout << reply.finish() << '\n' << std::flush;
    print_rate(count, "tokens", start);
  }
}

void print_perplexity(Llama& model, const std::vector<int64_t>& tokens) {
  const int64_t count = std::ssize(tokens) - 1;
  if (count < 1) throw sp::Error("the text must have at least two tokens");
  const auto start = Clock::now();
  // A few rows at a time, since the logits of a long text are larger than the model.
  const auto states = model.read(tokens).narrow(0, 0, count).split(256);
  const auto targets = sp::tensor(tokens).narrow(0, 1, count).split(256);
  double loss = 0;
  for (size_t i = 0; i < states.size(); ++i) {
    const Tensor logits = model.lm_head(states[i]).to(sp::float32);
    loss += sp::cross_entropy(logits, targets[i]).item<double>() * targets[i].numel() / count;
  }
  print_rate(count + 1, "prompt tokens", start);
  std::cout << std::exp(loss) << '\n';
}

int main(int argc, char** argv) {
  const std::string precision = argc > 2 ? argv[2] : "";
  if (argc > 4 || (precision != "float32" && precision != "bfloat16" && precision != "int8")) {
    std::cerr << "usage: llama FOLDER float32|bfloat16|int8 [TEXT]\n";
    return 2;
  }
  try {
    const auto tokenizer = sp::Tokenizer::load(std::string(argv[1]) + "/tokenizer.json");
    Llama model = load_model(argv[1], precision);
    const sp::NoGrad no_grad;
    argc == 4 ? print_perplexity(model, tokenizer.encode(read_file(argv[3])))
              : chat(model, tokenizer);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
