// Chats with a published Llama, such as HuggingFaceTB/SmolLM2-135M-Instruct, always taking the
// likeliest token.
//
//   llama FOLDER float32|bfloat16|int8 [TEXT]
//
// FOLDER holds config.json, model.safetensors and tokenizer.json. Each line of the input is a
// message. Given the file TEXT, it prints the model's perplexity on that instead.

#include <spool/tokenizer.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "common.h"

struct Block {
  /// `x` is [tokens, width], and follows the tokens of earlier calls.
  Tensor operator()(Tensor x) {
    const auto heads = [&](const Tensor& y) { return y.unflatten(1, {-1, head}).transpose(0, 1); };
    const sp::RotaryOptions rotary = {.base = rope_theta, .offset = attend.past()};
    Tensor h = attention_norm(x);
    const Tensor q = sp::rotary_embedding(heads(q_proj(h)), rotary);
    const Tensor k = sp::rotary_embedding(heads(k_proj(h)), rotary);
    x = x + o_proj(attend(q, k, heads(v_proj(h))));
    h = mlp_norm(x);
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

  nlohmann::json config;
  int64_t width = config.at("hidden_size"), inner = config.at("intermediate_size");
  int64_t head = width / int64_t{config.at("num_attention_heads")};
  int64_t kv_width = head * int64_t{config.at("num_key_value_heads")};
  double eps = config.at("rms_norm_eps"), rope_theta = config.at("rope_theta");
  nn::RMSNorm attention_norm{width, {.eps = eps}}, mlp_norm{width, {.eps = eps}};
  nn::Linear q_proj{width, width, false}, o_proj{width, width, false};
  nn::Linear k_proj{width, kv_width, false}, v_proj{width, kv_width, false};
  nn::Linear gate_proj{width, inner, false}, up_proj{width, inner, false};
  nn::Linear down_proj{inner, width, false};
  CachedAttention attend = {};
};

struct Llama {
  /// Reads more tokens. `lm_head` turns a row of the result into the next token's logits.
  Tensor read(const std::vector<int64_t>& tokens) {
    if (layers.at(0).attend.past() + std::ssize(tokens) > context) {
      throw sp::Error("the text is longer than the model's max_position_embeddings");
    }
    Tensor x = embed_tokens(sp::tensor(tokens));
    for (Block& layer : layers) x = layer(x);
    return norm(x);
  }

  void visit(nn::Visitor& v) {
    v("model.embed_tokens", embed_tokens);
    v("model.layers", layers);
    v("model.norm", norm);
    v("lm_head", lm_head);
  }

  nlohmann::json config;
  int64_t width = config.at("hidden_size"), vocabulary = config.at("vocab_size");
  int64_t context = config.at("max_position_embeddings");
  nn::Embedding embed_tokens{vocabulary, width};
  std::vector<Block> layers = {};
  nn::RMSNorm norm{width, {.eps = double{config.at("rms_norm_eps")}}};
  nn::Linear lm_head{width, vocabulary, false};
};

Llama load_model(const std::string& folder, const std::string& precision) {
  auto config = nlohmann::json::parse(read_file(folder + "/config.json"));
  if (config["model_type"] != "llama" || !config["rope_scaling"].is_null()) {
    throw sp::Error("config.json must have the model_type llama, and no rope_scaling");
  }
  const nn::NoInit no_init;
  Llama model{config};
  while (model.layers.size() < config.at("num_hidden_layers")) model.layers.push_back({config});
  if (config["tie_word_embeddings"] == true) model.lm_head.weight = model.embed_tokens.weight;
  nn::load_state_dict(model, sp::load(folder + "/model.safetensors"), {.assign = true});
  if (precision == "int8") nn::quantize(model);
  nn::to(model, precision == "bfloat16" ? sp::bfloat16 : sp::float32);
  return model;
}

/// The template is SmolLM2's: each turn is <|im_start|>ROLE\nTEXT<|im_end|>\n.
void chat(Llama& model, const sp::Tokenizer& tokenizer) {
  constexpr int64_t longest_reply = 512;
  const std::optional<int64_t> end_of_turn = tokenizer.token_to_id("<|im_end|>");
  if (!end_of_turn) throw sp::Error("the model has another chat template; write it into chat()");
  std::vector<int64_t> unread;
  const auto add = [&](const std::string& text, bool is_typed = false) {
    const sp::EncodeOptions options{.add_special_tokens = false, .split_special_tokens = is_typed};
    for (const int64_t id : tokenizer.encode(text, options)) unread.push_back(id);
  };
  const auto next = [&] {
    return model.lm_head(model.read(std::exchange(unread, {}))[-1]).argmax().item<int64_t>();
  };
  add("<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face");
  for (std::string message; std::getline(std::cin, message);) {
    add("<|im_end|>\n<|im_start|>");
    add("user\n" + message, true);
    add("<|im_end|>\n<|im_start|>assistant\n");
    sp::DecodeStream reply(tokenizer);
    int64_t token = next();
    int64_t count = 0;
    const Stopwatch stopwatch;
    for (; token != *end_of_turn && count < longest_reply; ++count, token = next()) {
      std::cout << reply.step(token) << std::flush;
      unread = {token};
    }
    std::cout << reply.finish() << '\n' << std::flush;
    stopwatch.print_rate(count, "tokens");
  }
}

void print_perplexity(Llama& model, const std::vector<int64_t>& tokens) {
  const int64_t count = std::ssize(tokens) - 1;
  if (count < 1) throw sp::Error("the text must have at least two tokens");
  const Stopwatch stopwatch;
  // A few rows at a time, since the logits of a long text are larger than the model.
  const auto states = model.read(tokens).narrow(0, 0, count).split(256);
  const auto targets = sp::tensor(tokens).narrow(0, 1, count).split(256);
  double loss = 0;
  for (size_t i = 0; i < states.size(); ++i) {
    const Tensor logits = model.lm_head(states[i]).to(sp::float32);
    loss += sp::cross_entropy(logits, targets[i]).item<double>() * targets[i].numel() / count;
  }
  stopwatch.print_rate(count + 1, "prompt tokens");
  std::cout << std::exp(loss) << '\n';
}

int main(int argc, char** argv) {
  const std::string precision = argc == 3 || argc == 4 ? argv[2] : "";
  const bool is_known = precision == "float32" || precision == "bfloat16" || precision == "int8";
  return run_example("llama FOLDER float32|bfloat16|int8 [TEXT]", is_known, [&] {
    const auto tokenizer = sp::Tokenizer::load(std::string(argv[1]) + "/tokenizer.json");
    Llama model = load_model(argv[1], precision);
    if (argc == 3) return chat(model, tokenizer);
    print_perplexity(model, tokenizer.encode(read_file(argv[3])));
  });
}
