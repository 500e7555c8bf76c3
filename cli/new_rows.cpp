#include "cli/new_rows.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/paths.h"
#include "cli/preprocessing.h"

namespace spool::cli {
namespace {

struct Reading {
  CsvOptions options;
  /// The stored options that it uses, as the library would name them.
  std::string stored;
};

/// The stored options that a file with the plainest layout does not mind.
CsvOptions harmless_part(const CsvOptions& layout) {
  CsvOptions part = {.comment = layout.comment};
  if (layout.skip_footer == 0) part.skip_footer = 0;
  if (layout.units_row == false) part.units_row = false;
  return part;
}

/// With the harmless stored options, with the encoding too, with the whole stored layout, and with
/// the given flags alone.
std::vector<Reading> readings_to_try(const CsvOptions& flags, const Model& model) {
  Reading reading{flags, ""};
  if (!flags.header && model.numbered_columns == 0) reading.options.header = true;
  const Reading guessed = reading;
  const auto take = [&](const char* name, auto& option, const auto& stored) {
    if (option || !stored) return;
    option = stored;
    reading.stored += fmt::format(" `{}`", name);
  };
  const CsvOptions harmless = harmless_part(model.layout);
  for_each_layout_option(take, reading.options, harmless);
  std::vector<Reading> readings = {reading};
  if (flags.encoding.empty() && !model.layout.encoding.empty()) {
    reading.options.encoding = model.layout.encoding;
    reading.stored += " `encoding`";
    readings.push_back(reading);
  }
  for_each_layout_option(take, reading.options, model.layout);
  if (reading.stored != readings.back().stored) readings.push_back(reading);
  if (!readings.front().stored.empty()) readings.push_back(guessed);
  return readings;
}

/// In a file without names that lacks the target, the columns after it have moved up by one.
Table renumbered(const Table& table, const Model& model) {
  if (table.num_columns() + 1 != model.numbered_columns || !has_numbered_columns(table)) {
    return table;
  }
  std::vector<Column> columns = table.columns();
  for (std::size_t i = std::stoull(model.target); i < columns.size(); ++i) {
    columns[i] = columns[i].rename(std::to_string(i + 1));
  }
  return Table(columns, table.warnings());
}

int64_t count_known_columns(const Table& table, const Model& model) {
  return std::ranges::count_if(model.preprocessor.describe()["column"].categories(),
                               [&](const std::string& name) { return table.contains(name); });
}

}  // namespace

NewRows read_new_rows(const std::string& path, const CsvOptions& flags, const Model& model) {
  const Input input(path);
  // Of several failures, the reading that found the most columns is nearest to the truth.
  std::string failure;
  int64_t most_found = -2;
  for (const Reading& reading : readings_to_try(flags, model)) {
    int64_t found = -1;
    try {
      VerbatimCsv typed = input.as_typed(reading.options);
      const Table& table = typed.table = renumbered(typed.table, model);
      if (typed.header.empty()) typed.header = table.column_names();
      found = count_known_columns(table, model);
      NewRows rows{typed, model.preprocessor.transform(table), table.warnings()};
      for (const std::string& note : model.preprocessor.warnings()) rows.notes.push_back(note);
      if (!reading.stored.empty()) rows.notes.push_back("read with training's" + reading.stored);
      return rows;
    } catch (const Error& error) {
      if (found > most_found) failure = error.message();
      most_found = std::max(most_found, found);
    }
  }
  throw Error(failure);
}

}  // namespace spool::cli
