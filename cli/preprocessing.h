#pragma once

// From a table to examples, by the library's Preprocessor.

#include <spool/spool.h>

#include <string>

#include "cli/learn/examples.h"

namespace spool::cli {

/// Refuses a table that gives no feature.
Preprocessor fit_preprocessor(const Table& table, const std::string& target,
                              PreprocessorOptions options);

/// `table` is the one that the preprocessor was fitted on.
Examples examples_of(const Preprocessor& preprocessor, const Table& table, const Tensor& y,
                     int64_t classes);

/// A row for each column: its type, its missing values, and what becomes of it.
Table decisions_of(const Preprocessor& preprocessor);

/// Whether the columns are named 0, 1 and so on, as in a file without a header.
bool has_numbered_columns(const Table& table);

}  // namespace spool::cli
