#pragma once

// The column to predict: whether it holds classes, and what they are called.

#include <spool/spool.h>

#include <optional>
#include <string>
#include <vector>

namespace spool::cli {

struct Target {
  /// int64 positions in `classes`, or float64 amounts.
  Tensor y;
  /// Empty for amounts.
  std::vector<std::string> classes;
};

enum class TargetKind : uint8_t {
  classes,
  amounts,
  /// A few whole numbers, which may be labels or counts.
  either
};

/// Text, booleans and two whole numbers are classes. The column lacks no value.
TargetKind kind_of(const Column& column);

/// What a name such as "digit" or "starRating" says by its last word: classes, or amounts.
std::optional<bool> is_named_as_classes(const std::string& name);

Target as_amounts(const Column& column);
Target as_classes(const Column& column);

}  // namespace spool::cli
