#include <spool/backends/cpu/elementwise/row_op.h>

namespace spool::detail::cpu {
namespace {

/// Whether `number` is one of the values of an integer dtype or bool.
bool is_value_of(DType dtype, const Scalar& number) {
  if (number.is_floating_point()) return false;
  const int64_t above = number.to<int64_t>() >> dtype_traits(dtype).digits;
  return above == 0 || (above == -1 && !is_unsigned(dtype));
}

}  // namespace

// The narrowest dtype that gives the same results as `compute`. Integers wrap alike in any width,
// so that is the output's dtype if it holds every input.
DType RowOp::narrowest_type(DType compute, DType out, const View* const* inputs) const {
  const int first = traits_->takes_mask ? 1 : 0;
  DType type = traits_->is_predicate ? uint8 : out;
  bool is_known = !traits_->is_predicate;
  for (int k = first; k < arity(); ++k) {
    if (is_constant(k)) continue;
    const DType dtype = inputs[k]->dtype;
    if (!std::exchange(is_known, true)) type = dtype == bool_ ? uint8 : dtype;
    const bool fits = is_floating_point(type) ? dtype == type : promote_types(dtype, type) == type;
    if (!fits) return compute;
  }
  if (is_floating_point(compute)) {
    // A kernel of one half may skip the rounding, which a float32 constant needs.
    const bool is_lone_constant = arity() == 1 && is_constant(0);
    return is_half(type) && compute == float32 && !is_lone_constant ? type : compute;
  }
  if (is_floating_point(type) || element_size(type) >= element_size(compute)) return compute;
  for (int k = first; k < arity(); ++k) {
    if (is_constant(k) && !is_value_of(type, constants_[k])) return compute;
  }
  return type;
}

// The last vector overlaps the one before it, so in place it must read its inputs first.
void RowOp::run_with_tail(std::byte* out, const RowInput* inputs, int64_t count,
                          Traffic traffic) const {
  RowInput rest[max_arity];
  bool is_in_place = false;
  for (int k = 0; k < arity(); ++k) {
    rest[k] = advanced(inputs, k, count - row_.lanes);
    is_in_place |= inputs[k].data == out;
  }
  const int64_t size = element_size(types_[0]);
  std::byte* end = out + (count - row_.lanes) * size;
  Splat last;
  if (is_in_place) row_.run(last.bytes, rest, row_.lanes, Traffic::cached);
  row_.run(out, inputs, count & -row_.lanes, traffic);
  if (is_in_place) {
    std::memcpy(end, last.bytes, row_.lanes * size);
  } else {
    row_.run(end, rest, row_.lanes, Traffic::cached);
  }
}

// For a row that is shorter than a vector.
void RowOp::run_padded(std::byte* out, const RowInput* inputs, int64_t count) const {
  Splat padded[max_arity + 1];
  RowInput rest[max_arity];
  for (int k = 0; k < arity(); ++k) {
    rest[k] = inputs[k];
    if (rest[k].mask == 0) continue;
    // Padding with a real element keeps the unused lanes off the slow path for special values.
    padded[k].fill_from(types_[k + 1], rest[k].data);
    std::memcpy(padded[k].bytes, rest[k].data, count * element_size(types_[k + 1]));
    rest[k].data = padded[k].bytes;
  }
  row_.run(padded[max_arity].bytes, rest, row_.lanes, Traffic::cached);
  std::memcpy(out, padded[max_arity].bytes, count * element_size(types_[0]));
}

}  // namespace spool::detail::cpu
