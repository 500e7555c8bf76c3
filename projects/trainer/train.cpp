// train [STEPS]: trains a classifier up to that step, and resumes from its checkpoint if there is
// one.

#include <spool/spool.h>

#include <charconv>
#include <filesystem>
#include <iostream>
#include <numbers>
#include <string>
#include <vector>

namespace sp = spool;

namespace {

constexpr int64_t classes = 3;
constexpr int64_t steps_per_checkpoint = 500;
constexpr const char* checkpoint_path = "checkpoint.safetensors";

struct Net {
  sp::nn::Linear input{2, 64}, hidden{64, 64}, output{64, classes};

  sp::Tensor operator()(const sp::Tensor& x) const {
    return output(sp::relu(hidden(sp::relu(input(x)))));
  }

  /// Names what is trained and saved.
  void visit(sp::nn::Visitor& v) {
    v("input", input);
    v("hidden", hidden);
    v("output", output);
  }
};

struct Examples {
  sp::Tensor inputs;
  sp::Tensor labels;
};

/// Noisy points in the plane, on one spiral for each class.
Examples make_spirals(int64_t count) {
  const sp::Tensor labels = sp::randint(0, classes, {count});
  const sp::Tensor radius = 0.2 + sp::rand({count});
  const sp::Tensor angle = 5 * radius + labels * (2 * std::numbers::pi / classes);
  const sp::Tensor points = sp::stack({radius * sp::cos(angle), radius * sp::sin(angle)}, 1);
  return {points + 0.05 * sp::randn_like(points), labels};
}

double accuracy(Net& net, const Examples& examples) {
  const sp::NoGrad no_grad;
  sp::nn::eval(net);
  return (net(examples.inputs).argmax(1) == examples.labels).to(sp::float64).mean().item<double>();
}

void train(int64_t steps) {
  // The seed also gives a resumed run the same data.
  sp::manual_seed(0);
  const Examples training = make_spirals(3000);
  const Examples test = make_spirals(1000);

  Net net;
  sp::optim::Adam optimizer(sp::nn::parameters(net), {.lr = 0.003});
  sp::nn::DataLoader loader({training.inputs, training.labels},
                            {.batch_size = 64, .shuffle = true});
  int64_t step = 0;

  const std::vector<sp::nn::CheckpointPart> parts = {
      {"optimizer", optimizer}, {"loader", loader}, {"step", step}};
  if (std::filesystem::exists(checkpoint_path)) {
    sp::nn::load_checkpoint(checkpoint_path, net, parts);
    std::cout << "resumed at step " << step << '\n';
  }

  const std::string curve_path = "loss_from_" + std::to_string(step) + ".svg";
  sp::Progress progress(steps, {.label = "training", .curve_path = curve_path, .initial = step});
  while (step < steps) {
    const auto [inputs, labels] = loader.next();
    const sp::Tensor loss = sp::cross_entropy(net(inputs), labels);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    progress.step(loss);

    ++step;
    if (step % steps_per_checkpoint == 0 || step == steps) {
      sp::nn::save_checkpoint(checkpoint_path, net, parts);
    }
  }
  std::cout << "test accuracy " << accuracy(net, test) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string word = argc > 1 ? argv[1] : "2000";
  int64_t steps = 0;
  const char* end = std::from_chars(word.data(), word.data() + word.size(), steps).ptr;
  if (argc > 2 || *end != '\0' || steps < 1) {
    std::cerr << "usage: train [STEPS]\n";
    return 2;
  }
  train(steps);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
