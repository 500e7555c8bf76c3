#include <spool/backends/kernels/join.h>
#include <spool/ops/shape/pieces.h>
#include <spool/ops/shape/views.h>

namespace spool::detail {

int64_t add_sizes(const char* op, int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("{}: the size {} + {} overflows int64", op, a, b);
  return sum;
}

void check_not_empty(const char* op, TensorList tensors) {
  if (tensors.empty()) fail("{}: the list is empty; pass at least one tensor", op);
}

void check_on_one_device(const char* op, TensorList tensors) {
  for (size_t i = 1; i < tensors.size(); ++i) {
    if (tensors[i].device() != tensors[0].device())
      fail("{}: tensor 0 is on {} and tensor {} on {}; move one with to(device)", op,
           tensors[0].device(), i, tensors[i].device());
  }
}

Tensor strip(const Tensor& x, int64_t axis, int64_t start, int64_t length) {
  Window window{shape_of(x), impl_of(x).strides, start * impl_of(x).strides[axis]};
  window.shape[axis] = length;
  return alias(x, window);
}

Tensor copy_as(const char* op, const Tensor& x, const Shape& shape) {
  const Tensor y = allocate(op, shape, x.dtype(), x.device());
  launch_copy(op, alias_as(y, shape_of(x)), x);
  return record(op, y, {x}, saved(),
                [from = x.shape()](const Tensor& grad) { return reshape(grad, from); });
}

Tensor allocate_for_pieces(const char* op, const Shape& shape, DType dtype, TensorList pieces) {
  const Device device = pieces[0].device();
  bool channels_last = shape.size() == 4;
  for (size_t i = 0; channels_last && i < pieces.size(); ++i) {
    const View& piece = impl_of(pieces[i]);
    channels_last = piece.ndim() == 4 && !piece.contiguous && piece.strides[1] == 1;
  }
  if (!channels_last) return allocate(op, shape, dtype, device);
  checked_numel(op, shape);
  const int64_t row = shape[1] * shape[3];
  return allocate_strided(op, shape, {shape[2] * row, 1, row, shape[1]}, dtype, device);
}

void launch_join(const char* op, const Tensor& target, int64_t axis, TensorList pieces) {
  const View& out = impl_of(target);
  constexpr int64_t many_rows = 64;
  bool in_one_pass = out.strides[axis] == 1 && out.numel / many_rows > out.shape[axis] &&
                     pieces.size() <= kernel::Join::max_inputs &&
                     has_kernel<kernel::Join>(out.device, out.dtype);
  for (const Tensor& piece : pieces) {
    // A Copy is better at a piece that has to be transposed.
    const View& view = impl_of(piece);
    in_one_pass = in_one_pass && view.dtype == target.dtype() &&
                  (view.shape[axis] == 1 || std::abs(view.strides[axis]) <= 1);
  }
  if (in_one_pass) return launch(op, kernel::Join{axis}, {target}, pieces);
  int64_t start = 0;
  for (const Tensor& piece : pieces) {
    const int64_t length = shape_of(piece)[axis];
    if (length > 0) launch_copy(op, strip(target, axis, start, length), piece);
    start += length;
  }
}

}  // namespace spool::detail
