#include <spool/backends/kernels/lists.h>
#include <spool/nn/optim/lists.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/runtime/launch_list.h>
#include <spool/tensor/real_view.h>

#include <limits>

namespace spool::detail {
namespace {

using kernel::ListMap;
using TensorVector = std::vector<Tensor>;

std::vector<TensorVector> lists_of(const TensorVector& tensors) {
  return by_device(tensors, [](const Tensor& x) { return x.device(); });
}

TensorVector each_as_reals(TensorVector tensors) {
  for (Tensor& x : tensors) x = as_reals(x);
  return tensors;
}

/// Launches `map` on each device's tensors, or where that cannot be done calls `map_one` on each.
template <class MapOne>
void map_each(const char* op, const ListMap& map, const TensorVector& tensors, const Tensor& factor,
              const MapOne& map_one) {
  const NoGrad no_grad;
  for (const TensorVector& list : lists_of(tensors)) {
    const Device device = list.front().device();
    if (launches_lists<ListMap>(device) &&
        try_launch_list(op, map, each_as_reals(list),
                        {factor.defined() ? to(factor, device) : Tensor()})) {
      continue;
    }
    for (const Tensor& x : list) map_one(x);
  }
}

/// The norm of tensors that share a device and are not all empty, or an undefined tensor if no
/// list kernel can take them.
Tensor listed_norm(const char* op, const TensorVector& list, double p) {
  if (!launches_lists<kernel::ListNorm>(list.front().device())) return {};
  const TensorVector reals = each_as_reals(list);
  if (std::ranges::all_of(reals, [](const Tensor& x) { return x.numel() == 0; })) return {};
  DType dtype = float32;
  for (const Tensor& x : reals) dtype = promote_types(dtype, x.dtype());
  const Tensor total = allocate(op, {}, dtype, list.front().device());
  return try_launch_list(op, kernel::ListNorm{p}, {total}, reals) ? total : Tensor();
}

}  // namespace

Tensor as_reals(const Tensor& x) { return x.is_complex() ? alias_as_real(x) : x; }

void Assignments::fill(const Tensor& target, double value) {
  auto found = std::ranges::find(fills_, value, &Fill::value);
  if (found == fills_.end()) found = fills_.insert(found, {{}, value});
  found->targets.push_back(as_reals(target));
}

void Assignments::launch(const char* op) const {
  for (const Fill& fill : fills_) {
    map_each(op, {ListMap::Kind::fill, fill.value}, fill.targets, {},
             [&](const Tensor& target) { launch_fill(op, target, fill.value); });
  }
  for (const auto& list : by_device(copies_, [](const Copy& c) { return c.target.device(); })) {
    const Device device = list.front().target.device();
    const bool lists = launches_lists<ListMap>(device);
    TensorVector targets;
    TensorVector sources;
    for (const auto& [target, source] : list) {
      if (lists && source.device() == device && source.dtype() == target.dtype() &&
          shape_of(source) == shape_of(target)) {
        targets.push_back(as_reals(target));
        sources.push_back(as_reals(source));
      } else {
        launch_copy(op, target, source);
      }
    }
    if (targets.empty() || try_launch_list(op, ListMap{ListMap::Kind::copy}, targets, sources)) {
      continue;
    }
    for (size_t i = 0; i < targets.size(); ++i) launch_copy(op, targets[i], sources[i]);
  }
}

void scale_each(const char* op, const TensorVector& tensors, double factor) {
  map_each(op, {ListMap::Kind::scale, factor}, tensors, {},
           [&](const Tensor& x) { mul_(x, factor); });
}

void scale_each(const char* op, const TensorVector& tensors, const Tensor& factor) {
  map_each(op, {ListMap::Kind::scale}, tensors, factor, [&](const Tensor& x) {
    // With no axes the factor would be rounded to a half's dtype, perhaps to 0.
    const Tensor wide = to(factor, x.device(), compute_type(real_dtype(x.dtype())));
    mul_(x, is_half(x.dtype()) ? wide.expand(x.shape()) : wide);
  });
}

void clamp_each(const char* op, const TensorVector& tensors, double bound) {
  map_each(op, {ListMap::Kind::clamp, bound}, tensors, {},
           [&](const Tensor& x) { clamp_(x, -bound, bound); });
}

Tensor total_norm(const char* op, const TensorVector& tensors, double p) {
  const NoGrad no_grad;
  const Device device = tensors.front().device();
  TensorVector norms;
  norms.reserve(tensors.size());
  for (const TensorVector& list : lists_of(tensors)) {
    // Only the 2-norm of complex numbers is that of their parts.
    const bool is_of_parts = p == 2 || std::ranges::none_of(list, &Tensor::is_complex);
    if (Tensor listed = is_of_parts ? listed_norm(op, list, p) : Tensor(); listed.defined()) {
      if (list.size() == tensors.size()) return listed;
      norms.push_back(to(listed, device));
      continue;
    }
    for (const Tensor& x : list) {
      norms.push_back(to(norm(to(x, compute_type(x.dtype())), p), device));
    }
  }
  return norm(stack(norms), p);
}

Tensor are_all_finite(const char* op, const TensorVector& tensors) {
  const NoGrad no_grad;
  const Device device = tensors.front().device();
  TensorVector answers;
  for (const TensorVector& list : lists_of(tensors)) {
    const Tensor largest = listed_norm(op, list, std::numeric_limits<double>::infinity());
    if (largest.defined()) {
      answers.push_back(to(isfinite(largest), device));
      continue;
    }
    for (const Tensor& x : list) answers.push_back(to(all(isfinite(x)), device));
  }
  return answers.size() == 1 ? answers.front() : all(stack(answers));
}

}  // namespace spool::detail
