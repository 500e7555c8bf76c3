#include "tests/support/references.h"

#include <algorithm>
#include <cmath>

namespace spool::test {

namespace {

/// Calls `visit(a, b, out)` with each pair of matrices in the broadcast batches, and the matrix of
/// the result for them, which starts as zeros.
template <class Visit>
Array map_matrices(const Array& a, const Array& b, int64_t rows, int64_t columns, Visit visit) {
  const auto starts = [](const Array& x) {
    Shape batch;
    for (int64_t axis = 0; axis < x.ndim() - 2; ++axis) batch.push_back(x.shape[axis]);
    int64_t number = 0;
    return generate(batch, [&](const Shape&) { return number++ * x.size(-2) * x.size(-1); });
  };
  const Arrays both = {starts(a), starts(b)};
  const Array in_a = map_elements(both, [](const double* v) { return v[0]; });
  const Array in_b = map_elements(both, [](const double* v) { return v[1]; });
  Shape shape = in_a.shape;
  shape.push_back(rows);
  shape.push_back(columns);
  Array result = filled(shape, 0);
  for (int64_t i = 0; i < in_a.numel(); ++i) {
    visit(a.values.data() + static_cast<int64_t>(in_a.values[i]),
          b.values.data() + static_cast<int64_t>(in_b.values[i]),
          result.values.data() + i * rows * columns);
  }
  return result;
}

/// `term` summed over each row of `a` paired with each row of `b`.
template <class Term>
Array sum_over_row_pairs(const Array& a, const Array& b, Term term) {
  const int64_t m = a.size(-2);
  const int64_t n = b.size(-2);
  const int64_t k = a.size(-1);
  return map_matrices(a, b, m, n, [&](const double* left, const double* right, double* out) {
    for (int64_t i = 0; i < m * n; ++i) {
      const double* x = left + i / n * k;
      const double* y = right + i % n * k;
      double sum = 0;
      for (int64_t p = 0; p < k; ++p) sum = term(sum, x[p], y[p]);
      out[i] = sum;
    }
  });
}

Array with_bias(const Shape& shape, const Arrays& inputs) {
  Array y = filled(shape, 0);
  if (inputs.size() < 3) return y;
  const int64_t area = shape[2] * shape[3];
  for (int64_t plane = 0; plane < shape[0] * shape[1]; ++plane)
    std::fill_n(y.values.begin() + plane * area, area, inputs[2].values[plane % shape[1]]);
  return y;
}

/// Calls `visit(x, weight, y)` with the flat positions of each product of a convolution.
template <class Visit>
void for_each_product(const Shape& x, const Shape& w, const Shape& y, const ConvOptions& options,
                      Visit visit) {
  // Each tap of each window that lies inside the image, as positions within their planes.
  struct Tap {
    int64_t pixel;
    int64_t weight;
    int64_t window;
  };
  std::vector<Tap> taps;
  for_each_index({w[2], w[3], y[2], y[3]}, [&](const Shape& i) {
    const int64_t row = i[2] * options.stride[0] - options.padding[0] + i[0] * options.dilation[0];
    const int64_t column =
        i[3] * options.stride.back() - options.padding.back() + i[1] * options.dilation.back();
    if (row >= 0 && row < x[2] && column >= 0 && column < x[3])
      taps.push_back({row * x[3] + column, i[0] * w[3] + i[1], i[2] * y[3] + i[3]});
  });
  const int64_t channels = w[1];
  for (int64_t plane = 0; plane < y[0] * y[1]; ++plane) {
    const int64_t output = plane % y[1];
    const int64_t first = plane / y[1] * x[1] + output / (w[0] / options.groups) * channels;
    const int64_t windows = plane * y[2] * y[3];
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t pixels = (first + c) * x[2] * x[3];
      const int64_t weights = (output * channels + c) * w[2] * w[3];
      for (const Tap& tap : taps)
        visit(pixels + tap.pixel, weights + tap.weight, windows + tap.window);
    }
  }
}

/// The rows or columns of one window: those inside the image, and how many the padding adds to.
struct Span {
  std::vector<int64_t> inside;
  int64_t padded = 0;
};

std::vector<Span> spans_along(int64_t axis, const Array& x, const Shape& sizes,
                              const MaxPoolOptions& options) {
  const auto along = [axis](const Shape& option) { return axis == 0 ? option[0] : option.back(); };
  const int64_t length = x.shape[2 + axis];
  const int64_t stride = along(options.stride);
  const int64_t padding = along(options.padding);
  const int64_t reach = along(options.dilation) * (along(sizes) - 1) + 1;
  const int64_t end = length + padding + (options.ceil_mode ? stride - 1 : 0);
  std::vector<Span> spans;
  for (int64_t start = -padding; start + reach <= end && start < length; start += stride) {
    Span& span = spans.emplace_back();
    for (int64_t at = start; at < start + reach; at += along(options.dilation)) {
      if (at >= 0 && at < length) span.inside.push_back(at);
      if (at < length + padding) ++span.padded;
    }
  }
  return spans;
}

/// `reduce(plane, rows, columns)` for each window.
template <class Reduce>
Array pool(const Array& x, const Shape& size, const MaxPoolOptions& options, Reduce reduce) {
  const std::vector<Span> rows = spans_along(0, x, size, options);
  const std::vector<Span> columns = spans_along(1, x, size, options);
  return generate({x.size(0), x.size(1), rows.size(), columns.size()}, [&](const Shape& i) {
    const double* plane = &x.values[(i[0] * x.size(1) + i[1]) * x.size(2) * x.size(3)];
    return reduce(plane, rows[i[2]], columns[i[3]]);
  });
}

}  // namespace

