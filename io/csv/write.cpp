// Text such as "5%" must reach other programs unchanged, and yet come back as text. Quotes alone
// cannot say so: R quotes its dates, and many programs quote every cell. So a table that would
// otherwise come back changed is written with all names and text in quotes, and with CR LF after
// the header alone, which `read_csv` takes for its `quoted_text` option. Strict readers refuse
// mixed line ends, so no other table gets them.

#include <spool/io/csv/csv.h>
#include <spool/io/csv/layout/rows.h>
#include <spool/io/csv/protection.h>
#include <spool/io/csv/scanner.h>
#include <spool/io/csv/verbatim.h>
#include <spool/io/fs/extensions.h>
#include <spool/io/fs/paths.h>
#include <spool/io/table/amounts.h>
#include <spool/io/table/column_data.h>

#include <functional>
#include <ostream>
#include <sstream>

namespace spool {

using namespace detail::io;
using detail::data_of;
using detail::fail;

namespace {

std::string quoted(std::string_view text) {
  std::string cell = "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

/// How text is kept from being taken for something else.
enum class Protection : uint8_t { none, formulas, quoted_text, apostrophes };

using Write = std::function<void(std::string_view)>;

std::string text_cell(const std::string& text, char delimiter, Protection protection) {
  const bool needs_apostrophe = protection == Protection::apostrophes
                                    ? may_be_protected(text)
                                    : protection != Protection::none && is_formula(text);
  if (needs_apostrophe) return quoted("'" + text);
  // Every usual delimiter calls for quotes, so that no reader guesses the wrong one.
  const bool is_plain = protection != Protection::quoted_text &&
                        text.find_first_of("\",;\t|\r\n") == std::string::npos &&
                        text.find(delimiter) == std::string::npos && trim(text) == text &&
                        !text.starts_with('#') && !text.starts_with("\uFEFF");
  return is_plain ? text : quoted(text);
}

std::string value_cell(const Column& column, int64_t row, char delimiter) {
  std::string text = column.text(row);
  if (delimiter == ' ') std::replace(text.begin(), text.end(), ' ', 'T');
  return text.find(delimiter) == std::string::npos ? text : quoted(text);
}

void write_rows(const Table& table, const std::vector<std::string>& header, char delimiter,
                Protection protection, const Write& write) {
  const std::vector<Column> columns = table.columns();
  std::string text;
  std::vector<std::vector<std::string>> level_cells(columns.size());
  for (std::size_t i = 0; i < columns.size(); ++i) {
    text += text_cell(header.at(i), delimiter, protection) + delimiter;
    for (const std::string& level : data_of(columns[i]).levels) {
      level_cells[i].push_back(text_cell(level, delimiter, protection));
    }
  }
  text.pop_back();
  text += protection == Protection::quoted_text ? "\r\n" : "\n";

  for (int64_t row = 0; row < columns[0].size(); ++row) {
    const std::size_t start = text.size();
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].type() != ColumnType::text || columns[i].is_missing(row)) {
        text += value_cell(columns[i], row, delimiter);
      } else {
        text += level_cells[i][data_of(columns[i]).codes()[row]];
      }
      text += delimiter;
    }
    // A row of empty cells would be skipped as blank.
    if (text.size() - start == columns.size()) text.insert(start, "NA");
    text.back() = '\n';
    if (text.size() >= 1 << 20) write(std::exchange(text, {}));
  }
  write(text);
}

bool could_be_misread(const std::string& text) {
  const std::optional<Amount> amount = split_amount(text);
  return kind_of(text) != CellKind::word || (amount && amount->is_number()) ||
         (text.starts_with('\'') && may_be_protected(text));
}

/// What `read_csv` makes of the table without `quoted_text`, unless it refuses it.
std::optional<Table> read_back(const Table& table, char delimiter, CsvOptions options) {
  if (std::strchr(",;\t|", delimiter) == nullptr) options.delimiter = delimiter;
  std::stringstream stream;
  write_rows(table, table.column_names(), delimiter, Protection::formulas,
             [&](std::string_view text) { stream << text; });
  try {
    return read_csv(stream, options);
  } catch (const Error&) {
    return {};
  }
}

bool has_same_values(const Column& column, const Column& again) {
  const detail::ColumnData& before = data_of(column);
  const detail::ColumnData& after = data_of(again);
  if (before.missing != after.missing || (before.error().empty() && !after.error().empty())) {
    return false;
  }
  if (before.missing == before.size) return true;
  if (before.type != after.type || before.levels != after.levels) return false;
  // Text such as "3,50" in another column can make thousands of 1.234.
  for (int64_t row = 0; before.type == ColumnType::real && row < before.size; ++row) {
    if (!before.is_missing(row) && before.number(row) != after.number(row)) return false;
  }
  return true;
}

