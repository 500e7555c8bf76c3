// Reading and filling a tensor a row at a time: the gradients, and what they cost.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <functional>
#include <string>
#include <vector>

using namespace spool;

namespace {

/// Makes zeros of [rows, columns].
using Buffer = std::function<Tensor(int64_t, int64_t)>;
/// Sets row `i` of `y` to `x[i] + y[i - 1] / 2`. `at` holds each row's number.
using Fill = std::function<void(Tensor& y, const Tensor& x, const Tensor& at, int64_t i)>;

Tensor blank(const Shape& shape) { return zeros(shape, {.dtype = float64}); }

const std::vector<std::pair<std::string, Buffer>> buffers = {
    {"plain",
     [](int64_t n, int64_t d) {
       return blank({n, d});
     }},
    {"transposed",
     [](int64_t n, int64_t d) {
       return blank({d, n}).t();
     }},
    {"reshaped",
     [](int64_t n, int64_t d) {
       return blank({n * d}).view({n, d});
     }},
    {"reversed, with gaps", [](int64_t n, int64_t d) -> Tensor {
       return blank({n, 2 * d})[{Slice(none, none, -1), Slice(1, none, 2)}];
     }}};

const std::vector<std::pair<std::string, Fill>> fills = {
    {"integers",
     [](Tensor& y, const Tensor& x, const Tensor&, int64_t i) { y[i] = x[i] + y[i - 1] / 2; }},
    {"tensors", [](Tensor& y, const Tensor& x, const Tensor& at,
                   int64_t i) { y[at[i]] = x[at[i]] + y[at[i - 1]] / 2; }},
    {"index_put_",
     [](Tensor& y, const Tensor& x, const Tensor& at, int64_t i) {
       y.index_put_({at[i]}, embedding(at[i], x) + y.index_select(0, at[i - 1]) / 2, true);
     }},
    {"scatter_", [](Tensor& y, const Tensor& x, const Tensor& at, int64_t i) {
       const Tensor row = at[i].expand({1, x.size(1)});
       y.scatter_(0, row, x.gather(0, row) + y.gather(0, row - 1) / 2);
     }}};

Tensor filled(const Buffer& buffer, const Fill& fill, const Tensor& x) {
  Tensor y = buffer(x.size(0), x.size(1));
  const Tensor at = arange(x.size(0));
  for (int64_t i = 1; i < x.size(0); ++i) fill(y, x, at, i);
  return y;
}

int64_t backward_bytes(const Buffer& buffer, const Fill& fill, int64_t rows) {
  const Tensor total = filled(buffer, fill, blank({rows, 16}).requires_grad_()).sum();
  const Profiler profiler;
  total.backward();
  int64_t bytes = 0;
  for (const ProfileRow& row : profiler.rows()) bytes += row.bytes;
  return bytes;
}

}  // namespace

TEST_CASE("rows filled one by one have first and second derivatives") {
  manual_seed(0);
  const Tensor x = randn({4, 3}, {.dtype = float64, .requires_grad = true});
  for (const auto& buffer : buffers) {
    for (const auto& fill : fills) {
      INFO(buffer.first, ", ", fill.first);
      const auto f = [&](const Tensor& x) {
        return sin(filled(buffer.second, fill.second, sin(x)));
      };
      CHECK(gradcheck(f, x).mismatches == 0);
      CHECK(gradgradcheck(f, x).mismatches == 0);
    }
  }
}

TEST_CASE("rows filled one by one cost linear work in backward, in any buffer and by any index") {
  for (const auto& buffer : buffers) {
    for (const auto& fill : fills) {
      INFO(buffer.first, ", ", fill.first);
      CHECK(backward_bytes(buffer.second, fill.second, 200) <
            5 * backward_bytes(buffer.second, fill.second, 50));
    }
  }
}

TEST_CASE("a view whose rows are read still has a gradient of its own") {
  const Tensor x = ones({3, 4}, {.requires_grad = true});
  const Tensor expected = tensor({{0., 0.}, {1., 1.}, {2., 2.}});
  const Tensor view = x[{Slice(), Slice(1, 3)}];
  const Tensor total = view[1].sum() + view[tensor({2, 2})].sum();
  Tensor seen;
  SUBCASE("from grad") { seen = grad(total, {view})[0]; }
  SUBCASE("from retain_grad") {
    view.retain_grad();
    total.backward();
    seen = view.grad();
  }
  SUBCASE("in a hook") {
    view.register_hook([&](const Tensor& grad) { seen = grad.clone(); });
    total.backward();
  }
  CHECK(equal(seen, expected));
}