Array matmul_reference(const Array& a, const Array& b) {
  if (a.ndim() == 1) {
    Array result = matmul_reference({{1, a.size(0)}, a.values}, b);
    result.shape.erase(result.ndim() - (b.ndim() == 1 ? 1 : 2));
    return result;
  }
  if (b.ndim() == 1) {
    Array result = matmul_reference(a, {{b.size(0), 1}, b.values});
    result.shape.erase(result.ndim() - 1);
    return result;
  }
  const int64_t m = a.size(-2);
  const int64_t k = a.size(-1);
  const int64_t n = b.size(-1);
  return map_matrices(a, b, m, n, [=](const double* left, const double* right, double* out) {
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t p = 0; p < k; ++p) {
        const double factor = left[i * k + p];
        for (int64_t j = 0; j < n; ++j) out[i * n + j] += factor * right[p * n + j];
      }
    }
  });
}

Array cdist_reference(const Array& a, const Array& b, double p) {
  Array result = sum_over_row_pairs(a, b, [p](double sum, double x, double y) {
    const double gap = std::abs(x - y);
    if (std::isinf(p)) return std::max(sum, gap);
    return sum + (p == 0 ? gap != 0 : p == 1 ? gap : p == 2 ? gap * gap : std::pow(gap, p));
  });
  if (p == 0 || std::isinf(p)) return result;
  for (double& value : result.values) value = std::pow(value, 1 / p);
  return result;
}

Array conv_reference(const Arrays& inputs, const ConvOptions& o) {
  const Shape& x = inputs[0].shape;
  const Shape& w = inputs[1].shape;
  Array y = with_bias(
      {x[0], w[0], (x[2] + 2 * o.padding[0] - o.dilation[0] * (w[2] - 1) - 1) / o.stride[0] + 1,
       (x[3] + 2 * o.padding.back() - o.dilation.back() * (w[3] - 1) - 1) / o.stride.back() + 1},
      inputs);
  for_each_product(x, w, y.shape, o, [&](int64_t from, int64_t tap, int64_t to) {
    y.values[to] += inputs[0].values[from] * inputs[1].values[tap];
  });
  return y;
}

