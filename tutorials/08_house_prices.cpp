// Chapter 8. House prices: k-fold validation, then predictions for a second file
//
// A whole small project: choose a setting fairly, train on all that we have, save what it takes to
// predict, and price houses that we have never seen. The network is in support/table_model.h.

#include "support/book.h"
#include "support/houses.h"
#include "support/table_arguments.h"
#include "support/table_model.h"

namespace {

constexpr int64_t folds = 5;

const std::string options =
    std::string("[KNOWN.csv [NEW.csv] --target COLUMN [options]]\n") + table_options;

void print_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) fmt::print("warning: {}\n", warning);
}

/// The user's files, or else two of synthetic houses.
TableArguments choose_files() {
  std::vector<std::string> words = book::arguments();
  if (words.empty()) {
    say("No files were named, so we make up houses from a formula, and add a noise of 12,000 to "
        "each price. To use your own: ./run tutorial 8 KNOWN.csv NEW.csv --target COLUMN");
    words = {book::output_path("sold.csv"), book::output_path("for_sale.csv"), "--target", "Price"};
    sp::write_csv(words[0], synthetic_houses(600));
    const sp::Table for_sale = synthetic_houses(200);
    sp::write_csv(words[1], for_sale.drop({"Price"}));
    sp::write_csv(book::output_path("true_prices.csv"), for_sale.select({"Price"}));
  }
  return {words, 2, "usage: ./run tutorial 8 " + options};
}

sp::Table read_examples(const TableArguments& files) {
  const sp::Table all = sp::read_csv(files.paths[0], files.csv);
  fmt::print("{}\n{}\n", files.paths[0], to_string(all, 6));
  sp::Table table = files.examples_in(all);
  if (files.classify || !table[files.target].is_numeric()) {
    throw sp::Error(
        fmt::format("this chapter predicts numbers; to take '{}' for classes, use ./run FILE.csv "
                    "--target COLUMN",
                    files.target));
  }
  if (table.num_rows() < 2 * folds) {
    throw sp::Error(
        fmt::format("{} rows with a value of '{}' are too few; {} folds take {} or more",
                    table.num_rows(), files.target, folds, 2 * folds));
  }
  return table;
}

/// Learns from `rows` how to fill the gaps, encode the words and scale the numbers.
sp::Preprocessor fit_preprocessor(const sp::Table& rows, const std::string& target) {
  return sp::Preprocessor::fit(rows, {.target = target, .standardize = true, .dtype = sp::float64});
}

/// The RMSE on each fold of a model that trained on the other folds.
sp::Tensor cross_validate(const sp::Table& table, const std::string& target,
                          const sp::Tensor& fold_of_row, double decay, sp::LossCurve& curve) {
  std::vector<double> errors;
  for (int64_t fold = 0; fold < folds; ++fold) {
    const sp::Table training = table.filter(fold_of_row != fold);
    const sp::Table validation = table.filter(fold_of_row == fold);

    // The means and scales are learned too, so they must come from the training rows alone.
    const sp::Preprocessor preprocessor = fit_preprocessor(training, target);
    const sp::Tensor X = preprocessor.transform(training);
    const sp::Tensor y = preprocessor.transform_target(training);
    const sp::Tensor unseen_X = preprocessor.transform(validation);
    const sp::Tensor unseen_y = preprocessor.transform_target(validation);

    Regressor model(X.size(1));
    const auto draw = [&](int64_t step) {
      if (fold > 0 || step % std::max<int64_t>(25, y.numel() / 40) != 0) return;
      curve.add(fmt::format("decay {}", decay), static_cast<double>(step),
                rmse(model(unseen_X), unseen_y));
    };
    model.fit(X, y, {.weight_decay = decay, .after_step = draw});
    errors.push_back(rmse(model(unseen_X), unseen_y));
  }
  return sp::tensor(errors);
}

