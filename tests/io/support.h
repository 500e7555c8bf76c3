#pragma once

#include <doctest/doctest.h>
#include <spool/io/preprocess/preprocessor.h>
#include <spool/ops/complex/complex.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace sp = spool;

using Texts = std::vector<std::string>;
using Numbers = std::vector<double>;

/// A new folder that is removed with all in it.
class Folder {
 public:
  Folder();
  ~Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  std::string path(const std::string& name) const { return path_ + "/" + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& bytes) const;
  std::string read(const std::string& name) const;
  int file_count() const;

 private:
  std::string path_;
};

std::string gzip(const std::string& bytes);

sp::Table read(const std::string& text, const sp::CsvOptions& options = {});
/// The column "v" with these cells in quotes, beside another.
sp::Table read_column_table(const Texts& cells);
inline sp::Column read_column(const Texts& cells) { return read_column_table(cells)["v"]; }
sp::LoadedCsv load(const std::string& text, const sp::LoadCsvOptions& options);
inline constexpr const char* houses =
    "NumRooms,RoofType,Price\nNA,NA,127500\n2,NA,106000\n4,Slate,178100\nNA,NA,140000\n";

/// Each complex element gives two.
inline Numbers values(const sp::Tensor& x) {
  return (x.is_complex() ? sp::view_as_real(x) : x).to_vector<double>();
}
/// A column's values, joined by bars.
std::string cells(const sp::Column& column);
/// Such as "a integer 1|2; b text x|y".
std::string summary(const sp::Table& table);

/// Checks the summary, and that there is one warning with the parts of `warning`, or else none.
void check_read(const std::string& text, const std::string& expected,
                std::initializer_list<const char*> warning = {},
                const sp::CsvOptions& options = {});
/// The same for `read_column`. `expected` is such as "integer 1|2".
void check_column(const Texts& cells, const std::string& expected,
                  std::initializer_list<const char*> warning = {});

void check_mentions(const std::string& message, std::initializer_list<const char*> parts);
/// The message of the spool::Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);
/// The only warning, or else how many there are.
std::string only(const Texts& warnings);

#define CHECK_REFUSED(expression, ...) \
  check_mentions(error_of([&] { static_cast<void>(expression); }), {__VA_ARGS__})
