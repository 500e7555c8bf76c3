// Histograms. Each element is placed by comparing it with the edges that the caller gets back, and
// the bins are then filled as by `bincount`.

#include <spool/backends/kernels/even_search.h>
#include <spool/backends/kernels/sort.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/reduce/empirical_distribution.h>
#include <spool/ops/reduce/reduce_axes.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/tensor/real_view.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <vector>

namespace spool {

using namespace detail;

namespace {

using Range = std::array<double, 2>;

constexpr int64_t max_bins = int64_t{1} << 30;

/// The elements as a packed vector of `dtype`.
Tensor elements_of(const Tensor& x, DType dtype) {
  return contiguous(flatten(to(detach(x), dtype)));
}

/// `range`, or that of the elements. A single point gets `margin` on either side, or more if the
/// dtype could not tell the edges of `bins` bins apart.
Range choose_range(const char* op, const Tensor& elements, const std::vector<double>& range,
                   int64_t bins, double margin) {
  Range chosen = {0, 1};
  if (!range.empty()) {
    if (range.size() != 2) fail("{}: the range must be two numbers, not {}", op, range.size());
    chosen = {range[0], range[1]};
  } else if (elements.numel() > 0) {
    chosen = {min(elements).item<double>(), max(elements).item<double>()};
  }
  const auto [low, high] = chosen;
  const bool is_single = elements.dtype() == float32;
  const double largest = is_single ? FLT_MAX : DBL_MAX;
  if (!(std::abs(low) <= largest && std::abs(high) <= largest)) {
    fail("{}: the range of {} is [{}, {}]; give one that is finite in {}", op,
         range.empty() ? "the elements" : "the bins", low, high, elements.dtype());
  }
  if (low > high) fail("{}: the range is [{}, {}]; give its lower end first", op, low, high);
  if (low < high) return chosen;
  const double step = std::abs(low) * (is_single ? FLT_EPSILON : DBL_EPSILON);
  margin = std::max(margin, step * static_cast<double>(bins));
  return {std::max(low - margin, -largest), std::min(high + margin, largest)};
}

void check_bin_count(const char* op, int64_t bins) {
  if (bins >= 1 && bins <= max_bins) return;
  fail("{}: bins is {}; it must be from 1 to {}", op, bins, max_bins);
}

/// Each edge is computed by itself in long double, where the range's width cannot overflow.
std::vector<double> even_edges(Range range, int64_t bins) {
  const long double width = static_cast<long double>(range[1]) - range[0];
  std::vector<double> edges(bins + 1, range[1]);
  for (int64_t i = 0; i < bins; ++i) edges[i] = static_cast<double>(range[0] + width * i / bins);
  return edges;
}

/// For each element, how many edges it has reached, where only NaN and what lies above the last
/// edge reach that one. So the bins are numbered from 1.
Tensor number_bins(const char* op, const Tensor& elements, const Tensor& edges, bool are_even) {
  if (are_even && has_kernel<kernel::EvenSearch>(elements.device(), elements.dtype())) {
    Tensor numbers = allocate(op, elements.numel(), int32, elements.device());
    launch(op, kernel::EvenSearch{}, {numbers}, {edges, elements});
    return numbers;
  }
  const Tensor numbers = allocate(op, elements.numel(), int64, elements.device());
  launch(op, kernel::Search{.right = true}, {numbers}, {edges, elements});
  return masked_fill_(numbers, elements == select(edges, 0, -1), edges.numel() - 1);
}

/// What falls in each bin, as int64, or with weights as float64.
Tensor fill_bins(const char* op, const Tensor& elements, const Tensor& edges, bool are_even,
                 const Tensor& weights) {
  const Tensor numbers = number_bins(op, elements, edges, are_even);
  return narrow(count_into_bins(op, numbers, weights, edges.numel() + 1), 0, 1, edges.numel() - 1);
}

/// The weights as a vector, or an undefined tensor.
Tensor checked_weights(const Tensor& x, const Tensor& weight) {
  if (!weight.defined()) return weight;
  check_not_complex("histogram", weight.dtype());
  if (shape_of(weight) != shape_of(x)) {
    fail("histogram: the weight has shape {}, and must have the input's, {}", shape_of(weight),
         shape_of(x));
  }
  return flatten(weight);
}

HistogramResult finish_histogram(Tensor sums, const Tensor& edges, bool density) {
  if (density) {
    const std::vector<double> values = edges.to_vector<double>();
    if (const auto same = std::ranges::adjacent_find(values); same != values.end()) {
      fail(
          "histogram: two edges are {} in {}, and a bin of no width has no density; use fewer "
          "bins, "
          "a wider range or float64",
          *same, edges.dtype());
    }
    sums = to(sums, float64);
    sums = sums / sum(sums) / diff(to(edges, float64));
  }
  return {clone(to(sums, edges.dtype())), edges};
}

}  // namespace

HistogramResult histogram(const Tensor& x, int64_t bins, const HistogramOptions& options) {
  constexpr const char* op = "histogram";
  const CalledOp called(op);
  check_floating(op, x);
  check_bin_count(op, bins);
  const Tensor weights = checked_weights(x, options.weight);
  const Tensor elements = elements_of(x, compute_type(x.dtype()));
  const Range range = choose_range(op, elements, options.range, bins, 0.5);
  const Tensor edges = tensor(even_edges(range, bins), elements.options());
  return finish_histogram(fill_bins(op, elements, edges, true, weights), edges, options.density);
}

HistogramResult histogram(const Tensor& x, const Tensor& bins, const HistogramOptions& options) {
  constexpr const char* op = "histogram";
  const CalledOp called(op);
  check_floating(op, x);
  if (bins.ndim() != 1 || bins.numel() == 0 || bins.is_complex()) {
    fail("{}: bins must be a count or a vector of real edges, but is {} of shape {}", op,
         bins.dtype(), shape_of(bins));
  }
  if (!options.range.empty())
    fail("{}: the edges set the range; give edges or a range, not both", op);
  const Tensor weights = checked_weights(x, options.weight);
  const DType dtype = compute_type(promote_types(x.dtype(), bins.dtype()));
  const Tensor edges = clone(elements_of(bins, dtype));
  const std::vector<double> values = edges.to_vector<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] >= values[i > 0 ? i - 1 : 0]) continue;
    fail("{}: edge {} is {}; the edges must be numbers in ascending order", op, i, values[i]);
  }
  return finish_histogram(fill_bins(op, elements_of(x, dtype), edges, false, weights), edges,
                          options.density);
}

Tensor histc(const Tensor& x, int64_t bins, double min, double max) {
  constexpr const char* op = "histc";
  const CalledOp called(op);
  check_floating(op, x);
  check_bin_count(op, bins);
  const Tensor elements = elements_of(x, compute_type(x.dtype()));
  const Range range = choose_range(
      op, elements, min == max ? std::vector<double>() : std::vector{min, max}, bins, 1);
  const Tensor edges = tensor(even_edges(range, bins), elements.options());
  return to(fill_bins(op, elements, edges, true, {}), edges.dtype());
}

}  // namespace spool
