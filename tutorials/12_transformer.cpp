// Chapter 12. A character-level transformer on a text of your own
//
// A language model has one task: given some text, say how likely each character is to come next.
// Draw a character from its answer, append it and ask again, and the model writes.

#include <cmath>
#include <optional>

#include "support/book.h"
#include "support/stories.h"
#include "support/text.h"

namespace {

namespace nn = sp::nn;

/// How many characters the model can look back over.
constexpr int64_t context = 48;
/// How many numbers stand for each of them.
constexpr int64_t width = 64;
constexpr int64_t heads = 4;
constexpr int64_t depth = 2;
constexpr int64_t batch_size = 16;

constexpr int64_t shortest_text = 1000;
constexpr int64_t largest_alphabet = 20000;

sp::Tensor read_training_text(const std::string& path) {
  const sp::Tensor text = read_text(path);
  if (text.numel() >= shortest_text) return text;
  throw sp::Error(fmt::format(
      "'{}' {}; it takes {} characters to train at all, and 100,000 or more to train well", path,
      text.numel() == 0 ? "is empty"
                        : fmt::format("is too short, with {} characters", text.numel()),
      shortest_text));
}

struct Corpus {
  /// The distinct characters. A token is a position in this list.
  sp::Tensor alphabet;
  /// [passages, context + 1]: what the model is tested on.
  sp::Tensor held_out;
  /// Every run of context + 1 tokens in the rest.
  sp::Tensor windows;
  /// The loss on `held_out` of a model that knows only how common each character is.
  double baseline;
};

Corpus tokenize(const sp::Tensor& text) {
  section("From text to tokens");
  const auto [alphabet, tokens, counts] = sp::unique_all(text);
  if (alphabet.numel() > largest_alphabet) {
    throw sp::Error(fmt::format("the text has {} different characters, and the limit is {}",
                                alphabet.numel(), largest_alphabet));
  }
  say(
      fmt::format("The text has {} characters of {} kinds. We number the kinds, and the text "
                  "becomes a vector of those numbers, its tokens. It begins:",
                  text.numel(), alphabet.numel()));
  fmt::print("{}\n{}\n", to_utf8(text[sp::Slice(0, 12)]), tokens[sp::Slice(0, 12)]);

  say("We cut it into passages and hold every tenth out, to tell learning from memorising.");
  const sp::Tensor passages = tokens.unfold(0, context + 1, context + 1);
  const sp::Tensor is_held_out = sp::arange(passages.size(0)) % 10 == 9;
  // unfold makes a view, so the overlapping windows take no memory.
  const sp::Tensor windows = passages[~is_held_out].flatten().unfold(0, context + 1, 1);
  // About a hundred passages, from all through the text, are enough for a test.
  sp::Tensor held_out = passages[is_held_out];
  held_out = held_out[sp::Slice(0, sp::none, held_out.size(0) / 128 + 1)];

  const sp::Tensor shares = counts / text.numel();
  return {alphabet, held_out, windows, -shares[held_out].log().mean().item<double>()};
}

void attention_by_hand() {
  section("Attention");
  say("Each position computes a query, a key and a value. It scores every position by the dot "
      "product of its own query with that position's key. Its result is the mean of the values, "
      "weighted by the softmax of the scores. A causal mask hides later positions, since they hold "
      "what it has to predict.");
  RUN(const sp::Tensor q = sp::randn({4, 16}), k = sp::randn({4, 16}), v = sp::randn({4, 2}));
  RUN(const sp::Tensor scores = sp::matmul(q, k.t()) / std::sqrt(16));
  RUN(const sp::Tensor is_future = sp::ones({4, 4}).triu(1) == 1);
  RUN(const sp::Tensor weights = scores.masked_fill(is_future, -INFINITY).softmax(1));
  SHOW(weights);
  SHOW(sp::matmul(weights, v));
  say("One fused op does the same.");
  SHOW(sp::scaled_dot_product_attention(q, k, v, {.is_causal = true})).is(sp::matmul(weights, v));
}

/// Attention mixes the positions, and an MLP transforms each. Both have residual connections.
struct Block {
  nn::LayerNorm norm1{width}, norm2{width};
  nn::Linear qkv{width, 3 * width}, projection{width, width};
  nn::Linear mlp_in{width, 4 * width}, mlp_out{4 * width, width};
  nn::Dropout dropout{0.1};

