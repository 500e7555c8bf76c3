#pragma once

#include <doctest/doctest.h>
#include <spool/io/csv/csv.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

namespace sp = spool;

using Texts = std::vector<std::string>;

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
/// A column's values, joined by bars.
std::string cells(const sp::Column& column);
/// Such as "a integer 1|2; b text x|y".
std::string summary(const sp::Table& table);

void check_mentions(const std::string& message, std::initializer_list<const char*> parts);
/// The message of the spool::Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);
/// The only warning, or else how many there are.
std::string only(const Texts& warnings);

#define CHECK_REFUSED(expression, ...) \
  check_mentions(error_of([&] { static_cast<void>(expression); }), {__VA_ARGS__})
