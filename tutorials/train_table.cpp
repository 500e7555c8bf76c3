// From a CSV file to a trained model: read, hold out a fifth of the rows, fit the preprocessing on
// the rest, train a classifier or a regressor, and score it on the rows that it has not seen.

#include <fmt/format.h>
#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "mlp.h"
#include "progress.h"
#include "table_arguments.h"

namespace sp = spool;

namespace {

/// Text, true and false, and 0 and 1 are classes. Other numbers are amounts.
bool holds_classes(const sp::Column& target) {
  if (!target.is_numeric() || target.type() == sp::ColumnType::boolean) return true;
  const sp::Tensor values = target.to_tensor();
  return ((values == 0) | (values == 1)).all().item<bool>();
}

struct Split {
  sp::Table train;
  sp::Table held_out;
};

/// Holds out a random fifth of the rows, but never the only example of a class.
Split hold_out(const sp::Table& table, const sp::Column& target, bool classify) {
  std::vector<int64_t> train;
  std::vector<int64_t> held_out;
  std::set<std::string> classes_in_training;
  for (const int64_t row : sp::randperm(table.num_rows()).to_vector<int64_t>()) {
    const bool is_new_class = classify && classes_in_training.insert(target.text(row)).second;
    const bool has_room = std::ssize(held_out) < table.num_rows() / 5;
    (has_room && !is_new_class ? held_out : train).push_back(row);
  }
  if (held_out.empty()) {
    throw sp::Error(fmt::format(
        "{} rows with a value of '{}' are too few to hold any out; it takes five or more, and a "
        "class that occurs twice",
        table.num_rows(), target.name()));
  }
  return {table.take(train), table.take(held_out)};
}

/// Minimises `loss(net(x), y)` on random batches.
template <class Loss>
Mlp train(const sp::Tensor& x, const sp::Tensor& y, int64_t outputs, Loss loss) {
  constexpr int64_t batch_size = 64;
  const int64_t steps = std::clamp<int64_t>(x.size(0), 1000, 20000);
  Mlp net(x.size(1), 64, outputs);
  const std::vector<sp::Tensor> parameters = sp::nn::parameters(net);
  sp::optim::SGD optimizer(parameters, {.momentum = 0.9, .weight_decay = 1e-3});

  Progress progress("training", steps);
  for (int64_t step = 0; step < steps; ++step) {
    const sp::Tensor rows = sp::randint(0, x.size(0), {batch_size});
    optimizer.set_lr(0.03 * static_cast<double>(steps - step) / static_cast<double>(steps));
    optimizer.zero_grad();
    loss(net(x[rows]), y[rows]).backward();
    // One outlier must not throw the weights far.
    sp::optim::clip_grad_norm(parameters, 1);
    optimizer.step();
    progress.show(step + 1);
  }
  return net;
}

struct Examples {
  sp::Tensor x;
  sp::Tensor y;
};

void classify(const Examples& training, const Examples& held_out,
              const std::vector<std::string>& classes) {
  fmt::print("a classifier for {} classes\n", classes.size());
  Mlp net = train(training.x, training.y, std::ssize(classes),
                  [](const auto& scores, const auto& y) { return sp::cross_entropy(scores, y); });
  const sp::Tensor commonest = sp::bincount(training.y).argmax();
  fmt::print("always answering '{}' would score {:.3f}\n", classes[commonest.item<int64_t>()],
             (held_out.y == commonest).to(sp::float64).mean().item<double>());
  fmt::print("held-out accuracy {:.3f}\n", accuracy(net(held_out.x), held_out.y));
}

void regress(const Examples& training, const Examples& held_out) {
  fmt::print("a regressor\n");
  // The network learns a target of mean 0 and deviation 1, whatever its unit.
  const sp::Tensor mean = training.y.mean();
  const sp::Tensor deviation = training.y.std();
  const sp::Tensor scale = sp::where(deviation > 0, deviation, 1);
  Mlp net = train(training.x, ((training.y - mean) / scale).unsqueeze(1), 1,
                  [](const auto& guess, const auto& y) { return sp::mse_loss(guess, y); });
  const auto rmse = [&](const sp::Tensor& guess) {
    return std::sqrt(sp::square(guess - held_out.y).mean().item<double>());
  };
  fmt::print("always answering the mean would be off by {:.6g}\n", rmse(mean));
  // In float32, adding a large mean would round the answers away.
  const sp::Tensor answers = net(held_out.x).squeeze(1).to(sp::float64) * scale + mean;
  fmt::print("held-out RMSE {:.6g}\n", rmse(answers));
}

void run(const TableArguments& arguments) {
  const sp::Table all = sp::read_csv(arguments.path, arguments.csv);
  fmt::print("read {}\n{}\n\n", arguments.path, to_string(all, 6));
  if (arguments.target.empty()) {
    throw sp::Error(fmt::format("name the column to predict with --target: one of {}",
                                fmt::join(all.column_names(), ", ")));
  }
  const sp::Table table = all.drop(arguments.drop).dropna({.subset = {arguments.target}});
  const sp::Column target = table[arguments.target];
  if (const int64_t dropped = all.num_rows() - table.num_rows(); dropped > 0) {
    fmt::print("left out {} rows that have no {}\n", dropped, target.name());
  }

  sp::manual_seed(0);
  const bool has_classes = arguments.classify || holds_classes(target);
  const Split split = hold_out(table, target, has_classes);

  // The held-out rows are filled and scaled with the statistics of the training rows alone.
  const auto preprocessor = sp::Preprocessor::fit(split.train, {.target = target.name(),
                                                                .standardize = true,
                                                                .classify = has_classes,
                                                                .dtype = sp::float64});
  const auto examples = [&](const sp::Table& rows) {
    return Examples{preprocessor.transform(rows).to(sp::float32),
                    preprocessor.transform_target(rows)};
  };
  const Examples training = examples(split.train);
  const Examples held_out = examples(split.held_out);
  fmt::print("missing values are imputed as in the column 'fill':\n{}\n\n",
             to_string(preprocessor.describe(), 60));
  for (const std::string& warning : preprocessor.warnings()) fmt::print("warning: {}\n", warning);

  fmt::print("training on {} rows of {} features, with {} held out: ", training.x.size(0),
             training.x.size(1), held_out.x.size(0));
  if (has_classes) {
    classify(training, held_out, preprocessor.class_names());
  } else {
    regress(training, held_out);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const TableArguments arguments({argv + 1, argv + argc});
  if (arguments.wants_help) {
    fmt::print("{}", table_usage);
  } else {
    run(arguments);
  }
} catch (const sp::Error& error) {
  std::fflush(stdout);
  fmt::print(stderr, "error: {}\n", error.what());
  // The library's remedies name its own options, in backticks.
  if (std::string_view(error.what()).find('`') != std::string_view::npos) {
    fmt::print(stderr, "{}", table_usage);
  }
  return 1;
}
