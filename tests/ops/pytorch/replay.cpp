#include "tests/ops/pytorch/replay.h"

#include <algorithm>
#include <map>
#include <set>

#include "tests/support/fixture_path.h"

namespace spool::test {
namespace {

using detail::format_message;
using Complex = detail::Complex<double>;

// An Array of a complex dtype has two values for each element.

Tensor tensor_of(const Array& x, Layout layout) {
  if (!is_complex(x.dtype)) return to_tensor(x, layout);
  std::vector<Complex> values;
  for (size_t i = 0; i < x.values.size(); i += 2) values.emplace_back(x.values[i], x.values[i + 1]);
  Tensor dense = tensor(values, {x.dtype, test_device()}).reshape(x.shape).clone();
  if (layout == Layout::contiguous || dense.ndim() == 0) return dense;
  if (dense.ndim() == 1) return stack({dense, dense}, 1).select(1, 1).detach();
  return dense.transpose(0, -1).contiguous().transpose(0, -1).detach();
}

Array array_of(const Tensor& x) {
  if (!x.is_complex()) return to_array(x);
  Array array = {x.shape(), {}, x.dtype()};
  for (const Complex& each : x.detach().cpu().to_vector<Complex>()) {
    array.values.insert(array.values.end(), {each.re, each.im});
  }
  return array;
}

Array as_parts(Array x) {
  if (is_complex(x.dtype)) x.shape.push_back(2);
  x.dtype = detail::real_dtype(x.dtype);
  return x;
}

/// Gives each argument its tensor, and collects those that get a gradient.
void make_tensors(Arguments& arguments, Layout layout, Tensors& leaves) {
  for (Argument& each : arguments) {
    make_tensors(each.items, layout, leaves);
    if (!each.is_tensor()) continue;
    each.tensor = tensor_of(each.array, layout);
    if (each.has_gradient) leaves.push_back(each.tensor.requires_grad_());
  }
}

Tensor seed_like(const Tensor& result) {
  Array seed = {result.shape(), {}, result.dtype()};
  for (int64_t i = 0; i < result.numel() * (result.is_complex() ? 2 : 1); ++i)
    seed.values.push_back((static_cast<double>(i * 7 % 11) - 3.5) / 4);
  return tensor_of(seed, Layout::contiguous);
}

Tensors gradients_of(const Tensors& results, const Tensors& leaves) {
  Tensors outputs;
  GradOptions options = {.allow_unused = true};
  for (const Tensor& each : results) {
    if (!each.requires_grad()) continue;
    outputs.push_back(each);
    options.grad_outputs.push_back(seed_like(each));
  }
  Tensors grads = grad(outputs, leaves, options);
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined()) grads[i] = zeros_like(leaves[i]);
  }
  return grads;
}

/// The coarsest floating type among the tensors sets it. Accuracy is the op table's concern.
Tolerance tolerance_for(const Fixture& fixture) {
  double relative = 1e-10;
  for (const Arrays* arrays : {&fixture.results, &fixture.gradients}) {
    for (const Array& each : *arrays) {
      const DType real = detail::real_dtype(each.dtype);
      relative = std::max(relative, epsilon_of(real) * (real == float32 ? 200 : 4));
    }
  }
  return {relative, 1};
}

std::string mismatch(const char* what, const Tensors& got, const Arrays& expected,
                     Tolerance tolerance) {
  if (got.size() != expected.size()) return format_message("there are {} {}s", got.size(), what);
  for (size_t i = 0; i < got.size(); ++i) {
    const Array values = as_parts(array_of(got[i]));
    std::string problem = difference(values, as_parts(expected[i]),
                                     is_floating_point(values.dtype) ? tolerance : Tolerance{});
    if (got[i].dtype() != expected[i].dtype) problem = "the dtype is " + to_string(got[i].dtype());
    if (got[i].device() != test_device()) problem = "it is on " + to_string(got[i].device());
    if (!problem.empty()) return format_message("{} {}: {}", what, i, problem);
  }
  return {};
}

std::string replay(const Replay& op, const Fixture& fixture, Layout layout) {
  Arguments arguments = fixture.arguments;
  Tensors leaves;
  make_tensors(arguments, layout, leaves);
  try {
    // An op on numbers alone has only the default device to go by.
    const bool has_only_numbers = std::all_of(arguments.begin(), arguments.end(), [](auto& each) {
      return each.kind == Argument::Kind::number;
    });
    const DeviceScope scope(has_only_numbers ? test_device() : Device::cpu());
    const Tensors results = op.call(arguments).tensors;
    wait_all();  // a GPU reports a bad index only now
    if (fixture.raises) return "it did not throw";
    const Tolerance tolerance = tolerance_for(fixture);
    std::string problem = mismatch("result", results, fixture.results, tolerance);
    if (!problem.empty() || leaves.empty()) return problem;
    return mismatch("gradient", gradients_of(results, leaves), fixture.gradients, tolerance);
  } catch (const Error& error) {
    return fixture.raises ? "" : format_message("it threw \"{}\"", error.what());
  } catch (const std::logic_error& error) {
    return error.what();
  }
}

}  // namespace

void check_fixtures(const std::string& group, std::span<const Replay> replays) {
  std::map<std::string, const Replay*> ops;
  for (const Replay& each : replays) ops[each.op] = &each;
  constexpr Layout layouts[] = {Layout::transposed, Layout::offset, Layout::reversed};
  std::set<std::string> seen;
  size_t count = 0;
  for (const Fixture& fixture :
       read_fixtures(fixture_path(SPOOL_FIXTURES "/" + group + ".txt.gz"))) {
    const Replay& op = *ops.at(fixture.op);
    seen.insert(fixture.op);
    std::string problem = replay(op, fixture, Layout::contiguous);
    if (problem.empty()) problem = replay(op, fixture, layouts[count++ % std::size(layouts)]);
    CHECK_MESSAGE(problem.empty(), problem, " in: ", fixture.text.substr(0, 400));
  }
  CHECK(seen.size() == ops.size());
}

}  // namespace spool::test
