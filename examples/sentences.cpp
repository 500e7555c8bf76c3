// Finds each sentence's nearest in meaning, with the published BERT of
// sentence-transformers/all-MiniLM-L6-v2.
//
//   sentences FOLDER [EMBEDDINGS]
//
// FOLDER holds model.safetensors and tokenizer.json. Each line of the input is a sentence. Their
// unit vectors are saved to EMBEDDINGS.

#include <spool/tokenizer.h>

#include <algorithm>

#include "common.h"

constexpr int64_t vocabulary = 30522;
constexpr int64_t context = 512;
constexpr int64_t width = 384;
constexpr int64_t heads = 12;
constexpr int64_t depth = 6;

nn::LayerNorm new_norm() { return nn::LayerNorm(width, {.eps = 1e-12}); }

struct Block {
  /// `x` is [sentences, tokens, width], and `mask` is false for the keys that are padding.
  Tensor operator()(Tensor x, const Tensor& mask) const {
    const auto split = [](const Tensor& y) { return y.unflatten(2, {heads, -1}).transpose(1, 2); };
    const Tensor attended = sp::scaled_dot_product_attention(split(query(x)), split(key(x)),
                                                             split(value(x)), {.attn_mask = mask});
    x = attention_norm(x + attention_output(attended.transpose(1, 2).flatten(2)));
    return output_norm(x + output(sp::gelu(intermediate(x))));
  }

  void visit(nn::Visitor& v) {
    v("attention.self.query", query);
    v("attention.self.key", key);
    v("attention.self.value", value);
    v("attention.output.dense", attention_output);
    v("attention.output.LayerNorm", attention_norm);
    v("intermediate.dense", intermediate);
    v("output.dense", output);
    v("output.LayerNorm", output_norm);
  }

  nn::Linear query{width, width}, key{width, width}, value{width, width};
  nn::Linear attention_output{width, width};
  nn::Linear intermediate{width, 4 * width}, output{4 * width, width};
  nn::LayerNorm attention_norm = new_norm(), output_norm = new_norm();
};

struct Bert {
  /// For each sentence, the mean of its tokens' states, scaled to length 1.
  Tensor operator()(const Tensor& ids, const Tensor& mask) const {
    Tensor x = norm(words(ids) + token_types.weight[0] + positions(sp::arange(ids.size(1))));
    const Tensor keys = mask.to(sp::bool_).unsqueeze(1).unsqueeze(1);
    for (const Block& layer : layers) x = layer(x, keys);
    return sp::normalize((x * mask.unsqueeze(2)).sum(1));
  }

  void visit(nn::Visitor& v) {
    v("embeddings.word_embeddings", words);
    v("embeddings.position_embeddings", positions);
    v("embeddings.token_type_embeddings", token_types);
    v("embeddings.LayerNorm", norm);
    v("encoder.layer", layers);
  }

  nn::Embedding words{vocabulary, width}, positions{context, width}, token_types{2, width};
  nn::LayerNorm norm = new_norm();
  std::vector<Block> layers = std::vector<Block>(depth);
};

Bert load_model(const std::string& folder) {
  sp::TensorMap state = sp::load(folder + "/model.safetensors");
  for (const char* unused :
       {"embeddings.position_ids", "pooler.dense.weight", "pooler.dense.bias"}) {
    state.erase(unused);
  }
  const nn::NoInit no_init;
  Bert model;
  nn::load_state_dict(model, state, {.assign = true});
  return model;
}

Tensor embed(const std::string& folder, const std::vector<std::string>& sentences) {
  auto tokenizer = sp::Tokenizer::load(folder + "/tokenizer.json");
  // As sentence-transformers does. The file itself makes every text 128 tokens long.
  tokenizer.no_padding();
  tokenizer.enable_truncation({.max_length = 256});
  const Bert model = load_model(folder);

  std::vector<Tensor> batches;
  const Stopwatch stopwatch;
  for (auto first = sentences.begin(); first != sentences.end();) {
    const auto last = first + std::min<ptrdiff_t>(32, sentences.end() - first);
    const auto [ids, mask] = tokenizer.encode_batch(std::vector(first, last));
    batches.push_back(model(ids, mask));
    first = last;
  }
  Tensor embeddings = sp::cat(batches);
  embeddings.wait_to_read();
  stopwatch.print_rate(std::ssize(sentences), "sentences");
  return embeddings;
}

void print_nearest(const std::vector<std::string>& sentences, const Tensor& embeddings) {
  for (int64_t i = 0; i < std::ssize(sentences); ++i) {
    const Tensor cosines = sp::mv(embeddings, embeddings[i]);
    cosines[i].fill_(-2);  // below any other's
    const auto nearest = cosines.argmax().item<int64_t>();
    std::cout << sentences[i] << "\n  " << cosines[nearest].item<double>() << "  "
              << sentences[nearest] << '\n';
  }
}

int main(int argc, char** argv) {
  return run_example("sentences FOLDER [EMBEDDINGS]", argc == 2 || argc == 3, [&] {
    std::vector<std::string> sentences;
    for (std::string line; std::getline(std::cin, line);) sentences.push_back(line);
    if (sentences.size() < 2) throw sp::Error("give at least two sentences, one on each line");
    const Tensor embeddings = embed(argv[1], sentences);
    print_nearest(sentences, embeddings);
    if (argc == 3) sp::save(argv[2], embeddings);
  });
}
