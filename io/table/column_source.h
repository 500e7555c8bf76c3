#pragma once

// What a column remembers of the file that it was read from.

#include <spool/io/table/cell_values.h>

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail::io {

/// How a column's cells are spelled. A Preprocessor stores it, to read later files the same way.
struct CellFormat {
  std::optional<char> decimal = {};
  /// Such as "$" or "%".
  std::string unit = {};
  std::optional<bool> dayfirst = {};
  std::string date_format = {};
  /// Null stands for the usual ones.
  std::shared_ptr<const Markers> own_markers = {};

  const Markers& markers() const {
    static const Markers usual;
    return own_markers ? *own_markers : usual;
  }
};

struct ColumnSource {
  CellFormat format = {};
  /// Neither the file nor an option settled `format.decimal`.
  bool is_decimal_guessed = false;
  /// Why a text column looks like numbers or dates that could not be read, or else empty.
  std::string error = {};
  std::vector<std::string> warnings = {};
};

/// The cells of a column as they were typed, at little more than the cost of their bytes.
class TypedCells {
 public:
  int64_t size() const { return size_; }

  /// `text` holds no NUL, and is empty for a missing value.
  void push_back(std::string_view text) {
    if (size_++ % stride == 0) starts_.push_back(bytes_.size());
    bytes_.append(text).push_back('\0');
  }
  void append(const TypedCells& other) {
    bytes_.reserve(bytes_.size() + other.bytes_.size());
    for (std::size_t at = 0; at < other.bytes_.size();) {
      const std::string_view text = other.bytes_.data() + at;
      push_back(text);
      at += text.size() + 1;
    }
  }
  std::string_view operator[](int64_t row) const {
    const char* at = bytes_.data() + starts_[row / stride];
    for (int64_t i = row % stride; i > 0; --i) at += std::strlen(at) + 1;
    return at;
  }

 private:
  static constexpr int64_t stride = 8;

  /// Each cell ends in a NUL.
  std::string bytes_;
  /// Of every `stride`th cell.
  std::vector<std::size_t> starts_;
  int64_t size_ = 0;
};

}  // namespace spool::detail::io
