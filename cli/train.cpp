#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/compact_dates.h"
#include "cli/learn/search.h"
#include "cli/messages.h"
#include "cli/model.h"
#include "cli/paths.h"
#include "cli/preprocessing.h"
#include "cli/target.h"

namespace spool::cli {
namespace {

constexpr int64_t fewest_rows = 5;

Column column_named(const Table& table, const std::string& name, const std::string& flag) {
  try {
    return table[name];
  } catch (const Error& error) {
    const std::string message = error.message();
    throw UsageError(flag + message.substr(message.find(": ")));
  }
}

/// The rows that have a target, without the columns to drop.
struct Labelled {
  Table table;
  Column target;
  /// Their positions in the file's table.
  Tensor rows;
};

Labelled labelled_rows(const Table& table, const TrainArguments& arguments) {
  if (arguments.target.empty()) {
    throw UsageError(fmt::format("name the column to predict with --target: one of {}",
                                 fmt::join(table.column_names(), ", ")));
  }
  const std::string name = column_named(table, arguments.target, "--target").name();
  for (const std::string& word : arguments.drop) {
    if (column_named(table, word, "--drop").name() == name) {
      throw UsageError("--drop names the target, '" + name + "'");
    }
  }
  for (const std::string& word : arguments.preprocess.keep) {
    column_named(table.drop(arguments.drop).drop({name}), word, "--keep");
  }
  const Tensor rows = nonzero(~table[name].isna()).flatten();
  if (rows.numel() < fewest_rows) {
    throw Error(fmt::format("{}: it has {} with a value of '{}', and training takes {} or more",
                            arguments.file, count_of(rows.numel(), "row"), name, fewest_rows));
  }
  const Table kept = table.drop(arguments.drop).take(rows);
  return {kept, kept[name], rows};
}

/// A fifth of the rows, with its share of each class. Copies of rows are in neither part.
Fold hold_out(const Examples& all) {
  const Tensor rows = original_rows(all);
  if (rows.numel() < all.size()) {
    fmt::print("note: left {} out of the choices and the score, for repeating another exactly\n",
               count_of(all.size() - rows.numel(), "row"));
  }
  const std::vector<Fold> folds = make_folds(all.take(rows).strata(), 1);
  if (folds.empty()) throw Error("no class occurs twice, so no row can be held out; add rows");
  return {rows.index_select(0, folds[0].training), rows.index_select(0, folds[0].validation)};
}

double rmse(const Tensor& guess, const Tensor& truth) {
  return square(guess - truth).mean().sqrt().item<double>();
}

std::string scores(const Tensor& predictions, const Target& target, const Fold& split) {
  const Tensor known = target.y.index_select(0, split.training);
  const Tensor truth = target.y.index_select(0, split.validation);
  if (target.classes.empty()) {
    return fmt::format("always answering the mean would be off by {:.6g}\nheld-out RMSE {:.6g}\n",
                       rmse(known.mean(), truth), rmse(predictions, truth));
  }
  const auto accuracy = [&](const Tensor& guess) {
    return (guess == truth).to(float64).mean().item<double>();
  };
  const Tensor commonest = bincount(known).argmax();
  return fmt::format("always answering '{}' would score {:.3f}\nheld-out accuracy {:.3f}\n",
                     target.classes[commonest.item<int64_t>()], accuracy(commonest),
                     accuracy(predictions.argmax(1)));
}

/// Gives each class the spelling of its first row, such as "TRUE" or "1.0".
void respell(Target& target, const Column& as_typed, const Tensor& rows) {
  const std::vector<int64_t> labels = target.y.to_vector<int64_t>();
  const std::vector<int64_t> positions = rows.to_vector<int64_t>();
  for (std::size_t i = labels.size(); i-- > 0;) {
    target.classes[labels[i]] = as_typed.text(positions[i]);
  }
}

/// The known rows as examples, with the target as classes or as amounts.
struct Problem {
  Target target;
  Fold split;
  /// Fitted on the known rows.
  Preprocessor preprocessor;
  Examples known;
};

/// `of_all_rows` serves only to find the copies of rows.
Problem pose(const Labelled& labelled, const Preprocessor& of_all_rows,
             const TrainArguments& arguments) {
  const Column& column = labelled.target;
  TargetKind kind = kind_of(column);
  if (arguments.classify) kind = *arguments.classify ? TargetKind::classes : TargetKind::amounts;
  Target target = kind == TargetKind::classes ? as_classes(column) : as_amounts(column);

  const Fold split =
      hold_out(examples_of(of_all_rows, labelled.table, target.y, std::ssize(target.classes)));
  const Table rows = labelled.table.take(split.training);
  const Preprocessor preprocessor = fit_preprocessor(rows, column.name(), arguments.preprocess);
  const auto known = [&] {
    return examples_of(preprocessor, rows, target.y.index_select(0, split.training),
                       std::ssize(target.classes));
  };
  if (kind == TargetKind::either) {
    const std::optional<bool> by_name = is_named_as_classes(column.name());
    const bool are_labels = by_name ? *by_name : behave_as_labels(known());
    if (are_labels) target = as_classes(column);
    fmt::print("note: the few values of {} {} as {}\n", printable(column.name()),
               by_name ? "are named" : "behave",
               are_labels ? "labels; --regress takes them as amounts"
                          : "amounts; --classify takes them as classes");
  }
  return {target, split, preprocessor, known()};
}

struct Choice {
  Recipe recipe;
  std::string report;
};

/// A line that says what is going on. Only a terminal gets it, and it is erased at the end.
Progress status_line(std::string activity) {
  return Progress(none, {.label = std::move(activity), .leave = false, .interval = none});
}

/// The held-out rows take no part in any fit or choice before they are scored.
Choice choose_and_score(const Problem& problem, const Table& table) {
  Progress progress = status_line("choosing a model");
  const Recipe recipe = choose_recipe(problem.known, [&](std::string_view what) {
    progress.set_label(fmt::format("trying {}", what));
  });
  progress.set_label("scoring the held-out rows");
  Predictor predictor(problem.known, recipe);
  const Tensor held_out = problem.preprocessor.transform(table.take(problem.split.validation));
  return {recipe, describe(recipe, problem.known.classes > 0) + '\n' +
                      scores(predictor(held_out), problem.target, problem.split)};
}

Predictor fit_on_all(const Examples& examples, const Recipe& recipe) {
  const Progress progress = status_line("fitting on all rows");
  return {examples, recipe};
}

}  // namespace

void train(const TrainArguments& arguments) {
  if (arguments.save) {
    check_distinct("--save", *arguments.save, arguments.file);
    check_can_save(*arguments.save);
  }
  const Input input(arguments.file);
  const Table table = read_with_compact_dates(input, arguments.csv, arguments.target);
  const Labelled labelled = labelled_rows(table, arguments);
  const std::string& name = labelled.target.name();
  const int64_t rows = labelled.table.num_rows();
  fmt::print("read {}\n{}\n\n", printable_path(arguments.file), to_string(table, 6));

  const Preprocessor preprocessor = fit_preprocessor(labelled.table, name, arguments.preprocess);
  fmt::print("{}\n", aligned(decisions_of(preprocessor)));
  print_notes(stdout, preprocessor.warnings());
  if (rows < table.num_rows()) {
    fmt::print("note: left out {} without a value of {}\n",
               count_of(table.num_rows() - rows, "row"), printable(name));
  }

  manual_seed(arguments.seed);
  Problem problem = pose(labelled, preprocessor, arguments);
  const int64_t classes = problem.known.classes;
  if (classes > 0 && labelled.target.is_numeric()) {
    CsvOptions as_text = arguments.csv;
    as_text.types[name] = ColumnType::text;
    respell(problem.target, input.table(as_text)[name], labelled.rows);
  }
  fmt::print("training on {}, with {} held out: {}\n", count_of(problem.known.size(), "row"),
             problem.split.validation.numel(),
             classes > 0 ? "a classifier for " + count_of(classes, "class") : "a regressor");
  const Choice choice = choose_and_score(problem, labelled.table);
  fmt::print("{}", printable(choice.report));
  if (!arguments.save) return;

  problem.known = examples_of(preprocessor, labelled.table, problem.target.y, classes);
  Model model{.target = name,
              .classes = problem.target.classes,
              .layout = arguments.csv,
              .numbered_columns = has_numbered_columns(table) ? table.num_columns() : 0,
              .preprocessor = preprocessor,
              .predictor = fit_on_all(problem.known, choice.recipe),
              .report = fmt::format("fitted on {} rows\n{}", rows, choice.report)};
  save_model(*arguments.save, model);
  fmt::print("fitted again on all {} rows, and saved to {}\n", rows,
             printable_path(*arguments.save));
}

}  // namespace spool::cli
