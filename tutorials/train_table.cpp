// From a CSV file to a trained model: read, hold out a fifth of the rows, fit the preprocessing on
// the rest, train a classifier or a regressor, and score it on the rows that it has not seen.

#include <fmt/format.h>
#include <spool/spool.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/mlp.h"
#include "support/table_arguments.h"
#include "support/table_model.h"

namespace sp = spool;

namespace {

const std::string usage = std::string("usage: ./run FILE.csv --target COLUMN [options]\n") +
                          table_options + "\n  --classify        take a numeric target as classes";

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

struct Examples {
  sp::Tensor x;
  sp::Tensor y;
};

void classify(const Examples& training, const Examples& held_out,
              const std::vector<std::string>& classes) {
  fmt::print("a classifier for {} classes\n", classes.size());
  Mlp net(training.x.size(1), table_width, std::ssize(classes));
  minimise(net, training.x, training.y,
           [](const auto& scores, const auto& y) { return sp::cross_entropy(scores, y); });
  const sp::Tensor commonest = sp::bincount(training.y).argmax();
  fmt::print("always answering '{}' would score {:.3f}\n", classes[commonest.item<int64_t>()],
             (held_out.y == commonest).to(sp::float64).mean().item<double>());
  fmt::print("held-out accuracy {:.3f}\n", accuracy(net(held_out.x), held_out.y));
}

void regress(const Examples& training, const Examples& held_out) {
  fmt::print("a regressor\n");
  Regressor model(training.x.size(1));
  model.fit(training.x, training.y);
  fmt::print("always answering the mean would be off by {:.6g}\n", rmse(model.mean, held_out.y));
  fmt::print("held-out RMSE {:.6g}\n", rmse(model(held_out.x), held_out.y));
}

void run(const TableArguments& arguments) {
  const sp::Table all = sp::read_csv(arguments.paths[0], arguments.csv);
  fmt::print("read {}\n{}\n\n", arguments.paths[0], to_string(all, 6));
  const sp::Table table = arguments.examples_in(all);
  const sp::Column target = table[arguments.target];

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
  const TableArguments arguments({argv + 1, argv + argc}, 1, usage);
  if (arguments.wants_help) {
    fmt::print("{}\n", usage);
  } else {
    run(arguments);
  }
} catch (const sp::Error& error) {
  std::fflush(stdout);
  fmt::print(stderr, "error: {}\n", error.message());
  // The library's remedies name its own options, in backticks.
  if (std::string_view(error.message()).find('`') != std::string_view::npos) {
    fmt::print(stderr, "{}\n", usage);
  }
  return 1;
}
