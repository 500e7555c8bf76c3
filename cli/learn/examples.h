#pragma once

// The rows to learn from, and how they are split for validation.

#include <spool/spool.h>

#include <vector>

namespace spool::cli {

/// What a column of the examples stands for.
enum class Role : uint8_t {
  number,
  /// Each value is a level.
  category,
  /// A date as a number.
  trend,
  /// The sine or cosine of the day of the year.
  season,
  /// 1 in one month of the year.
  month
};

struct Examples {
  /// Rows by columns, in float64, with nothing missing.
  Tensor x;
  std::vector<Role> roles;
  /// int64 classes, or float64 amounts.
  Tensor y;
  /// 0 for amounts.
  int64_t classes = 0;

  int64_t size() const { return x.size(0); }
  /// The classes, or for amounts one stratum.
  Tensor strata() const { return classes > 0 ? y : zeros_like(y); }
  Examples take(const Tensor& rows) const;
  /// At most `count` rows, drawn at random.
  Examples sample(int64_t count) const;
};

/// The positions of the rows that are no copy of an earlier one. A model can learn a row by heart,
/// so its copy must not test it. Rows count as copies only where measurements tell the others
/// apart, since rows of a few levels or whole numbers repeat by chance.
Tensor original_rows(const Examples& examples);

/// Positions of rows.
struct Fold {
  Tensor training;
  Tensor validation;
};

/// Deals the rows at random into five parts, each with its share of every stratum, and validates on
/// the first `count` parts in turn. One row of each stratum is never validated on, so that no class
/// is absent from training. A part that is left empty gives no fold.
std::vector<Fold> make_folds(const Tensor& strata, int64_t count);

}  // namespace spool::cli