  /// Each head attends by itself, with its own share of the width.
  sp::Tensor attend(const sp::Tensor& x) const {
    // From [batch, time, 3 width] to [3, batch, heads, time, width / heads].
    const auto parts = qkv(x).unflatten(2, {3, heads, -1}).permute({2, 0, 3, 1, 4}).unbind();
    const sp::Tensor y =
        sp::scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true});
    return projection(y.transpose(1, 2).flatten(2));
  }

  sp::Tensor operator()(sp::Tensor x) const {
    x = x + dropout(attend(norm1(x)));
    return x + dropout(mlp_out(sp::relu(mlp_in(norm2(x)))));
  }

  void visit(nn::Visitor& v) {
    v("norm1", norm1);
    v("qkv", qkv);
    v("projection", projection);
    v("norm2", norm2);
    v("mlp_in", mlp_in);
    v("mlp_out", mlp_out);
    v("dropout", dropout);
  }
};

struct Transformer {
  nn::Embedding characters;
  // Attention alone does not know the order of the tokens.
  nn::Embedding positions{context, width};
  std::vector<Block> blocks = std::vector<Block>(depth);
  nn::LayerNorm norm{width};
  nn::Linear head;

  explicit Transformer(int64_t vocabulary)
      : characters(vocabulary, width), head(width, vocabulary) {
    // Small initial embeddings train faster.
    nn::init::normal_(characters.weight, 0, 0.1);
    nn::init::normal_(positions.weight, 0, 0.1);
  }

  /// From tokens [batch, time] to scores [batch, time, vocabulary] for the token after each.
  sp::Tensor operator()(const sp::Tensor& tokens) const {
    sp::Tensor x = characters(tokens) + positions(sp::arange(tokens.size(1)));
    for (const Block& block : blocks) x = block(x);
    return head(norm(x));
  }

  void visit(nn::Visitor& v) {
    v("characters", characters);
    v("positions", positions);
    v("blocks", blocks);
    v("norm", norm);
    v("head", head);
  }
};

/// The targets are the inputs moved on by one, so each position of a window is an example.
sp::Tensor loss_of(const Transformer& model, const sp::Tensor& windows) {
  const sp::Tensor scores = model(windows.narrow(1, 0, context));
  return sp::cross_entropy(scores.flatten(0, 1), windows.narrow(1, 1, context).flatten());
}

double held_out_loss(Transformer& model, const Corpus& corpus) {
  const sp::NoGrad no_grad;
  nn::eval(model);
  return loss_of(model, corpus.held_out).item<double>();
}

/// Leaves `model` as it was when it did best on the held-out text, and returns that loss.
double train(Transformer& model, const Corpus& corpus, sp::LossCurve& curve) {
  const int64_t steps = book::quick() ? 120 : 3000;
  const int64_t steps_per_report = book::quick() ? 40 : 200;
  const std::vector<sp::Tensor> parameters = nn::parameters(model);
  sp::optim::AdamW optimizer(parameters, {.lr = 0.006, .weight_decay = 0.1});
  sp::optim::CosineAnnealingLR schedule(optimizer, steps, 0, steps / 20);

  Transformer best = nn::clone(model);
  double best_loss = INFINITY;
  for (int64_t done = steps_per_report; done <= steps; done += steps_per_report) {
    nn::train(model);
    double training_loss = 0;
    sp::Progress progress(steps_per_report, {.label = "training", .leave = false});
    for (int64_t step = 1; step <= steps_per_report; ++step) {
      const sp::Tensor rows = sp::randint(0, corpus.windows.size(0), {batch_size});
      const sp::Tensor loss = loss_of(model, corpus.windows[rows]);
      optimizer.zero_grad();
      loss.backward();
      sp::optim::clip_grad_norm(parameters, 1);
      optimizer.step();
      schedule.step();
      training_loss += loss.item<double>() / static_cast<double>(steps_per_report);
      progress.step(loss);
    }

    const double loss = held_out_loss(model, corpus);
    fmt::print("step {:4}  training loss {:.3f}  held-out loss {:.3f}\n", done, training_loss,
               loss);
    curve.add("training", static_cast<double>(done), training_loss);
    curve.add("held out", static_cast<double>(done), loss);
    if (loss < best_loss) {
      best_loss = loss;
      best = nn::clone(model);
    }
  }
  model = best;
  return best_loss;
}

