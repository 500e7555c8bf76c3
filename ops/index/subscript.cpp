// Reads and writes through x[...].

#include <spool/autograd/record.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/index/indexing.h>
#include <spool/ops/index/subscript.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/index/unread_selection.h>
#include <spool/ops/shape/subview.h>
#include <spool/ops/support.h>
#include <spool/runtime/async/engine.h>
#include <spool/runtime/nan_guard.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <span>

namespace spool {

using namespace detail;

namespace {

using Indices = std::span<const Index>;
using Kind = Index::Kind;

constexpr const char* op = "index";

bool is_mask(const Index& index) {
  return index.kind() == Kind::tensor && index.tensor().dtype() == bool_;
}

bool has_tensor(Indices indices) {
  return std::any_of(indices.begin(), indices.end(),
                     [](const Index& index) { return index.kind() == Kind::tensor; });
}

/// How many axes the ellipsis stands for.
int64_t ellipsis_axes(const Tensor& x, Indices indices) {
  int64_t used = 0;
  int ellipses = 0;
  for (const Index& index : indices) {
    if (index.kind() == Kind::ellipsis) {
      ++ellipses;
    } else if (index.kind() != Kind::newaxis) {
      used += is_mask(index) ? index.tensor().ndim() : 1;
    }
  }
  if (ellipses > 1) fail("index: there are {} ellipses; use at most one", ellipses);
  if (used > x.ndim()) {
    fail("index: the indices cover {} axes, but shape {} has {}; give fewer", used, x.shape(),
         x.ndim());
  }
  return x.ndim() - used;
}

void apply_slice(Window& window, int64_t axis, const Slice& slice) {
  if (slice.step == 0) fail("index: a slice has a step of 0; use 1, or -1 to reverse");
  const int64_t size = window.shape[axis];
  const int64_t step = std::clamp(slice.step, -size - 1, size + 1);
  // Going down, a slice runs from the last position to just before the first.
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = low + size;
  const auto resolve = [&](const std::optional<int64_t>& end, int64_t open) {
    return end ? std::clamp(*end < 0 ? *end + size : *end, low, high) : open;
  };
  const int64_t start = resolve(slice.start, step > 0 ? low : high);
  const int64_t stop = resolve(slice.stop, step > 0 ? high : low);
  const int64_t span = step > 0 ? stop - start : start - stop;
  const int64_t count = span <= 0 ? 0 : step == 1 ? span : (span - 1) / std::abs(step) + 1;
  slice_in(window, axis, start, count, step);
}

/// Applies the indices that give a view. For each index `visit(index, axis)` first gets the axis of
/// the window at which it stands.
template <class Visit>
void apply_basic(Window& window, Indices indices, int64_t ellipsis_ndim, const Visit& visit) {
  int64_t axis = 0;
  int64_t axes_gone = 0;
  for (const Index& index : indices) {
    visit(index, axis);
    const bool adds_axis =
        index.kind() == Kind::newaxis || (is_mask(index) && index.tensor().ndim() == 0);
    if (adds_axis) {
      window.shape.insert(axis, 1);
      window.strides.insert(axis++, 1);
      --axes_gone;
    } else if (index.kind() == Kind::integer) {
      select_in(op, window, axis, index.position(), axis + axes_gone++);
    } else if (index.kind() == Kind::slice) {
      apply_slice(window, axis++, index.slice());
    } else if (index.kind() == Kind::ellipsis) {
      axis += ellipsis_ndim;
    } else {
      axis += is_mask(index) ? index.tensor().ndim() : 1;
    }
  }
}

Tensor basic_view(const Tensor& x, Indices indices) {
  const int64_t ellipsis_ndim = ellipsis_axes(x, indices);
  return subview(op, x, [&](Window& window) {
    apply_basic(window, indices, ellipsis_ndim, [](const Index&, int64_t) {});
  });
}

/// Indices with tensors among them, brought to the form of Note [Indexed operands].
class Selection {
 public:
  Selection(const Tensor& x, Indices indices) {
    const int64_t ellipsis_ndim = ellipsis_axes(x, indices);
    Window sliced{x.shape(), x.strides()};
    // NumPy's rule: the tensors' axes stand where the tensors did, unless a slice comes between two
    // of them, and then they go first. Integers count as tensors in this.
    int groups = 0;
    bool in_group = false;
    apply_basic(sliced, indices, ellipsis_ndim, [&](const Index& index, int64_t axis) {
      const bool joins = index.kind() == Kind::tensor || index.kind() == Kind::integer;
      if (joins && !in_group) place_ = ++groups == 1 ? axis : 0;
      in_group = joins;
      if (index.kind() == Kind::tensor) add(index.tensor().to(x.device()), sliced.shape, axis);
    });

    const int64_t axes_after = sliced.shape.size() - axes_.size() - place_;
    for (Tensor& position : positions_) {
      for (int64_t i = 0; i < axes_after; ++i) position = position.unsqueeze(-1);
    }
    table_ = subview(op, x, [&](Window& window) {
      apply_basic(window, indices, ellipsis_ndim, [](const Index&, int64_t) {});
      window = indexed_axes_first(window);
    });
  }

