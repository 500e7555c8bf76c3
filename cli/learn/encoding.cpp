#include "cli/learn/encoding.h"

#include <algorithm>
#include <cmath>

namespace spool::cli {
namespace {

/// The rows of `Encoding::numbers_`.
constexpr int64_t source = 0, low = 1, high = 2, shift = 3, centre = 4, scale = 5;

/// A column's value, held between two bounds, or the logarithm of that plus `shift`.
struct Number {
  double low = -INFINITY;
  double high = INFINITY;
  /// NaN for no logarithm.
  double shift = NAN;
};

double at_share(const Tensor& sorted, double share) {
  return sorted[std::llround(share * static_cast<double>(sorted.size(0) - 1))].item<double>();
}

std::vector<Number> numbers_for(const Tensor& sorted, Role role, const EncodingOptions& options) {
  const double least = at_share(sorted, 0);
  const double greatest = at_share(sorted, 1);
  const Number raw = options.bounded ? Number{least, greatest} : Number{};
  const double lower = at_share(sorted, 0.05);
  const double median = at_share(sorted, 0.5);
  const double upper = at_share(sorted, 0.95);
  const double spread = upper - lower;
  const bool is_binary = ((sorted == least) | (sorted == greatest)).all().item<bool>();
  if (options.tails == Tails::raw || role != Role::number || spread == 0 || is_binary) return {raw};

  // For a normal column, an outlier lies beyond 6.6 deviations and is clipped to 3.3.
  const bool has_outliers = least < lower - 1.5 * spread || greatest > upper + 1.5 * spread;
  std::vector<Number> numbers;
  if (!has_outliers || options.tails == Tails::raw_and_tamed) numbers.push_back(raw);
  if (has_outliers) {
    numbers.push_back(
        {std::max(least, lower - spread / 2), std::min(greatest, upper + spread / 2)});
  }
  if (least >= 0 && upper - median > 2 * (median - lower)) {
    const double offset = least > 0 ? 0 : at_share(sorted.masked_select(sorted > 0), 0.05);
    numbers.push_back({least, raw.high, offset});
  }
  return numbers;
}

std::vector<Number> pieces_of(const Tensor& sorted) {
  constexpr int count = 12;
  std::vector<Number> pieces;
  for (int i = 0; i < count; ++i) {
    const Number piece{at_share(sorted, i / double{count}), at_share(sorted, (i + 1.0) / count)};
    if (piece.low < piece.high) pieces.push_back(piece);
  }
  if (pieces.size() == 1) pieces.clear();
  return pieces;
}

/// The values of a column that get a row of the weights each.
Tensor levels_for(const Tensor& column, bool is_category, const EncodingOptions& options) {
  const int64_t rows = column.size(0);
  const UniqueResult distinct = unique_all(column);
  const int64_t count = distinct.values.size(0);
  const bool has_few_integers =
      count > 2 && count * options.rows_per_integer <= rows && equal(column, round(column));
  if (!is_category && !has_few_integers) return column.new_zeros({0});
  const int64_t fewest = options.bounded ? std::max<int64_t>(10, rows / 300) : 1;
  return distinct.values.masked_select(distinct.counts >= fewest);
}

/// The numbers before they are standardised.
Tensor unscaled(const Tensor& x, const Tensor& numbers) {
  const Tensor held =
      minimum(maximum(x.index_select(1, numbers[source].to(int64)), numbers[low]), numbers[high]);
  return where(isnan(numbers[shift]), held, log(held + numbers[shift]));
}

}  // namespace

Features Features::take(const Tensor& rows) const {
  return {numbers.index_select(0, rows), levels.index_select(0, rows), level_count};
}

Tensor Features::times(const Tensor& weights) const {
  const Tensor product = mm(numbers, weights.narrow(0, level_count, numbers.size(1)));
  return levels.size(1) == 0 ? product : product + embedding(levels, weights).sum(1);
}

Tensor Features::squares() const {
  const Tensor counts = bincount(levels.flatten(), {}, level_count);
  return cat({counts.to(float64), square(numbers).sum(0).to(float64)}).unsqueeze(1);
}

Encoding::Encoding(const Examples& examples, const EncodingOptions& options) {
  std::vector<double> numbers;
  std::vector<int64_t> categories;
  std::vector<Tensor> levels = {examples.x.new_zeros({0})};
  for (int64_t i = 0; i < examples.x.size(1); ++i) {
    const Role role = examples.roles[i];
    if (role == Role::season && options.seasons == Seasons::none) continue;
    if (role == Role::month && options.seasons != Seasons::monthly) continue;
    const Tensor sorted = sort(examples.x.select(1, i)).values;
    if (at_share(sorted, 0) == at_share(sorted, 1)) continue;
    if (role != Role::category) {
      const auto add = [&](const std::vector<Number>& more, double factor) {
        for (const Number& number : more) {
          numbers.insert(numbers.end(), {static_cast<double>(i), number.low, number.high,
                                         number.shift, 0, factor});
        }
      };
      // A wider trend is penalised less, so that the year's cycle, which repeats, takes none of it.
      add(numbers_for(sorted, role, options), role == Role::trend && !options.bounded ? 0.1 : 1);
      if (options.curves && role != Role::season) add(pieces_of(sorted), 1);
      if (options.rows_per_integer == 0) continue;
    }
    const Tensor own = levels_for(sorted, role == Role::category, options);
    if (own.numel() == 0) continue;
    categories.insert(categories.end(), {i, own.numel()});
    levels.push_back(own);
  }
  numbers_ = tensor(numbers).reshape({std::ssize(numbers) / 6, 6}).t().contiguous();
  categories_ = tensor(categories).reshape({std::ssize(categories) / 2, 2}).t().contiguous();
  levels_ = cat(levels);
  if (numbers.empty()) return;

  const Tensor values = unscaled(examples.x, numbers_);
  Tensor deviation = values.std(0, {.correction = 0});
  // A rare flag would otherwise be a huge input.
  if (options.bounded) deviation = maximum(deviation, (values.amax(0) - values.amin(0)) / 8);
  numbers_[centre] = values.mean(0);
  numbers_[scale] *= where(deviation > 0, deviation, 1);
}

Features Encoding::operator()(const Tensor& x) const {
  const Tensor numbers = (unscaled(x, numbers_) - numbers_[centre]) / numbers_[scale];
  Features features{cat({numbers, x.new_ones({x.size(0), 1})}, 1).contiguous(),
                    empty({x.size(0), categories_.size(1)}, {.dtype = int64})};
  for (int64_t i = 0; i < categories_.size(1); ++i) {
    const Tensor column = x.select(1, categories_[{0, i}].item<int64_t>()).contiguous();
    const auto count = categories_[{1, i}].item<int64_t>();
    const Tensor own = levels_.narrow(0, features.level_count - 1, count);
    const Tensor position = searchsorted(own, column).clamp_max(count - 1);
    const Tensor is_known = own.index_select(0, position) == column;
    features.levels.select(1, i).copy_(where(is_known, features.level_count + position, 0));
    features.level_count += count;
  }
  return features;
}

TensorMap Encoding::state() const {
  return {{"numbers", numbers_}, {"categories", categories_}, {"levels", levels_}};
}

Encoding::Encoding(const TensorMap& state)
    : numbers_(state.at("numbers")),
      categories_(state.at("categories")),
      levels_(state.at("levels")) {}

double quantile_of(const Tensor& values, double share) {
  return at_share(sort(values).values, share);
}

}  // namespace spool::cli