/// `tokens` and `count` more. A temperature below 1 favours the likelier characters.
sp::Tensor generate(Transformer& model, sp::Tensor tokens, int64_t count, double temperature) {
  const sp::NoGrad no_grad;
  nn::eval(model);
  for (int64_t i = 0; i < count; ++i) {
    const sp::Tensor recent = tokens[sp::Slice(-context, sp::none)];
    const sp::Tensor scores = model(recent.unsqueeze(0))[{0, -1}];
    tokens = sp::cat({tokens, sp::multinomial((scores / temperature).softmax(0), 1)});
  }
  return tokens;
}

/// The entropy, in nats, of the frequencies of some integers.
double entropy_of(const sp::Tensor& values) {
  const auto [distinct, positions, counts] = sp::unique_all(values);
  const sp::Tensor shares = counts / values.numel();
  return -(shares * shares.log()).sum().item<double>();
}

/// We know how the stories were made, so we know what loss to expect of them.
void check_against_grammar(double loss, const Stories& stories) {
  const sp::Tensor pairs = stories.text * 256 + sp::roll(stories.text, -1);
  const double bigram_loss = entropy_of(pairs) - entropy_of(stories.text);
  say(fmt::format(
      "The loss is {:.3f}. A model that saw only the last character could not go below {:.3f}, so "
      "ours uses its attention. The grammar's own random choices cost {:.3f}, and a model could "
      "do much better than that only by seeing the future.",
      loss, bigram_loss, stories.entropy));
  CHECK(loss < (book::quick() ? 0.85 * bigram_loss : 2 * stories.entropy));
  CHECK(loss > 0.95 * stories.entropy);
}

void chapter() {
  std::optional<Stories> stories;
  if (book::arguments().empty()) {
    say("No file was named, so the model will read stories made by a small grammar. A novel is "
        "more fun:\n./run tutorial 12 FILE.txt");
    stories = make_stories(3000);
  }
  const Corpus corpus =
      tokenize(stories ? stories->text : read_training_text(book::arguments().front()));
  attention_by_hand();

  section("Training");
  Transformer model(corpus.alphabet.numel());
  int64_t weights = 0;
  for (const sp::Tensor& parameter : nn::parameters(model)) weights += parameter.numel();
  say(
      fmt::format("The model stacks {} blocks of attention and an MLP, and has {} weights. Knowing "
                  "only how common each character is would give a loss of {:.3f}; to do better, it "
                  "must use what came before.",
                  depth, weights, corpus.baseline));
  sp::LossCurve curve(
      {.title = "A character-level transformer", .y_label = "cross entropy of a character"});
  const double loss = train(model, corpus, curve);
  say(
      fmt::format("We keep the weights that did best on the held-out passages. Their perplexity, "
                  "exp(loss), is {:.1f}: the model is as unsure as if it chose among that many "
                  "characters. Frequency alone gives {:.1f}.",
                  std::exp(loss), std::exp(corpus.baseline)));
  if (stories) check_against_grammar(loss, *stories);

  section("Writing");
  const sp::Tensor prompt = corpus.held_out[0][sp::Slice(0, 20)];
  for (const double temperature : {0.5, 1.0}) {
    say(fmt::format("From 20 held-out characters, at a temperature of {}:", temperature));
    const sp::Tensor tokens = generate(model, prompt, book::quick() ? 60 : 400, temperature);
    fmt::print("{}\n", to_utf8(corpus.alphabet[tokens]));
  }
  book::save(curve);

  section("Exercises");
  exercise("Generate at temperatures of 0.1 and 2. What goes wrong at each?");
  exercise(
      "Set is_causal to false in Block. Why does the loss fall so far, while the text gets "
      "worse?");
  exercise("Set the context to 8. Can the model still name the same animal twice in a line?");
}

}  // namespace

int main(int argc, char** argv) {
  return book::run(argc, argv, chapter, {"[FILE of UTF-8 text, 1,000 characters or more]", 1});
}
