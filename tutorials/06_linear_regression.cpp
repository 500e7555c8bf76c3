// Chapter 6. Linear regression, from scratch and then with nn
//
// Training is always the same four steps: predict, measure the loss, find its gradient, and move
// the parameters against it. We write them out once with bare tensors, and then let the library
// supply each part.

#include "support/book.h"

namespace {

constexpr int epochs = 6;
constexpr int64_t batch_size = 25;
constexpr double learning_rate = 0.03;

struct Examples {
  sp::Tensor X;
  sp::Tensor y;
};

Examples make_examples() {
  section("Data with a known answer");
  say("We hide three weights and a bias in 1,000 noisy examples. If training works, it will find "
      "them again.");
  RUN(const sp::Tensor X = sp::randn({1000, 3}));
  RUN(const sp::Tensor noise = sp::normal(0, 0.05, {1000}));
  RUN(const sp::Tensor y = sp::matmul(X, sp::tensor({1.5, -2.0, 0.5})) + 3 + noise);
  SHOW(X[0]);
  SHOW(y[0]);
  return {X, y};
}

void from_scratch(const sp::Tensor& X, const sp::Tensor& y, sp::LossCurve& curve) {
  section("From scratch");
  say("The model is X w + b, and the loss is its mean squared error. Each step looks at a small "
      "random batch, whose gradient is a cheap estimate of the whole set's.");
  sp::Tensor w = sp::zeros({3}, {.requires_grad = true});
  sp::Tensor b = sp::zeros({}, {.requires_grad = true});
  const auto loss_of = [&](const sp::Tensor& inputs, const sp::Tensor& targets) {
    return sp::square(sp::matmul(inputs, w) + b - targets).mean();
  };

  int step = 0;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    for (const sp::Tensor& rows : sp::randperm(X.size(0)).split(batch_size)) {
      const sp::Tensor loss = loss_of(X[rows], y[rows]);
      loss.backward();

      // The update is not part of the model, so it must stay off the tape.
      const sp::NoGrad no_grad;
      w -= learning_rate * w.grad();
      b -= learning_rate * b.grad();
      // Gradients add up, so each step must clear its own.
      w.grad().zero_();
      b.grad().zero_();
      curve.add("from scratch", ++step, loss);
    }
    fmt::print("epoch {}  loss {:.5f}\n", epoch, loss_of(X, y).item<double>());
  }

  say("The loss stops near 0.0025, the variance of the noise, which no model can predict. The "
      "hidden numbers are back:");
  SHOW(w).is({1.5, -2, 0.5}, 0.02);
  SHOW(b).is(3, 0.02);
}

void with_nn(const sp::Tensor& X, const sp::Tensor& y, sp::LossCurve& curve) {
  section("With nn");
  say("A layer owns the parameters, a loader supplies the batches, and an optimiser makes the "
      "update. The loop keeps this form for every model in the book.");
  sp::nn::Linear model(3, 1);
  sp::optim::SGD optimizer(sp::nn::parameters(model), {.lr = learning_rate});
  // The layer returns a column, so the targets must be one too.
  const sp::Tensor column = y.unsqueeze(1);
  sp::nn::DataLoader loader({X, column}, {.batch_size = batch_size, .shuffle = true});

  int step = 0;
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    for (const auto& [inputs, targets] : loader) {
      const sp::Tensor loss = sp::mse_loss(model(inputs), targets);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      curve.add("with nn", ++step, loss);
    }
    fmt::print("epoch {}  loss {:.5f}\n", epoch, sp::mse_loss(model(X), column).item<double>());
  }

  say("It reaches the same answer.");
  SHOW(model.weight[0]).is({1.5, -2, 0.5}, 0.02);
  SHOW(model.bias[0]).is(3, 0.02);

  say("Predictions of shape [1000, 1] and targets of shape [1000] would broadcast to every pair, "
      "and the model would learn only the mean. So mse_loss refuses shapes that differ.");
  REFUSED(sp::mse_loss(model(X), y), "mse_loss");
}

void chapter() {
  sp::LossCurve curve({.title = "Linear regression", .y_label = "mean squared error of the batch"});
  const auto [X, y] = make_examples();
  from_scratch(X, y, curve);
  with_nn(X, y, curve);

  section("The loss curve");
  say("Both loops added each loss to an sp::LossCurve, which draws a line for each name. For a "
      "loop of your own, sp::Progress shows a bar and writes such a curve: see chapter 16.");
  const std::string path = book::output_path("loss.svg");
  RUN(curve.save(path));
  fmt::print("    wrote {}\n", path);

  section("Exercises");
  exercise("Set the learning rate to 0.003, and then to 1.5. How do the printed losses change?");
  exercise("Remove the two calls of zero_ from from_scratch. Explain the losses that you get.");
  exercise(
      "Add 100 to ten of the targets. Train with mse_loss and with l1_loss, and compare the biases "
      "that they find.");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }
