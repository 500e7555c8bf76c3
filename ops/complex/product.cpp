// A complex matrix product as one real product of the same number of multiplications, so that it
// runs on the tuned kernels of every device. Nothing is recorded.

#include <spool/backends/kernels/complex.h>
#include <spool/backends/math/complex_formulas.h>
#include <spool/ops/complex/product.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/real_view.h>

#include <algorithm>

namespace spool::detail {
namespace {

bool has_packed_rows(const Tensor& z) { return z.size(-1) == 1 || z.stride(-1) == 1; }

/// Each row of `z` as twice as many real numbers.
Tensor real_rows(const Tensor& z) { return flatten(alias_as_real(z), -2); }

Tensor complex_rows(const Tensor& x) {
  return alias_as_complex(unflatten(x, -1, {x.size(-1) / 2, 2}));
}

/// out = z + i w, where an undefined `z` is 0.
void add_times_i(const char* op, const Tensor& out, const Tensor& z, const Tensor& w) {
  launch(op, kernel::ComplexMap{{formula::complex_id<formula::AddTimesI>, out.dtype()}}, {out},
         {z, w});
}

/// Follows each row of `b` with i times itself, for the imaginary parts of `a` to multiply.
Tensor by_doubling(const char* op, const Tensor& a, const Tensor& b) {
  Shape shape = b.shape();
  shape.insert(shape.size() - 1, 2);
  const Tensor doubled = allocate(op, shape, b.dtype(), b.device());
  const Tensor plain = select(doubled, -2, 0);
  launch_copy(op, plain, b);
  add_times_i(op, select(doubled, -2, 1), {}, b);
  return complex_rows(
      launch_product(op, {real_rows(a)}, {real_rows(flatten(doubled, -3, -2))}, {}));
}

/// Multiplies `b` by the real and by the imaginary parts of each row of `a`, and then adds.
Tensor by_parts(const char* op, const Tensor& a, const Tensor& b) {
  const Tensor rows =
      complex_rows(launch_product(op, {real_rows(mT(a)), true}, {real_rows(b)}, {}));
  const Tensor parts = unflatten(rows, -2, {a.size(-2), 2});
  const Tensor of_real = select(parts, -2, 0);
  Tensor out = allocate(op, shape_of(of_real), a.dtype(), a.device());
  add_times_i(op, out, of_real, select(parts, -2, 1));
  return out;
}

/// Takes the way that moves the fewest elements.
Tensor multiply(const char* op, const Tensor& a, const Tensor& b) {
  // As a real product, a single inner product would leave most of each vector empty.
  if (a.size(-2) == 1 && b.size(-1) == 1) return sum(a * mT(b), -1, true);
  const auto packing = [](const Tensor& z) { return has_packed_rows(z) ? 0 : z.numel(); };
  const int64_t depth = std::max<int64_t>(a.size(-1), 1);
  const int64_t outputs = std::max(a.numel() / depth * b.size(-1), b.numel() / depth * a.size(-2));
  const Tensor at = mT(a);
  const Tensor bt = mT(b);
  const int64_t doubling_b = packing(a) + 2 * b.numel();
  const int64_t doubling_a = packing(bt) + 2 * a.numel() + outputs;
  const int64_t splitting = packing(at) + packing(b) + 3 * outputs;
  if (doubling_b <= std::min(doubling_a, splitting)) return by_doubling(op, a, b);
  if (splitting <= doubling_a) return by_parts(op, a, b);
  return mT(by_doubling(op, bt, at)).contiguous();
}

Tensor matrices_of(const Factor& x) {
  const Tensor distinct = unexpanded(x.tensor).detach();
  return x.transposed ? mT(distinct) : distinct;
}

}  // namespace

Tensor launch_complex_product(const char* op, const Factor& a, const Factor& b,
                              const Tensor& bias) {
  Shape shape = a.tensor.shape();
  Shape other = b.tensor.shape();
  shape.end()[-2] = other.end()[-2] = a.rows();
  shape.back() = other.back() = b.columns();
  Tensor out =
      expand(multiply(op, matrices_of(a), matrices_of(b)), broadcast_shapes(op, shape, other))
          .contiguous()
          .detach();
  if (bias.defined()) {
    launch(op, kernel::ComplexMap{{formula::id<formula::Add>, out.dtype()}}, {out}, {out, bias});
  }
  return out;
}

}  // namespace spool::detail
