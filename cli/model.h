#pragma once

// A trained model, and its file.

#include <spool/spool.h>

#include <string>
#include <vector>

#include "cli/learn/predictor.h"

namespace spool::cli {

struct Model {
  std::string target;
  /// As the training file spells them. Empty for amounts.
  std::vector<std::string> classes;
  /// The flags for the training file's layout. The preprocessor knows how values were spelled.
  CsvOptions layout;
  /// How many columns that file had, if they were named 0, 1 and so on, and otherwise 0.
  int64_t numbered_columns;
  Preprocessor preprocessor;
  Predictor predictor;
  /// What was chosen and how it scored, for `show`.
  std::string report;
};

/// Calls `visit` with the name of each stored option of the layout, and with that field of each of
/// the `options`. The encoding, which is text, is not among them.
template <class Visit, class... Options>
void for_each_layout_option(const Visit& visit, Options&... options) {
  visit("delimiter", options.delimiter...);
  visit("delim_whitespace", options.delim_whitespace...);
  visit("header", options.header...);
  visit("units_row", options.units_row...);
  visit("row_names", options.row_names...);
  visit("skip_rows", options.skip_rows...);
  visit("skip_footer", options.skip_footer...);
  visit("comment", options.comment...);
}

void save_model(const std::string& path, Model& model);

/// Whether the tensors claim to be a model, of whatever version.
bool is_model(const TensorMap& file);
/// Refuses a foreign, damaged or newer file, which `path` names.
Model model_from(const TensorMap& file, const std::string& path);

}  // namespace spool::cli
