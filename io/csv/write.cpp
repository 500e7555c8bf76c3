#include <spool/io/csv/csv.h>
#include <spool/io/csv/scanner.h>
#include <spool/io/fs/extensions.h>
#include <spool/io/fs/paths.h>
#include <spool/io/table/cell_values.h>
#include <spool/io/table/column_data.h>

#include <functional>
#include <ostream>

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

std::string text_cell(const std::string& text, const WriteCsvOptions& options) {
  if (options.protect_text && needs_protection(text)) return quoted("'" + text);
  // Every usual delimiter calls for quotes, so that no reader guesses the wrong one.
  const bool is_plain = text.find_first_of("\",;\t|\r\n") == std::string::npos &&
                        text.find(options.delimiter) == std::string::npos && trim(text) == text &&
                        !text.starts_with('#') && !text.starts_with("\uFEFF");
  return is_plain ? text : quoted(text);
}

void write_rows(const Table& table, const WriteCsvOptions& options,
                const std::function<void(std::string_view)>& write) {
  check_delimiter("write_csv", options.delimiter);
  const std::vector<Column> columns = table.columns();
  if (columns.empty()) fail("write_csv: the table has no columns");
  std::string text;
  std::vector<std::vector<std::string>> level_cells(columns.size());
  for (std::size_t i = 0; i < columns.size(); ++i) {
    text += text_cell(columns[i].name(), options) + options.delimiter;
    for (const std::string& level : data_of(columns[i]).levels) {
      level_cells[i].push_back(text_cell(level, options));
    }
  }
  text.back() = '\n';

  for (int64_t row = 0; row < table.num_rows(); ++row) {
    const std::size_t start = text.size();
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].is_numeric() || columns[i].is_missing(row)) {
        const std::string number = columns[i].text(row);
        text += number.find(options.delimiter) == std::string::npos ? number : quoted(number);
      } else {
        text += level_cells[i][data_of(columns[i]).codes()[row]];
      }
      text += options.delimiter;
    }
    // A row of empty cells would be skipped as blank.
    if (text.size() - start == columns.size()) text.insert(start, "NA");
    text.back() = '\n';
    if (text.size() >= 1 << 20) write(std::exchange(text, {}));
  }
  write(text);
}

}  // namespace

void write_csv(const std::string& path, const Table& table, const WriteCsvOptions& options) {
  check_extension(path, {".csv", ".tsv", ".txt"},
                  "write_csv does not compress or convert, so write a .csv");
  const auto file = open_sink(path);
  write_rows(table, options, [&](std::string_view text) { file->write(text); });
  file->commit();
}

void write_csv(std::ostream& stream, const Table& table, const WriteCsvOptions& options) {
  write_rows(table, options, [&](std::string_view text) {
    if (!(stream << text << std::flush))
      fail("write_csv: the stream failed before all was written");
  });
}

}  // namespace spool
