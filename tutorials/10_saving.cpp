// Chapter 10. Saving and loading, up to an exact resume
//
// What to save depends on who will read it: this program in a minute, another program next year, a
// later version of your own code, or the same run after a power cut.

#include "support/book.h"
#include "support/mlp.h"

namespace {

void short_term() {
  section("For the short term");
  say("save takes a tensor, a list, or a map from names. Even if the program crashes while it "
      "writes, the path holds either the whole old file or the whole new one.");
  const std::string path = book::output_path("tensors.safetensors");
  RUN(const sp::Tensor x = sp::arange(3.0));
  RUN(sp::save(path, x));
  SHOW(sp::load_tensor(path)).is({0, 1, 2});
  RUN(sp::save(path, {x, 2 * x}));
  SHOW(sp::load(path).at("1")).is({0, 2, 4});
  RUN(sp::save(path, {{"position", x}, {"speed", -x}}));
  SHOW(sp::load(path).names()).is("position, speed");

  say("For a snapshot, such as the best model so far, no file is needed. serialize gives the same "
      "bytes in a string, to keep or to send. (A state_dict alone is not a snapshot: it shares the "
      "model's memory.)");
  RUN(Mlp net(2, 8, 1));
  RUN(const sp::Tensor answer = net(sp::ones({2})));
  RUN(const std::string snapshot = sp::serialize(sp::nn::state_dict(net)));
  RUN(sp::nn::init::zeros_(net.output.weight));
  SHOW(sp::equal(net(sp::ones({2})), answer)).is(false);
  RUN(sp::nn::load_state_dict(net, sp::deserialize(snapshot)));
  SHOW(sp::equal(net(sp::ones({2})), answer)).is(true);
}

/// Returns the saved model's answer to a row of ones.
sp::Tensor long_term(const std::string& path) {
  section("For the long term");
  say("A file that must last should hold plain numbers under plain names, and no code. safetensors "
      "is such a format, and PyTorch reads it with the same keys. Put whatever it takes to rebuild "
      "the model in the metadata.");
  RUN(Mlp net(2, 8, 1));
  RUN(sp::TensorMap state = sp::nn::state_dict(net));
  SHOW(state.names()).is("hidden.weight, hidden.bias, output.weight, output.bias");
  RUN(state.metadata()["width"] = "8");
  RUN(sp::save(path, state));

  say("A program that knows only the file builds the model and fills it.");
  RUN(const sp::TensorMap file = sp::load(path));
  RUN(Mlp rebuilt(2, std::stoi(file.metadata().at("width")), 1));
  RUN(sp::nn::load_state_dict(rebuilt, file));
  SHOW(rebuilt(sp::ones({2}))).is(net(sp::ones({2})), 0);
  return net(sp::ones({2}));
}

/// Mlp as it might look a year later: the same layers, with one under a new name.
struct Renamed {
  sp::nn::Linear body{2, 8};
  sp::nn::Linear output{8, 1};

  sp::Tensor operator()(const sp::Tensor& x) { return output(sp::relu(body(x))); }
  void visit(sp::nn::Visitor& v) {
    v("body", body);
    v("output", output);
  }
};

void after_a_rename(const std::string& path, const sp::Tensor& saved_answer) {
  section("After a rename");
  say("Code changes after its files are written. Suppose that the layer 'hidden' is now called "
      "'body'. Loading lists all that does not match, and leaves the model as it was.");
  RUN(Renamed net);
  REFUSED(sp::nn::load_state_dict(net, sp::load(path)), "body.weight");

  say("rename maps old keys to new ones. A name that ends in a dot stands for all the keys that "
      "start with it.");
  RUN(sp::nn::load_state_dict(net, sp::load(path), {.rename = {{"hidden.", "body."}}}));
  SHOW(net(sp::ones({2}))).is(saved_answer, 0);
}

constexpr int64_t steps = 300;
constexpr int64_t interruption = 130;

/// Everything that changes while a small network learns a sine wave.
struct Training {
  sp::Tensor x = sp::linspace(-3, 3, 256).unsqueeze(1);
  sp::nn::Sequential net{sp::nn::Linear(1, 64), sp::nn::Tanh(), sp::nn::Dropout(0.02),
                         sp::nn::Linear(64, 1)};
  sp::optim::Adam optimizer{sp::nn::parameters(net), {.lr = 0.02}};
  sp::optim::CosineAnnealingLR schedule{optimizer, steps};
  sp::nn::DataLoader<2> loader{{x, x.sin()}, {.batch_size = 32, .shuffle = true}};
  int64_t step = 0;

  /// All but the model and the default generator, which every checkpoint holds.
  std::vector<sp::nn::CheckpointPart> parts() {
    return {{"optimizer", optimizer}, {"schedule", schedule}, {"loader", loader}, {"step", step}};
  }

  void run_until(int64_t last, const std::string& name, sp::LossCurve& curve) {
    while (step < last) {
      const auto [inputs, targets] = loader.next();
      const sp::Tensor loss = sp::mse_loss(net(inputs), targets);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      schedule.step();
      if (++step % 5 == 0) curve.add(name, static_cast<double>(step), loss);
      if (step % 100 == 0) fmt::print("    step {}  loss {:.8f}\n", step, loss.item<double>());
    }
  }

  sp::Tensor weights() {
    std::vector<sp::Tensor> all;
    for (const sp::Tensor& parameter : sp::nn::parameters(net)) all.push_back(parameter.flatten());
    return sp::cat(all).detach();
  }
};

void exact_resume() {
  section("Resuming exactly");
  const std::string path = book::output_path("checkpoint.safetensors");
  sp::LossCurve curve(
      {.title = "A run, and two ways to resume it", .y_label = "mean squared error"});

  say("To resume, a run needs its weights, the optimiser's running averages, the schedule's count, "
      "the loader's place in its shuffled epoch, and the random generator that dropout uses. This "
      "run saves them all at step 130, and goes on.");
  RUN(Training uninterrupted);
  RUN(uninterrupted.run_until(interruption, "uninterrupted", curve));
  RUN(sp::nn::save_checkpoint(path, uninterrupted.net, uninterrupted.parts()));
  RUN(uninterrupted.run_until(steps, "uninterrupted", curve));

  say("Had it crashed there, a new run could resume, and end with the same weights bit for bit.");
  RUN(Training resumed);
  RUN(sp::nn::load_checkpoint(path, resumed.net, resumed.parts()));
  SHOW(resumed.step).is(interruption);
  RUN(resumed.run_until(steps, "resumed", curve));
  SHOW(sp::equal(resumed.weights(), uninterrupted.weights())).is(true);

  say("Restoring only the weights and the step gives a different result.");
  RUN(Training weights_only);
  RUN(sp::nn::load_checkpoint(path, weights_only.net, {{"step", weights_only.step}}));
  RUN(weights_only.run_until(steps, "weights alone", curve));
  SHOW(sp::equal(weights_only.weights(), uninterrupted.weights())).is(false);

  book::save(curve);
  say("In that picture the resumed run hides the rest of the uninterrupted one.");
}

void chapter() {
  short_term();
  const std::string path = book::output_path("model.safetensors");
  const sp::Tensor answer = long_term(path);
  after_a_rename(path, answer);
  exact_resume();

  section("Exercises");
  exercise(
      "Resume with every part but the loader. Are the final weights still the same? Then try "
      "without the optimiser.");
  exercise(
      "Give Renamed a third layer, and load the old file with the rename and .strict = false. What "
      "does load_state_dict return?");
  exercise(
      "In run_until, keep a snapshot of the weights with the lowest loss so far, and load it at "
      "the end.");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
