#pragma once

// From the columns of the examples to what a model multiplies its weights by.

#include <spool/spool.h>

#include "cli/learn/examples.h"

namespace spool::cli {

/// A design matrix whose one-hot part is kept as positions, so that its size does not depend on the
/// number of levels. A weight matrix has a row for each level, and then one for each number.
struct Features {
  /// Standardised columns, and a last one of ones.
  Tensor numbers;
  /// For each category, the row of the weights. Row 0 stands for any level without its own.
  Tensor levels;
  int64_t level_count = 1;

  int64_t size() const { return numbers.size(0); }
  int64_t width() const { return level_count + numbers.size(1); }
  Features take(const Tensor& rows) const;
  Features to(DType dtype) const { return {numbers.to(dtype), levels, level_count}; }
  /// The product of the design matrix and `weights`.
  Tensor times(const Tensor& weights) const;
  /// The sum of squares of each column of the design matrix, as float64 of shape [width, 1].
  Tensor squares() const;
};

/// What stands for a skewed or heavy-tailed column. Its tamed forms are the column with its
/// outliers clipped and, if it is never negative, its logarithm.
enum class Tails : uint8_t { raw, raw_and_tamed, tamed };

/// How much of the year's cycle a date gives.
enum class Seasons : uint8_t { none, smooth, monthly };

struct EncodingOptions {
  Tails tails = Tails::raw;
  Seasons seasons = Seasons::monthly;
  /// Also takes a column of whole numbers, such as a shop's, as a category if it has this many rows
  /// for each of its values. 0 takes none.
  int64_t rows_per_integer = 0;
  /// Also cuts each number into straight pieces at its quantiles, so that its effect can bend.
  bool curves = false;
  /// For a network: holds each number within the fitted range, and gives rare levels no weights.
  bool bounded = false;
};

class Encoding {
 public:
  Encoding() = default;
  Encoding(const Examples& examples, const EncodingOptions& options);
  Features operator()(const Tensor& x) const;

  /// The tensors that define it, by name.
  TensorMap state() const;
  explicit Encoding(const TensorMap& state);

 private:
  /// A column for each number: its source, bounds, shift under the logarithm, centre and scale.
  Tensor numbers_;
  /// A column for each category: its source, and how many of `levels_` are its own.
  Tensor categories_;
  /// The ascending values of each category in turn.
  Tensor levels_;
};

/// The value below which lies this share of a vector's elements.
double quantile_of(const Tensor& values, double share);

}  // namespace spool::cli
