// Quantiles. The host works out which ranks are wanted, and the device finds their elements.

#include <spool/backends/kernels/sort.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/reduce/empirical_distribution.h>
#include <spool/ops/reduce/reduce_axes.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/tensor/real_view.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace spool {

using namespace detail;

namespace {

enum class Nans { propagate, skip };

struct Fractions {
  std::vector<double> values;
  /// Their relative rounding error, if they came in a dtype narrower than float64.
  double precision = 0;
};

Fractions read_fractions(const char* op, const Operand& q) {
  Fractions fractions;
  if (q.is_tensor()) {
    const Tensor& given = q.tensor();
    check_floating(op, given);
    if (given.ndim() > 1) {
      fail("{}: q must be a number or a vector, but has shape {}", op, shape_of(given));
    }
    fractions.values = detach(given).to_vector<double>();
    if (given.dtype() != float64) {
      fractions.precision = std::ldexp(2, -dtype_traits(given.dtype()).digits);
    }
  } else {
    check_not_complex(op, q.scalar().dtype());
    fractions.values = {q.scalar().to<double>()};
  }
  for (const double each : fractions.values) {
    if (!(each >= 0 && each <= 1)) fail("{}: q must be from 0 to 1, but holds {}", op, each);
  }
  return fractions;
}

/// For each row, the rank that q = 1 stands for, or -1 if a NaN propagates. Where there is no NaN,
/// one entry serves for all the rows.
std::vector<int64_t> highest_ranks(const Tensor& rows, Nans nans) {
  const int64_t length = rows.size(1);
  const Tensor is_nan = isnan(rows);
  if (!any(is_nan).item<bool>()) return {length - 1};
  std::vector<int64_t> ranks = count_nonzero(is_nan, 1).to_vector<int64_t>();
  for (int64_t& each : ranks) {
    each = each > 0 && nans == Nans::propagate ? -1 : std::max<int64_t>(length - 1 - each, 0);
  }
  return ranks;
}

/// The rank, usually not whole, of one quantile. In float32 0.1 is a little more than a tenth,
/// which must not take the `higher` one of 11 elements from rank 1 to rank 2.
double rank_of(double fraction, double precision, int64_t highest) {
  const double rank = fraction * static_cast<double>(highest);
  if (precision == 0) return rank;
  const double boundary = std::nearbyint(2 * rank) / 2;
  return std::abs(rank - boundary) <= std::min(rank * precision, 0x1p-7) ? boundary : rank;
}

/// The elements that the quantiles are made of, for each fraction and each of `highest_ranks`.
struct Picks {
  /// One rank for each, or two to interpolate between.
  int64_t ranks_each;
  std::vector<int64_t> ranks = {};
  /// The share of the second of two, which is neither 0 nor 1, so that it can multiply infinity.
  std::vector<double> weights = {};
};

Picks choose_picks(const Fractions& fractions, const std::vector<int64_t>& highest, int64_t length,
                   QuantileInterpolation interpolation) {
  using enum QuantileInterpolation;
  Picks picks = {interpolation == linear || interpolation == midpoint ? 2 : 1};
  picks.ranks.reserve(fractions.values.size() * highest.size() * picks.ranks_each);
  for (const double fraction : fractions.values) {
    for (const int64_t top : highest) {
      // NaN sorts last.
      const double rank =
          top < 0 ? static_cast<double>(length - 1) : rank_of(fraction, fractions.precision, top);
      const double below = std::floor(rank);
      const double first = interpolation == higher    ? std::ceil(rank)
                           : interpolation == nearest ? std::nearbyint(rank)
                                                      : below;
      picks.ranks.push_back(static_cast<int64_t>(first));
      if (picks.ranks_each == 1) continue;
      picks.ranks.push_back(static_cast<int64_t>(std::ceil(rank)));
      picks.weights.push_back(interpolation == linear && rank != below ? rank - below : 0.5);
    }
  }
  return picks;
}

/// Where in each row a stable sort would find `ranks`, which have the shape [fractions, rows or 1,
/// `ranks_each`]. Only the span from the lowest of them to the highest is selected and sorted.
Tensor find_ranks(const char* op, const Tensor& rows, std::span<const int64_t> ranks,
                  int64_t fraction_count, int64_t ranks_each) {
  const auto [lowest, highest] = std::ranges::minmax(ranks);
  const Tensor span = allocate(op, {rows.size(0), highest - lowest + 1}, int64, rows.device());
  launch(op, kernel::Sort{.first = lowest}, {span}, {rows});
  std::vector<int64_t> places(ranks.begin(), ranks.end());
  for (int64_t& each : places) each -= lowest;
  const Tensor table = view(tensor(places, span.options()), {fraction_count, -1, ranks_each});
  const Tensor by_row = flatten(transpose(table, 0, 1), 1);
  return take_along(op, span, 1, expand(by_row, {rows.size(0), by_row.size(1)}));
}

/// The positions of the picks, as [rows, fractions * `ranks_each`].
Tensor find_picks(const char* op, const Tensor& rows, const Picks& picks, int64_t fraction_count) {
  // A sort of a long row costs about as much as this many selections.
  constexpr int64_t most_selections = 4;
  if (fraction_count == 1 || fraction_count > most_selections || rows.size(1) < 128) {
    return find_ranks(op, rows, picks.ranks, fraction_count, picks.ranks_each);
  }
  const size_t step = picks.ranks.size() / fraction_count;
  std::vector<Tensor> positions;
  for (size_t at = 0; at < picks.ranks.size(); at += step) {
    positions.push_back(
        find_ranks(op, rows, std::span(picks.ranks).subspan(at, step), 1, picks.ranks_each));
  }
  return cat(positions, 1);
}

/// `low` + `weight` * (`high` - `low`), but that difference can overflow, and is NaN for equal
/// infinities. The bounds undo any rounding past either end.
Tensor interpolate_between(const char* op, const Tensor& low, const Tensor& high,
                           const Tensor& weight) {
  const Tensor a = detach(low), b = detach(high), share = detach(weight);
  const auto rule = [](const Tensor& grad, Wanted wanted, const Tensor& low, const Tensor& high,
                       const Tensor& weight) -> Gradients {
    return {grad * (1 - weight), grad * weight, wanted[2] ? grad * (high - low) : Tensor()};
  };
  return record(op, clamp(a * (1 - share) + b * share, a, b), {low, high, weight},
                saved(low, high, weight), rule);
}

/// The quantiles of each row of a matrix that is not empty, as [fractions, rows].
Tensor quantiles_of_rows(const char* op, const Tensor& rows, const Operand& q,
                         const Fractions& fractions, QuantileInterpolation interpolation,
                         Nans nans) {
  const auto count = static_cast<int64_t>(fractions.values.size());
  const Tensor elements = contiguous(detach(rows));
  const std::vector<int64_t> highest = highest_ranks(elements, nans);
  const Picks picks = choose_picks(fractions, highest, rows.size(1), interpolation);
  const Tensor picked = take_along(op, rows, 1, find_picks(op, elements, picks, count));
  if (picks.ranks_each == 1) return transpose(picked, 0, 1);

  const TensorOptions wide = {float64, rows.device()};
  const Tensor pairs = permute(view(to(picked, float64), {-1, count, 2}), {2, 1, 0});
  Tensor weight = view(tensor(picks.weights, wide), {count, -1});
  if (interpolation == QuantileInterpolation::linear && q.is_tensor() &&
      is_recording({q.tensor()})) {
    const Tensor column = reshape(q.tensor().to(float64).to(rows.device()), {count, 1});
    const Tensor slopes = tensor(highest, wide);
    weight = weight + where(slopes > 0, (column - detach(column)) * slopes, 0);
  }
  return to(interpolate_between(op, select(pairs, 0, 0), select(pairs, 0, 1), weight),
            rows.dtype());
}

Tensor quantiles(const char* op, const Tensor& x, const Operand& q, const QuantileOptions& options,
                 Nans nans) {
  check_floating(op, x);
  const Fractions fractions = read_fractions(op, q);
  ReducedAxes axes = options.dim ? ReducedAxes(op, x, *options.dim, false) : ReducedAxes(x);
  if (options.keepdim) axes = axes.kept();
  check_not_empty(op, x, axes);
  Shape shape = q.is_tensor() ? q.tensor().shape() : Shape();
  for (const int64_t size : axes.result_shape(shape_of(x))) shape.push_back(size);
  if (x.numel() == 0 || fractions.values.empty()) {
    return reshape(narrow(flatten(x), 0, 0, 0), shape).clone();
  }
  const Tensor rows =
      reshape(options.dim ? movedim(x, *options.dim, -1) : x, {-1, axes.count(shape_of(x))});
  const Tensor y = quantiles_of_rows(op, rows, q, fractions, options.interpolation, nans);
  return view(contiguous(y), shape);
}

}  // namespace

Tensor quantile(const Tensor& x, const Operand& q, const QuantileOptions& options) {
  const CalledOp called("quantile");
  return quantiles("quantile", x, q, options, Nans::propagate);
}

Tensor quantile(const Tensor& x, const Operand& q, AnyInteger dim, Flag keepdim,
                QuantileInterpolation interpolation) {
  const CalledOp called("quantile");
  return quantile(x, q, QuantileOptions{dim.value, keepdim, interpolation});
}

Tensor nanquantile(const Tensor& x, const Operand& q, const QuantileOptions& options) {
  const CalledOp called("nanquantile");
  return quantiles("nanquantile", x, q, options, Nans::skip);
}

Tensor nanquantile(const Tensor& x, const Operand& q, AnyInteger dim, Flag keepdim,
                   QuantileInterpolation interpolation) {
  const CalledOp called("nanquantile");
  return nanquantile(x, q, QuantileOptions{dim.value, keepdim, interpolation});
}

}  // namespace spool