/// Postcodes, or a number among words, stay text without help.
bool has_misleading_text(const Table& table, char delimiter) {
  const std::vector<Column> columns = table.columns();
  const auto is_at_risk = [](const Column& column) {
    const std::vector<std::string>& levels = data_of(column).levels;
    return std::any_of(levels.begin(), levels.end(), could_be_misread);
  };
  if (std::none_of(columns.begin(), columns.end(), is_at_risk)) return false;
  const std::optional<Table> again = read_back(table, delimiter, {});
  if (!again || again->num_rows() != table.num_rows()) return true;
  const std::vector<Column> others = again->columns();
  return !std::equal(columns.begin(), columns.end(), others.begin(), others.end(), has_same_values);
}

/// Whether the reader would guess at a title, a footer or the like. Only the ends bear on that.
bool has_misleading_layout(const Table& table, char delimiter) {
  const auto count = static_cast<int64_t>(sampled_rows);
  const Table ends = table.num_rows() <= 2 * count
                         ? table
                         : concat({table.head(count), table.slice(-count, table.num_rows())});
  // Verbatim, so that every warning is about the layout.
  const std::optional<Table> again = read_back(ends, delimiter, {.verbatim = true});
  return !again || !again->warnings().empty() || again->column_names() != ends.column_names() ||
         again->num_rows() != ends.num_rows();
}

Protection protection_for(const Table& table, const WriteCsvOptions& options) {
  if (!options.protect_text) return Protection::none;
  // Numbers and dates would need quotes too.
  if (occurs_in_values(options.delimiter)) return Protection::apostrophes;
  const bool misleads = has_misleading_layout(table, options.delimiter) ||
                        has_misleading_text(table, options.delimiter);
  return misleads ? Protection::quoted_text : Protection::formulas;
}

void write_table(const Table& table, const std::vector<std::string>& header,
                 const WriteCsvOptions& options, const Write& write) {
  check_delimiter("write_csv", options.delimiter);
  if (table.num_columns() == 0) fail("write_csv: the table has no columns");
  write_rows(table, header, options.delimiter, protection_for(table, options), write);
}

void write_file(const std::string& path, const Table& table, const std::vector<std::string>& header,
                const WriteCsvOptions& options) {
  check_extension(path, {".csv", ".tsv", ".txt"},
                  "write_csv does not compress or convert, so write a .csv");
  const auto file = open_sink(path);
  write_table(table, header, options, [&](std::string_view text) { file->write(text); });
  file->commit();
}

/// With one cell of the header for each column: the reader leaves out empty columns at the end.
VerbatimCsv aligned_with_header(const VerbatimCsv& csv) {
  if (csv.header.empty()) return {csv.table, csv.table.column_names()};
  std::vector<Column> columns = csv.table.columns();
  if (columns.size() > csv.header.size()) {
    fail("write_verbatim_csv: the header has {} cells for {} columns; give it one for each",
         csv.header.size(), columns.size());
  }
  columns.resize(csv.header.size(),
                 Column("empty", std::vector<std::string>(csv.table.num_rows())));
  // The header is written in place of these names, which need only be distinct.
  for (std::size_t i = 0; i < columns.size(); ++i) {
    columns[i] = columns[i].rename(std::to_string(i));
  }
  return {Table(columns), csv.header};
}

Write writer_to(std::ostream& stream) {
  return [&stream](std::string_view text) {
    if (!(stream << text << std::flush))
      fail("write_csv: the stream failed before all was written");
  };
}

}  // namespace

void write_csv(const std::string& path, const Table& table, const WriteCsvOptions& options) {
  write_file(path, table, table.column_names(), options);
}

void write_csv(std::ostream& stream, const Table& table, const WriteCsvOptions& options) {
  write_table(table, table.column_names(), options, writer_to(stream));
}

void write_verbatim_csv(const std::string& path, const VerbatimCsv& csv, char delimiter) {
  const auto [table, header] = aligned_with_header(csv);
  write_file(path, table, header, {.delimiter = delimiter, .protect_text = false});
}

void write_verbatim_csv(std::ostream& stream, const VerbatimCsv& csv, char delimiter) {
  const auto [table, header] = aligned_with_header(csv);
  write_table(table, header, {.delimiter = delimiter, .protect_text = false}, writer_to(stream));
}

}  // namespace spool