  Tensor read() const { return take(op, table_, positions_); }

  void write(const Tensor& values, bool accumulate) const {
    put(op, table_, positions_, values, accumulate);
  }

 private:
  void add(const Tensor& index, const Shape& shape, int64_t axis) {
    if (index.dtype() != bool_) {
      if (is_differentiable(index.dtype()) || index.dtype() == uint8) {
        fail("index: a tensor of {} is no index; use to(int64) for positions, or a bool mask",
             index.dtype());
      }
      return add_positions(index.to(int64), axis);
    }
    for (int64_t i = 0; i < index.ndim(); ++i) {
      if (index.size(i) == shape[axis + i]) continue;
      fail(
          "index: a mask of shape {} does not match an axis of size {}; give it the sizes of the "
          "axes that it covers",
          index.shape(), shape[axis + i]);
    }
    if (index.ndim() <= 1) return add_positions(true_positions(index), axis);
    for (const Tensor& column : nonzero(index).unbind(1)) add_positions(column, axis++);
  }

  void add_positions(const Tensor& positions, int64_t axis) {
    shape_ = broadcast_shapes(op, shape_, shape_of(positions));
    positions_.push_back(positions);
    axes_.push_back(axis);
  }

  Window indexed_axes_first(const Window& window) const {
    Window table{{}, {}, window.offset};
    const auto append = [&](int64_t axis) {
      table.shape.push_back(window.shape[axis]);
      table.strides.push_back(window.strides[axis]);
    };
    for (const int64_t axis : axes_) append(axis);
    for (int64_t axis = 0; axis < window.shape.size(); ++axis) {
      if (std::find(axes_.begin(), axes_.end(), axis) == axes_.end()) append(axis);
    }
    for (int64_t i = 0; i < shape_.size(); ++i) {
      table.shape.insert(axes_.size() + place_, 1);
      table.strides.insert(axes_.size() + place_, 1);
    }
    return table;
  }

