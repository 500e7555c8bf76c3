#pragma once

// Reading a table to predict for, which may or may not be laid out as the training file was.

#include <spool/spool.h>

#include <string>
#include <vector>

#include "cli/model.h"
#include "cli/paths.h"

namespace spool::cli {

struct NewRows {
  /// Every cell as text.
  VerbatimCsv as_typed;
  /// What the model's preprocessor makes of them.
  Tensor x;
  std::vector<std::string> notes;
};

/// Tries the reader's own guesses first: a stored `--skip-footer` would lose rows of a file that
/// has no footer. The `flags` outweigh both.
NewRows read_new_rows(const std::string& path, const CsvOptions& flags, const Model& model);

}  // namespace spool::cli
