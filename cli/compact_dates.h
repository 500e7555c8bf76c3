#pragma once

#include <spool/spool.h>

#include <string>

#include "cli/paths.h"

namespace spool::cli {

/// Reads a table to learn from. To the reader 20240131 is a number, which would hide the weekday
/// and bend the trend, so a column of nothing but such dates is read as dates, with a warning. The
/// `target` and the columns whose type is given stay as they are.
Table read_with_compact_dates(const Input& input, const CsvOptions& options,
                              const std::string& target);

}  // namespace spool::cli
