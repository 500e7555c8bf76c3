// cat and stack.

#include <spool/autograd/write.h>
#include <spool/ops/copy.h>
#include <spool/ops/shape/pieces.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

namespace spool {

using namespace detail;

namespace {

/// As in PyTorch, a tensor of shape [0] can be joined to any other, so that a loop can start on it.
bool is_placeholder(const Tensor& x) { return x.ndim() == 1 && x.numel() == 0; }

/// A checked cat or stack.
struct Join {
  const char* op;
  TensorList pieces;
  bool on_new_axis;
  int64_t axis = 0;
  Shape shape = {};
  DType dtype = bool_;

  int64_t length_of(const Tensor& piece) const {
    if (on_new_axis) return 1;
    return is_placeholder(piece) ? 0 : shape_of(piece)[axis];
  }
};

Join start_join(const char* op, TensorList pieces, bool on_new_axis) {
  check_not_empty(op, pieces);
  check_on_one_device(op, pieces);
  Join join{op, pieces, on_new_axis};
  for (const Tensor& piece : pieces) join.dtype = promote_types(join.dtype, piece.dtype());
  return join;
}

Join plan_cat(const char* op, TensorList pieces, int64_t dim) {
  Join join = start_join(op, pieces, false);
  size_t first = 0;
  while (first + 1 < pieces.size() && is_placeholder(pieces[first])) ++first;
  const Shape& model = shape_of(pieces[first]);
  if (model.empty()) fail("{}: tensor {} has no axes to join along; use stack", op, first);
  join.axis = is_placeholder(pieces[first]) ? 0 : wrap_axis(op, dim, model.size());
  join.shape = model;
  for (size_t i = first + 1; i < pieces.size(); ++i) {
    if (is_placeholder(pieces[i])) continue;
    const Shape& shape = shape_of(pieces[i]);
    bool fits = shape.size() == model.size();
    for (int64_t axis = 0; fits && axis < model.size(); ++axis)
      fits = axis == join.axis || shape[axis] == model[axis];
    if (!fits)
      fail("{}: tensor {} has shape {} and tensor {} has {}; they may differ only on axis {}", op,
           first, model, i, shape, join.axis);
    join.shape[join.axis] = add_sizes(op, join.shape[join.axis], shape[join.axis]);
  }
  return join;
}

Join plan_stack(const char* op, TensorList pieces, int64_t dim) {
  Join join = start_join(op, pieces, true);
  join.shape = shape_of(pieces[0]);
  for (size_t i = 1; i < pieces.size(); ++i) {
    if (shape_of(pieces[i]) != join.shape)
      fail("{}: tensor 0 has shape {} and tensor {} has {}; they must be equal, or use cat", op,
           join.shape, i, shape_of(pieces[i]));
  }
  join.axis = wrap_axis(op, dim, join.shape.size() + 1);
  join.shape.insert(join.axis, static_cast<int64_t>(pieces.size()));
  return join;
}

void copy_pieces(const Join& join, const Tensor& target) {
  // Only a large result repays a list of its pieces.
  if (target.numel() >= 4096 && impl_of(target).strides[join.axis] == 1) {
    std::vector<Tensor> pieces;
    for (const Tensor& piece : join.pieces) {
      if (piece.numel() > 0)
        pieces.push_back(join.on_new_axis ? unsqueeze(detach(piece), join.axis) : piece);
    }
    return launch_join(join.op, target, join.axis, pieces);
  }
  Window place{join.shape, impl_of(target).strides};
  const int64_t stride = place.strides[join.axis];
  if (join.on_new_axis) place.strides.erase(join.axis);
  for (const Tensor& piece : join.pieces) {
    if (piece.numel() == 0) continue;
    place.shape = shape_of(piece);
    launch_copy(join.op, alias(target, place), piece);
    place.offset += join.length_of(piece) * stride;
  }
}

Tensor joined(const Join& join) {
  Tensor y = allocate_for_pieces(join.op, join.shape, join.dtype, join.pieces);
  copy_pieces(join, y);
  if (!is_recording(join.pieces)) return y;

  std::vector<int64_t> lengths;
  std::vector<bool> placeholders;
  for (const Tensor& piece : join.pieces) {
    lengths.push_back(join.length_of(piece));
    placeholders.push_back(!join.on_new_axis && is_placeholder(piece));
  }
  return record(join.op, y, join.pieces, saved(),
                [lengths = std::move(lengths), placeholders = std::move(placeholders),
                 axis = join.axis, stacked = join.on_new_axis](const Tensor& grad, Wanted wanted) {
                  Gradients grads(lengths.size());
                  int64_t start = 0;
                  for (size_t i = 0; i < lengths.size(); start += lengths[i++]) {
                    if (!wanted[i]) continue;
                    grads[i] =
                        stacked ? select(grad, axis, start) : narrow(grad, axis, start, lengths[i]);
                    if (placeholders[i]) grads[i] = reshape(grads[i], {0});
                  }
                  return grads;
                });
}

Tensor joined_into(const Tensor& out, const Join& join) {
  check_out(join.op, out, join.shape, join.dtype);
  check_on_one_device(join.op, {out, join.pieces[0]});
  // Each launch checks one piece only, so it cannot tell that one overwrites the next.
  bool direct = out.dtype() == join.dtype && !overlaps_itself(join.shape, impl_of(out).strides);
  for (const Tensor& piece : join.pieces) {
    direct = direct && !same_storage(out, piece) && !impl_of(piece).storage->is_borrowed();
  }
  if (!direct || impl_of(out).storage->is_borrowed() || begin_write(join.op, out, join.pieces))
    return write_out(join.op, out, joined(join));
  copy_pieces(join, out);
  return out;
}

}  // namespace

Tensor cat(TensorList tensors, int64_t dim) {
  const CalledOp called("cat");
  return joined(plan_cat("cat", tensors, dim));
}

Tensor cat_out(const Tensor& out, TensorList tensors, int64_t dim) {
  const CalledOp called("cat_out");
  return joined_into(out, plan_cat("cat_out", tensors, dim));
}

Tensor stack(TensorList tensors, int64_t dim) {
  const CalledOp called("stack");
  return joined(plan_stack("stack", tensors, dim));
}

Tensor stack_out(const Tensor& out, TensorList tensors, int64_t dim) {
  const CalledOp called("stack_out");
  return joined_into(out, plan_stack("stack_out", tensors, dim));
}

}  // namespace spool