  Tensor table_;
  std::vector<Tensor> positions_;
  /// The axes that `positions_` select along, the shape that they broadcast to, and where that
  /// shape stands in the result.
  Dims axes_;
  Shape shape_;
  int64_t place_ = 0;
};

bool is_whole_mask(const Tensor& x, Indices indices) {
  return indices.size() == 1 && is_mask(indices[0]) && shape_of(indices[0].tensor()) == shape_of(x);
}

Tensor read(const Tensor& x, Indices indices) {
  const CalledOp called(op);
  if (indices.size() == 1 && indices[0].kind() == Kind::integer && x.ndim() > 0) {
    return subview(op, x, [&](Window& row) { select_in(op, row, 0, indices[0].position(), 0); });
  }
  if (!has_tensor(indices)) return basic_view(x, indices);
  // This is a copy, and under DetectNan `x[isnan(x)] = 0` makes it before it writes.
  const NanGuardPause pause;
  if (is_whole_mask(x, indices)) return masked_select(x, indices[0].tensor().to(x.device()));
  return Selection(x, indices).read();
}

/// Whether the ids from `first` on, along the axes from `axis` on, lie in an axis of `size`.
template <class T>
bool are_in_range(const View& ids, const T* first, int64_t axis, int64_t size) {
  if (axis == ids.ndim()) return *first >= -size && *first < size;
  bool all = true;
  for (int64_t i = 0; i < ids.shape[axis]; ++i) {
    const T* next = first + i * ids.strides[axis];
    all &= axis + 1 == ids.ndim() ? *next >= -size && *next < size
                                  : are_in_range(ids, next, axis + 1, size);
  }
  return all;
}

bool are_valid_ids(const Tensor& ids, int64_t size) {
  if (is_differentiable(ids.dtype()) || ids.dtype() == uint8 || size == 0) return false;
  // On a GPU and in the queue, a bad id is reported by a later wait in any case.
  if (!ids.device().is_cpu() || engine::is_in_scope()) return true;
  const View view = wait_for_values(ids);
  return dispatch<IntegerTypes>(
      op, view.dtype, [&]<class T>() { return are_in_range(view, view.as<T>(), 0, size); });
}

/// Whether reading is sure not to throw, as far as can be told with no launch. If it is not, the
/// read is done at once, so that its error comes from the `[]`.
bool is_valid_read(const Tensor& x, Indices indices) {
  Window window{x.shape(), x.strides()};
  Shape ids_shape;
  int tensors = 0;
  bool has_mask = false;
  bool is_valid = true;
  apply_basic(window, indices, ellipsis_axes(x, indices), [&](const Index& index, int64_t axis) {
    if (index.kind() != Kind::tensor || !is_valid) return;
    const Tensor& tensor = index.tensor();
    ++tensors;
    if (is_mask(index)) {
      has_mask = true;
      is_valid =
          std::equal(shape_of(tensor).begin(), shape_of(tensor).end(), window.shape.begin() + axis);
    } else {
      is_valid = (tensor.device().is_cpu() || tensor.device() == x.device()) &&
                 are_valid_ids(tensor, window.shape[axis]);
      if (is_valid) ids_shape = broadcast_shapes(op, ids_shape, shape_of(tensor));
    }
  });
  // Whether a mask broadcasts with other indices depends on how many of its elements are true.
  return is_valid && (!has_mask || tensors == 1) &&
         window.shape.size() + ids_shape.size() < max_ndim;
}

Tensor view_or_selection(const Tensor& x, Indices indices) {
  if (!has_tensor(indices)) return read(x, indices);
  const CalledOp called(op);
  return unread_selection(x, indices, read, is_valid_read(x, indices));
}

/// The mask for a fill, shaped to broadcast against `x`, if it is the only index and covers the
/// leading axes.
Tensor as_leading_mask(const Tensor& x, Indices indices) {
  if (indices.size() != 1 || !is_mask(indices[0])) return {};
  const Tensor& mask = indices[0].tensor();
  Shape shape = mask.shape();
  if (shape.size() > x.ndim() || !std::equal(shape.begin(), shape.end(), shape_of(x).begin()))
    return {};
  // A fill passes over all of x. Where a count waits for nothing, long rows are found sooner.
  if (x.device().is_cpu() && x.numel() >= 1 << 16 && x.numel() >= 64 * mask.numel()) return {};
  while (shape.size() < x.ndim()) shape.push_back(1);
  return mask.to(x.device()).reshape(shape);
}

/// A value may have more axes than its target, if the extra ones are leading and of size 1.
Tensor without_leading_ones(Tensor value) {
  while (value.ndim() > 0 && shape_of(value)[0] == 1) value = value.squeeze(0);
  return value;
}

void refuse_lost_write(bool is_inside_copy) {
  if (!is_inside_copy) return;
  fail(
      "index_put_: this write would be lost, since indexing by a mask or a tensor makes a copy "
      "and the next [] selects from that; put all the indices in one [{{...}}]");
}

void write_view(const Tensor& view, const Operand& value) {
  if (!value.is_tensor() || value.tensor().ndim() <= view.ndim()) return assign(op, view, value);
  assign(op, view, without_leading_ones(value.tensor()));
}

}  // namespace

Tensor slice(const Tensor& x, int64_t dim, std::optional<int64_t> start,
             std::optional<int64_t> stop, int64_t step) {
  const CalledOp called("slice");
  const int64_t axis = wrap_axis("slice", dim, x.ndim());
  return subview("slice", x,
                 [&](Window& window) { apply_slice(window, axis, Slice(start, stop, step)); });
}

Tensor index_put_(const Tensor& x, const std::vector<Index>& indices, const Operand& values,
                  Flag accumulate) {
  const CalledOp called("index_put_");
  if (!has_tensor(indices)) {
    const Tensor view = basic_view(x, indices);
    if (accumulate) {
      view.add_(values);
    } else {
      write_view(view, values);
    }
    return x;
  }
  // Filling needs no count of the mask, which would wait for a GPU.
  const bool fills = !accumulate && (!values.is_tensor() || values.tensor().ndim() == 0);
  if (Tensor mask = fills ? as_leading_mask(x, indices) : Tensor(); mask.defined()) {
    // The tape saves the mask. Unless this is a plain masked_fill_, it may change before backward.
    const bool is_plain = is_whole_mask(x, indices) && !values.is_tensor();
    if (!is_plain && is_recording({x, values.tensor()})) mask = mask.clone();
    masked_fill_(x, mask, values.is_tensor() ? Operand(values.tensor().to(x.device())) : values);
  } else {
    const Tensor source = values.is_tensor()
                              ? without_leading_ones(values.tensor()).to(x.device(), x.dtype())
                              : full({}, values.scalar(), x.options());
    Selection(x, indices).write(source, accumulate);
  }
  return x;
}

Tensor Tensor::slice(int64_t dim, std::optional<int64_t> start, std::optional<int64_t> stop,
                     int64_t step) const {
  return spool::slice(*this, dim, start, stop, step);
}

Tensor Tensor::index(const std::vector<Index>& indices) const { return read(*this, indices); }

Tensor Tensor::index_put_(const std::vector<Index>& indices, const Operand& values,
                          Flag accumulate) const {
  return spool::index_put_(*this, indices, values, accumulate);
}

Indexed Tensor::operator[](const Index& index) { return {*this, &index, 1}; }

Indexed Tensor::operator[](std::initializer_list<Index> indices) {
  return {*this, std::data(indices), indices.size()};
}

Indexed Tensor::operator[](const std::vector<Index>& indices) {
  return {*this, indices.data(), indices.size()};
}

Tensor Tensor::operator[](const Index& index) const { return read(*this, {&index, 1}); }

Tensor Tensor::operator[](std::initializer_list<Index> indices) const {
  return read(*this, indices);
}

Tensor Tensor::operator[](const std::vector<Index>& indices) const { return read(*this, indices); }

Indexed::Indexed(const Tensor& source, const Index* indices, size_t count)
    : Tensor(view_or_selection(source, {indices, count})), is_copy_(has_tensor({indices, count})) {}

void Indexed::write(const Operand& value) const {
  const CalledOp called("index_put_");
  refuse_lost_write(inside_copy_);
  if (!is_copy_) return write_view(*this, value);
  const SelectionSource source = source_of(*this, true);
  spool::index_put_(source.tensor, source.indices, value);
}

void Indexed::update(Tensor (Tensor::*op)(const Operand&) const, const Operand& value) const {
  refuse_lost_write(inside_copy_);
  const SelectionSource source = is_copy_ ? source_of(*this, false) : SelectionSource();
  (this->*op)(value);
  if (is_copy_) spool::index_put_(source.tensor, source.indices, static_cast<const Tensor&>(*this));
}

void Indexed::operator=(const Operand& value) && { write(value); }
void Indexed::operator=(const Tensor& value) && { write(value); }
void Indexed::operator=(const Indexed& value) && { write(static_cast<const Tensor&>(value)); }

Indexed& Indexed::operator=(const Tensor& other) & {
  Tensor::operator=(other);
  is_copy_ = false;
  inside_copy_ = false;
  return *this;
}

Indexed& Indexed::operator=(const Indexed& other) & {
  return *this = static_cast<const Tensor&>(other);
}

void Indexed::operator+=(const Operand& value) && { update(&Tensor::add_, value); }
void Indexed::operator-=(const Operand& value) && { update(&Tensor::sub_, value); }
void Indexed::operator*=(const Operand& value) && { update(&Tensor::mul_, value); }
void Indexed::operator/=(const Operand& value) && { update(&Tensor::div_, value); }
void Indexed::operator%=(const Operand& value) && { update(&Tensor::remainder_, value); }
void Indexed::operator&=(const Operand& value) && { update(&Tensor::bitwise_and_, value); }
void Indexed::operator|=(const Operand& value) && { update(&Tensor::bitwise_or_, value); }
void Indexed::operator^=(const Operand& value) && { update(&Tensor::bitwise_xor_, value); }

}  // namespace spool
