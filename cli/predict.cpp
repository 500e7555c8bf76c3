#include <fmt/core.h>

#include <algorithm>
#include <iostream>

#include "cli/commands.h"
#include "cli/messages.h"
#include "cli/model.h"
#include "cli/new_rows.h"
#include "cli/paths.h"

namespace spool::cli {
namespace {

Model load_model(const std::string& path) {
  TensorMap file;
  try {
    file = Input(path).tensors();
  } catch (const Error& error) {
    throw Error(std::string(error.message()) +
                "; the model comes before the table, and is a whole file from spool train --save");
  }
  return model_from(file, path);
}

/// The target, and for classes the probability of each.
std::vector<Column> predicted_columns(Model& model, const Tensor& x) {
  const Tensor predictions = model.predictor(x);
  if (const Tensor places = nonzero(~isfinite(predictions)); places.numel() > 0) {
    throw Error(fmt::format("row {} has numbers too large to predict from; correct them",
                            places[{0, 0}].item<int64_t>() + 1));
  }
  if (model.classes.empty()) return {Column(model.target, predictions)};

  std::vector<std::string> labels;
  for (const int64_t best : predictions.argmax(1).to_vector<int64_t>()) {
    labels.push_back(model.classes[best]);
  }
  std::vector<Column> columns = {Column(model.target, labels)};
  for (int64_t i = 0; i < predictions.size(1); ++i) {
    columns.emplace_back(fmt::format("{}_probability_{}", model.target, model.classes[i]),
                         predictions.select(1, i));
  }
  return columns;
}

/// The input's columns and then the added ones. An input column whose name is needed gets another,
/// or makes way if it is empty.
Table joined(const Table& input, const std::vector<Column>& added) {
  std::vector<Column> columns = input.columns();
  const auto named = [&](const std::string& name) {
    return std::ranges::find(columns, name, &Column::name);
  };
  for (const Column& column : added) {
    const auto old = named(column.name());
    if (old != columns.end() && old->missing_count() == old->size()) {
      *old = column;
      continue;
    }
    if (old != columns.end()) {
      std::string name = column.name() + "_input";
      while (named(name) != columns.end()) name += "_input";
      *old = old->rename(name);
      fmt::print(stderr, "note: the input's column {} is kept as {}\n", printable(column.name()),
                 printable(name));
    }
    columns.push_back(column);
  }
  return Table(columns);
}

}  // namespace

void predict(const PredictArguments& arguments) {
  const std::string& output = arguments.output;
  const bool to_stdout = output == "-" || output == "/dev/stdout";
  if (output.empty()) throw UsageError("--output takes the name of a file");
  if (arguments.model == "-" && arguments.file == "-") {
    throw UsageError("standard input can hold the model or the table, but not both");
  }
  if (!to_stdout) {
    check_distinct("--output", output, arguments.file);
    check_distinct("--output", output, arguments.model);
  }
  Model model = load_model(arguments.model);
  const NewRows rows = read_new_rows(arguments.file, arguments.csv, model);
  print_notes(stderr, rows.notes);
  const Table result = joined(rows.as_typed, predicted_columns(model, rows.x));

  const WriteCsvOptions options = {
      .delimiter = arguments.output_delimiter.value_or(output.ends_with(".tsv") ? '\t' : ','),
      .protect_text = false};
  if (to_stdout) {
    write_csv(std::cout, result, options);
  } else {
    write_csv(output, result, options);
  }
}

}  // namespace spool::cli
