#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <utility>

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

/// Whether a reader would take a header's cell for `name`.
bool spells(std::string_view cell, std::string_view name) {
  const std::size_t first = cell.find_first_not_of(" \t");
  return cell == name || (first != cell.npos &&
                          cell.substr(first, cell.find_last_not_of(" \t") + 1 - first) == name);
}

/// The input's columns and then the added ones. An input column whose name is needed gets another,
/// or makes way if it is empty.
VerbatimCsv joined(const VerbatimCsv& input, const std::vector<Column>& added) {
  std::vector<std::string> header = input.header;
  std::vector<Column> columns = input.table.columns();
  if (columns.size() < header.size()) {
    columns.resize(header.size(),
                   Column("empty", std::vector<std::string>(input.table.num_rows())));
  }
  const auto is_taken = [&](const std::string& name) {
    return std::ranges::any_of(header, [&](const std::string& cell) { return spells(cell, name); });
  };
  for (const Column& column : added) {
    bool is_placed = false;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      const bool is_read_so =
          std::cmp_less(i, input.table.num_columns()) && columns[i].name() == column.name();
      if (!is_read_so && !spells(header[i], column.name())) continue;
      header[i] = column.name();
      if (!is_placed && columns[i].missing_count() == columns[i].size()) {
        columns[i] = column;
        is_placed = true;
        continue;
      }
      std::string name = column.name();
      while (is_taken(name)) name += "_input";
      header[i] = name;
      fmt::print(stderr, "note: the input's column {} is kept as {}\n", printable(column.name()),
                 printable(name));
    }
    if (is_placed) continue;
    header.push_back(column.name());
    columns.push_back(column);
  }
  // The header is written in place of these names, which need only be distinct.
  for (std::size_t i = 0; i < columns.size(); ++i)
    columns[i] = columns[i].rename(std::to_string(i));
  return {Table(columns), header};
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
  const VerbatimCsv result = joined(rows.as_typed, predicted_columns(model, rows.x));

  const char delimiter = arguments.output_delimiter.value_or(output.ends_with(".tsv") ? '\t' : ',');
  if (to_stdout) {
    write_verbatim_csv(std::cout, result, delimiter);
  } else {
    write_verbatim_csv(output, result, delimiter);
  }
}

}  // namespace spool::cli