Array conv_transpose_reference(const Arrays& inputs, const ConvTransposeOptions& o) {
  const Shape& x = inputs[0].shape;
  const Shape& w = inputs[1].shape;
  Array y = with_bias({x[0], w[1] * o.groups,
                       (x[2] - 1) * o.stride[0] - 2 * o.padding[0] + o.dilation[0] * (w[2] - 1) +
                           1 + o.output_padding[0],
                       (x[3] - 1) * o.stride.back() - 2 * o.padding.back() +
                           o.dilation.back() * (w[3] - 1) + 1 + o.output_padding.back()},
                      inputs);
  for_each_product(y.shape, w, x, {o.stride, o.padding, o.dilation, o.groups},
                   [&](int64_t to, int64_t tap, int64_t from) {
                     y.values[to] += inputs[0].values[from] * inputs[1].values[tap];
                   });
  return y;
}

Array max_pool_reference(const Array& x, const Shape& size, const MaxPoolOptions& options,
                         bool positions) {
  return pool(x, size, options, [&](const double* plane, const Span& rows, const Span& columns) {
    int64_t best = -1;
    for (const int64_t row : rows.inside) {
      for (const int64_t column : columns.inside) {
        const int64_t at = row * x.size(3) + column;
        if (best < 0 || plane[at] > plane[best] || std::isnan(plane[at])) best = at;
      }
    }
    return positions ? static_cast<double>(best) : plane[best];
  });
}

Array avg_pool_reference(const Array& x, const Shape& size, const AvgPoolOptions& options) {
  const MaxPoolOptions windows = {options.stride, options.padding, 1, options.ceil_mode};
  return pool(x, size, windows, [&](const double* plane, const Span& rows, const Span& columns) {
    double sum = 0;
    for (const int64_t row : rows.inside) {
      for (const int64_t column : columns.inside) sum += plane[row * x.size(3) + column];
    }
    const int64_t count = options.count_include_pad
                              ? rows.padded * columns.padded
                              : std::ssize(rows.inside) * std::ssize(columns.inside);
    return sum / static_cast<double>(options.divisor_override.value_or(count));
  });
}

std::function<Array(Arrays)> on_images(const std::function<Array(const Arrays&)>& reference) {
  return [=](Arrays inputs) {
    if (inputs[0].ndim() == 4) return reference(inputs);
    for (Array& x : inputs) {
      if (x.ndim() == 3) x.shape.insert(2, 1);
    }
    Array result = reference(inputs);
    result.shape.erase(2);
    return result;
  };
}

Array attention_reference(const Arrays& inputs, bool causal, std::optional<double> scale) {
  const double factor = scale.value_or(1 / std::sqrt(inputs[0].size(-1)));
  Array weights = sum_over_row_pairs(
      inputs[0], inputs[1], [=](double sum, double q, double k) { return sum + factor * q * k; });
  if (inputs.size() > 3) {
    const bool is_bool = inputs[3].dtype == bool_;
    weights = map_elements({weights, inputs[3]}, [=](const double* v) {
      return v[0] + (!is_bool ? v[1] : v[1] != 0 ? 0 : -INFINITY);
    });
  }
  const int64_t keys = weights.size(-1);
  for (int64_t start = 0; start < weights.numel(); start += keys) {
    double* const row = &weights.values[start];
    const int64_t query = start / keys % weights.size(-2);
    if (causal && query < keys) std::fill(row + query + 1, row + keys, -INFINITY);
    const double largest = *std::max_element(row, row + keys);
    double sum = 0;
    for (int64_t j = 0; j < keys; ++j) sum += row[j] = std::exp(row[j] - largest);
    for (int64_t j = 0; j < keys; ++j) row[j] = largest == -INFINITY ? 0 : row[j] / sum;
  }
  return matmul_reference(weights, inputs[2]);
}

}  // namespace spool::test
