#pragma once

#include <spool/io/buffer.h>
#include <spool/io/csv/csv.h>

#include <cstdint>
#include <iosfwd>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail::io {

class Source;

/// The whole of a table's text in memory, as valid UTF-8 without NULs. Its last line has a line
/// end, and `padding` more line ends follow, so that scanning needs no test for the end.
class CsvText {
 public:
  static constexpr int64_t padding = 16;

  CsvText(const std::string& path, const CsvOptions& options);
  CsvText(std::istream& stream, const CsvOptions& options);

  const std::string& name() const { return name_; }
  const char* begin() const { return begin_; }
  const char* end() const { return bytes_.as<char>() + size_; }

  /// Overwrites a comment with spaces. Comments must come in the order of the text.
  void blank(const char* begin, const char* end);
  /// A cell without the spaces that `blank` put at its end.
  std::string_view without_comment(std::string_view cell) const;
  /// Puts `lines` in place of the text from `from` on. Pointers into the text become invalid.
  void replace_rest(const char* from, std::string_view lines);

  /// Such as "houses.csv: line 3", for a message about the text at `position`.
  std::string place(const char* position) const;
  /// The rest of the line from `position`, as a message shows it.
  std::string shown_line(const char* position) const;

 private:
  void read_all(Source& source, int64_t max_bytes);
  void convert_from(const std::string& encoding);
  void finish(const CsvOptions& options);

  std::string name_;
  Buffer bytes_;
  int64_t size_ = 0;
  const char* begin_ = nullptr;
  std::vector<const char*> comments_;
  // Lines are counted only when a message needs one, and then block by block and once.
  mutable std::mutex mutex_;
  mutable std::vector<int64_t> lines_before_block_{0};
};

/// How many lines end in the range. `end[0]` must be readable.
int64_t count_line_ends(const char* begin, const char* end);

}  // namespace spool::detail::io
