// Distances between the rows of two matrices.

#include <spool/ops/copy.h>
#include <spool/ops/elementwise.h>
#include <spool/ops/reductions.h>
#include <spool/ops/shaping.h>
#include <spool/ops/support.h>

#include <algorithm>

namespace spool {

using namespace detail;

// It takes differences, since |a|^2 + |b|^2 - 2ab loses the distance between near points.
Tensor cdist(const Tensor& a, const Tensor& b, double p) {
  check_floating("cdist", a);
  check_floating("cdist", b);
  if (a.ndim() < 2 || b.ndim() < 2 || a.size(-1) != b.size(-1)) {
    fail("cdist: the shapes are {} and {}; they must be [..., P, M] and [..., R, M]", a.shape(),
         b.shape());
  }
  if (!(p >= 0)) fail("cdist: p is {}; it must be 0 or more", p);
  const Tensor rows = to(a, compute_type(a.dtype())).unsqueeze(-2);
  const Tensor others = to(b, compute_type(b.dtype())).unsqueeze(-3);
  const DType dtype = promote_types(a.dtype(), b.dtype());
  const Shape pairs = broadcast_shapes("cdist", rows.shape(), others.shape());
  const int64_t count = checked_numel("cdist", pairs);
  if (count == 0) return to(sum(rows - others, -1), dtype);
  // A few rows at a time, so that their differences stay in the cache.
  constexpr int64_t most_differences = 1 << 18;
  std::vector<Tensor> parts =
      rows.split(std::max<int64_t>(most_differences / (count / a.size(-2)), 1), -3);
  for (Tensor& part : parts) part = norm(part - others, p, -1);
  return to(cat(parts, -2), dtype);
}

}  // namespace spool