double choose_decay(const sp::Table& table, const std::string& target) {
  section("K-fold validation");
  say("Weight decay pulls the weights toward 0. Too little lets a network learn the noise, and too "
      "much keeps it from learning at all. To choose, we need rows that it did not train on, and a "
      "small table has few to spare. So we split the rows into five folds and hold each out in "
      "turn. The score is the root mean squared error, or RMSE.");
  const sp::Tensor fold_of_row = sp::randperm(table.num_rows()) % folds;
  sp::LossCurve curve(
      {.title = "Validation on the first fold", .y_label = "root mean squared error"});

  const std::vector<double> decays =
      book::quick() ? std::vector{0.001, 0.1} : std::vector{0.0, 0.001, 0.01, 0.1};
  std::vector<double> means;
  for (const double decay : decays) {
    const sp::Tensor errors = cross_validate(table, target, fold_of_row, decay, curve);
    means.push_back(errors.mean().item<double>());
    fmt::print("decay {:<5}  RMSE by fold {:8.6g}  mean {:.6g}\n", decay,
               fmt::join(errors.to_vector<double>(), " "), means.back());
  }

  const double best = decays[sp::tensor(means).argmin().item<size_t>()];
  say(fmt::format(
      "A decay of {} does best, though a lead smaller than the spread between folds may "
      "be chance. Always answering the mean would be off by about {:.6g}.",
      best, table[target].std()));
  book::save(curve);
  return best;
}

void train_and_save(const sp::Table& table, const std::string& target, double decay,
                    const std::string& path) {
  section("The final model");
  say("With the setting chosen, we train once more, on every row. The weights are useless without "
      "the preprocessing that they were trained with, so both go into one file.");
  const sp::Preprocessor preprocessor = fit_preprocessor(table, target);
  fmt::print("{}\n", to_string(preprocessor.describe(), 60));
  print_warnings(preprocessor.warnings());

  const sp::Tensor X = preprocessor.transform(table);
  Regressor model(X.size(1));
  model.fit(X, preprocessor.transform_target(table), {.weight_decay = decay});

  sp::TensorMap state = sp::nn::state_dict(model);
  state.metadata()["preprocessor"] = preprocessor.to_json();
  sp::save(path, state);
  fmt::print("\nThe model is in {}\n", path);
}

/// It uses only the saved file, so it could be a separate program.
sp::Tensor predict(const std::string& model_path, const sp::Table& rows) {
  const sp::TensorMap state = sp::load(model_path);
  const auto preprocessor = sp::Preprocessor::from_json(state.metadata().at("preprocessor"));
  Regressor model(std::ssize(preprocessor.feature_names()));
  sp::nn::load_state_dict(model, state);

  const sp::Tensor X = preprocessor.transform(rows);
  print_warnings(preprocessor.warnings());
  return model(X);
}

sp::Tensor predict_for_new_rows(const sp::Table& rows, const std::string& target,
                                const std::string& model_path) {
  section("Predictions for a second file");
  say("New rows are filled and scaled with the saved statistics, never with their own: a house "
      "must get the same price whatever else is in its file.");

  print_warnings(rows.warnings());
  const sp::Tensor predictions = predict(model_path, rows);

  const sp::Table answers = rows.with_column({"predicted " + target, predictions});
  const std::string path = book::output_path("predictions.csv");
  sp::write_csv(path, answers, {.protect_text = false});
  fmt::print("{}\n\nThe predictions are in {}\n", to_string(answers, 6), path);
  return predictions;
}

void chapter() {
  section("The data");
  const TableArguments files = choose_files();
  const sp::Table table = read_examples(files);
  if (files.paths.size() == 1) say("No second file was named, so the first is used again.");
  // The saved Preprocessor reads these cells as it read the first file's, however few they are.
  sp::CsvOptions as_typed = files.csv;
  as_typed.verbatim = true;
  const sp::Table new_rows = sp::read_csv(files.paths.back(), as_typed);
  const std::string model_path = book::output_path("model.safetensors");

  const double decay = choose_decay(table, files.target);
  train_and_save(table, files.target, decay, model_path);
  const sp::Tensor predictions = predict_for_new_rows(new_rows, files.target, model_path);

  if (book::arguments().empty()) {
    say("We made these houses up, so we can look at the true prices. The error is about what the "
        "folds predicted: the noise, and something more for the missing values.");
    const sp::Tensor truth =
        sp::read_csv(book::output_path("true_prices.csv"))["Price"].to_tensor();
    SHOW(rmse(predictions, truth)).is(16000, 4000);
    CHECK(decay < 0.1);
  }

  section("Exercises");
  exercise(
      "Add 0.003 and 0.03 to the decays. Is the lead of the best one larger than the spread "
      "between its folds?");
  exercise(
      "Train on 100 houses in place of 600. What happens to the error, and to the best decay?");
  exercise(
      "Run the chapter on the sold.csv that it wrote, with --target Price --drop District. How "
      "much does the error grow?");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter, {options, SIZE_MAX}); }
