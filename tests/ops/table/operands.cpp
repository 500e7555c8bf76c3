#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <tuple>

#include "tests/ops/table/table.h"

namespace table {
namespace {

constexpr size_t no_input = -1;

std::vector<float> draw(const Input& input, DType dtype, size_t position) {
  const Sizes shape = input.shape();
  std::vector<float> values(
      std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  std::mt19937 random(position + 1);
  if (input.fill == Fill::permutation) {
    for (auto line = values.begin(); line != values.end(); line += shape.back()) {
      std::iota(line, line + shape.back(), 0.0F);
      std::shuffle(line, line + shape.back(), random);
    }
    return values;
  }

  auto [low, high, nonzero] = input.range;
  const bool is_whole = !is_floating(dtype);
  if (is_whole) {
    low = std::ceil(low);
    high = std::floor(high);
    if (dtype != int64) {
      const double most = dtype == bool_ ? 1 : 255;
      low = std::clamp(low, 0.0, most);
      high = std::clamp(high, 0.0, most);
    }
    high += 1;
  }
  for (float& each : values) {
    double value = low + (high - low) * static_cast<double>(random()) * 0x1p-32;
    if (is_whole) value = std::floor(value);
    if (nonzero && std::abs(value) < 0.5) value += std::copysign(is_whole ? 1 : 0.5, value);
    each = static_cast<float>(value);
  }
  if (input.fill == Fill::ascending) std::sort(values.begin(), values.end());
  return values;
}

/// They are no wider than the real parts' range, and leave a positive definite matrix Hermitian.
Tensor imaginary_parts(const Input& input, size_t position) {
  constexpr size_t other_seeds = 100;
  const double reach = std::min(1.0, (input.range.high - input.range.low) / 2);
  const Tensor x =
      placed(lib::tensor(draw({input.sizes, {-reach, reach}}, float32, position + other_seeds)))
          .reshape(input.shape());
  return input.fill == Fill::positive_definite ? (x - x.mT()) / (8 * x.size(-1) * reach) : x;
}

Tensor transposed_in_memory(const Tensor& x) {
  if (x.dim() == 4) return x.permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
  return x.transpose(-1, -2).contiguous().transpose(-1, -2);
}

bool is_matrix(const Row& row, size_t i) { return i < row.inputs.size() && row.inputs[i].sizes[1]; }

size_t input_to_broadcast(const Row& row) {
  if (!is_matrix(row, 0)) return no_input;
  if (is_matrix(row, 1) && row.inputs[1].sizes == row.inputs[0].sizes)
    return row.inputs[1].fill == Fill::like_first ? no_input : 1;
  return row.has(in_place) ? no_input : 0;
}

}  // namespace

Sizes Input::shape() const { return {sizes.begin(), std::find(sizes.begin(), sizes.end(), 0)}; }

bool applies(const Row& row, DType dtype, Layout layout) {
  if (std::count(row.trivial_in.begin(), row.trivial_in.end(), dtype) != 0) return false;
  const bool is_wide = dtype == float32 || dtype == float64 || dtype == int64 || has_parts(dtype);
  if (row.has(wide_dtypes) && !is_wide) return false;
  if (layout == Layout::dense) return true;
  if (row.has(dense_only) || row.has(cheap)) return false;
  return layout == Layout::transposed ? is_matrix(row, 0) : input_to_broadcast(row) != no_input;
}

bool has_backward(const Row& row, DType dtype) {
  return (is_floating(dtype) || has_parts(dtype)) && !row.has(in_place) &&
         std::any_of(row.inputs.begin(), row.inputs.end(),
                     [](const Input& input) { return input.role == Role::variable; });
}

Tensor values_for(const Input& input, DType dtype, size_t position, bool transposed) {
  using Key = std::tuple<decltype(input.sizes), double, double, bool, Fill, DType, size_t, bool>;
  static std::map<Key, Tensor> cache;
  constexpr size_t most_cached = 200;
  if (cache.size() > most_cached) cache.clear();

  if (input.role == Role::index) dtype = int64;
  if (input.role == Role::mask) dtype = bool_;
  const auto [low, high, nonzero] = input.range;
  const Key key = {input.sizes, low, high, nonzero, input.fill, dtype, position, transposed};
  if (const auto found = cache.find(key); found != cache.end()) return found->second;

  Tensor x;
  if (transposed) {
    x = transposed_in_memory(values_for(input, dtype, position));
  } else if (has_parts(dtype)) {
    const size_t seed = input.fill == Fill::like_first ? 0 : position;
    x = lib::complex(values_for(input, float32, position), imaginary_parts(input, seed)).to(dtype);
  } else if (is_floating(dtype) && dtype != float32) {
    x = values_for(input, float32, position).to(dtype);
  } else {
    const size_t seed = input.fill == Fill::like_first ? 0 : position;
    x = lib::tensor(draw(input, dtype, seed)).reshape(input.shape()).clone();
    if (input.fill == Fill::positive_definite) {
      const int64_t side = x.size(-1);
      x = ((x + x.mT()) / (4 * side * std::max(-low, high)) + lib::eye(side)).contiguous();
    }
    x = placed(x.to(dtype));
  }
  return cache[key] = x;
}

Operands::Operands(const Row& row, int64_t n, DType dtype, Layout layout)
    : row_(&row),
      n_(n),
      dtype_(dtype),
      broadcast_(layout == Layout::broadcast ? input_to_broadcast(row) : no_input) {
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    Tensor x = values_for(row.inputs[i], dtype, i, i == 0 && layout == Layout::transposed);
    if (i == broadcast_) x = x.narrow(0, 0, 1).clone();
    if (i == 0 && row.has(in_place)) x = x.clone();
    stored_.push_back(x);
  }
}

Tensors Operands::require_grad() {
  Tensors leaves;
  for (size_t i = 0; i < stored_.size(); ++i) {
    if (row_->inputs[i].role != Role::variable) continue;
    stored_[i] = stored_[i].detach().requires_grad_(true);
    leaves.push_back(stored_[i]);
  }
  return leaves;
}

Arguments Operands::arguments() const {
  Arguments all = {.n = n_, .like = options_for(dtype_)};
  const std::array slots = {&all.a, &all.b, &all.c, &all.d, &all.e};
  for (size_t i = 0; i < stored_.size(); ++i)
    *slots.at(i) = i == broadcast_ ? stored_[i].expand(row_->inputs[i].shape()) : stored_[i];
  return all;
}

}  // namespace table
