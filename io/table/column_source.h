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
  /// For numbers such as 1.234, the mark if money and the like in other columns are ignored. A
  /// Preprocessor of version 1 was fitted on that reading, and does not store it.
  std::optional<char> bare_decimal = {};
  /// Why a text column looks like numbers or dates that could not be read, or else empty.
  std::string error = {};
  std::vector<std::string> warnings = {};
};

/// The cells of a column as they were typed, at little more than the cost of their bytes.
class TypedCells {
 public:
  /// `text` holds no NUL, and is empty for a missing value.
  void push_back(std::string_view text) {
    Block& block = blocks_.empty() ? blocks_.emplace_back() : blocks_.back();
    if ((size_++ - block.first_row) % stride == 0) block.starts.push_back(block.bytes.size());
    block.bytes.append(text).push_back('\0');
  }
  /// After some cells, makes room for `rows` like them.
  void reserve(int64_t rows) {
    std::string& bytes = blocks_.back().bytes;
    bytes.reserve((bytes.size() / size_ + 2) * rows);
  }
  /// It copies no cell.
  void append(TypedCells other) {
    for (Block& block : other.blocks_) {
      block.first_row += size_;
      blocks_.push_back(std::move(block));
    }
    size_ += other.size_;
  }
  std::string_view operator[](int64_t row) const {
    auto block = blocks_.rbegin();
    while (block->first_row > row) ++block;
    row -= block->first_row;
    const char* at = block->bytes.data() + block->starts[row / stride];
    for (int64_t i = row % stride; i > 0; --i) at += std::strlen(at) + 1;
    return at;
  }

 private:
  static constexpr int64_t stride = 8;

  /// The rows that one thread read.
  struct Block {
    int64_t first_row = 0;
    /// Each cell ends in a NUL.
    std::string bytes;
    /// Of every `stride`th cell.
    std::vector<std::size_t> starts;
  };

  std::vector<Block> blocks_;
  int64_t size_ = 0;
};

}  // namespace spool::detail::io
