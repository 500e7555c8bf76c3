#pragma once

// Makes a later table's column fit what was fitted. A short file can read as another type than the
// fitted one did, so where the cells are known as typed, they are read again in the fitted format.

#include <spool/io/preprocess/fitted.h>
#include <spool/io/table/column_data.h>

#include <string>
#include <string_view>
#include <vector>

namespace spool::detail::io {

inline constexpr int32_t unseen = -2;

/// One spelling for each number or boolean, or else empty.
std::string canonical(std::string_view text);

struct Input {
  const FittedColumn& fitted;
  /// Text if `fitted` has levels, and else numbers or dates as `fitted` is.
  Column column;
  /// For each level of `column`, the fitted one, `missing_code` or `unseen`.
  std::vector<int32_t> fitted_levels = {};

  int32_t level_at(int64_t row) const {
    const int32_t code = data_of(column).codes()[row];
    return code == missing_code ? missing_code : fitted_levels[code];
  }
  bool is_missing(int64_t row) const {
    return fitted.categorical ? level_at(row) == missing_code : data_of(column).is_missing(row);
  }
};

Input make_input(const char* op, const FittedColumn& fitted, const Column& given,
                 std::vector<std::string>& warnings);

}  // namespace spool::detail::io
