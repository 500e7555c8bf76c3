#pragma once

#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/formula_traits.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace spool::detail::cpu {

/// One value in every lane.
struct alignas(vector_bytes) Splat {
  template <class T>
  void fill(T value) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    // Whole words, so that this is a few wide stores.
    uint64_t word = 0;
    std::memcpy(&word, &value, sizeof(T));
    word *= UINT64_MAX / (UINT64_MAX >> (64 - 8 * sizeof(T)));  // a 1 at the start of each lane
    const uint64_t words[] = {word, word, word, word, word, word, word, word};
    std::memcpy(bytes, words, vector_bytes);
  }
  void fill(DType dtype, const Scalar& value) {
    dispatch(dtype, [&]<class T>() { fill(value.to<T>()); });
  }
  void fill_from(DType dtype, const std::byte* element) {
    dispatch_size(dtype, [&]<class T>() { fill(read<T>(element)); });
  }

  template <class T>
  static T read(const std::byte* element) {
    T value;
    std::memcpy(&value, element, sizeof value);
    return value;
  }

  std::byte bytes[vector_bytes];
};

/// A formula, with the kernel that suits its operands' dtypes, for packed rows of any length. Slot
/// 0 is the output and slot k + 1 is input k.
class RowOp {
 public:
  static constexpr int max_arity = kernel::Map::max_arity;

  /// It looks at the operands' dtypes, and at the value of an input that has one element.
  RowOp(const kernel::Map& map, const Operands& operands)
      : traits_(&formula::traits_of(map.formula)) {
    const View* inputs[max_arity] = {};
    for (int k = 0; k < arity(); ++k) {
      if (!operands.has_in(k) || (!traits_->reads_integers && !is_floating_point(map.compute))) {
        constants_[k] = map.constants[k];
      } else if (const View& in = operands.in(k); in.numel == 1) {
        constants_[k] = read_scalar(in.dtype, in.data);
      } else {
        inputs[k] = &in;
      }
      is_constant_[k] = inputs[k] == nullptr;
    }
    DType type = element_size(map.compute) == 1
                     ? map.compute
                     : narrowest_type(map.compute, operands.out().dtype, inputs);
    row_ = vector_kernel(map.formula, type);
    if (row_.run == nullptr) {
      type = map.compute;
      row_ = row_kernel(map.formula, type);
    }
    std::fill_n(types_, arity() + 1, type);
    if (traits_->is_predicate) types_[0] = bool_;
    if (traits_->takes_mask) types_[1] = bool_;
    widens_ = is_half(type) && !traits_->takes_mask;
  }

  int arity() const { return traits_->arity; }
  int64_t lanes() const { return row_.lanes; }
  /// What the kernel reads or writes in this slot.
  DType type(int slot) const { return types_[slot]; }
  /// Whether it can use elements of `dtype` there. A bool is a byte of 0 or 1.
  bool takes(int slot, DType dtype) const {
    return dtype == types_[slot] || (slot > 0 && dtype == bool_ && element_size(types_[slot]) == 1);
  }

  bool is_constant(int k) const { return is_constant_[k]; }
  const Scalar& value(int k) const { return constants_[k]; }
  RowInput constant(int k, Splat& splat) const {
    splat.fill(widens_ ? float32 : types_[k + 1], constants_[k]);
    return {splat.bytes, 0};
  }

  /// An input that is broadcast along the row.
  RowInput repeated(int k, const std::byte* element, Splat& splat) const {
    if (widens_) {
      splat.fill(read_scalar(types_[k + 1], element).to<float>());
    } else {
      splat.fill_from(types_[k + 1], element);
    }
    return {splat.bytes, 0};
  }

  /// Input k, from `count` elements further on.
  RowInput advanced(const RowInput* inputs, int k, int64_t count) const {
    return {inputs[k].data + (count & inputs[k].mask) * element_size(types_[k + 1]),
            inputs[k].mask};
  }

  /// An input may be exactly the output.
  void run(std::byte* out, const RowInput* inputs, int64_t count, Traffic traffic) const {
    if ((count & (row_.lanes - 1)) == 0) return row_.run(out, inputs, count, traffic);
    if (count < row_.lanes) return run_padded(out, inputs, count);
    run_with_tail(out, inputs, count, traffic);
  }

 private:
  static Scalar read_scalar(DType dtype, const std::byte* element) {
    return dispatch(dtype, [&]<class T>() { return Scalar(Widened<T>{Splat::read<T>(element)}); });
  }

  DType narrowest_type(DType compute, DType out, const View* const* inputs) const;
  void run_with_tail(std::byte* out, const RowInput* inputs, int64_t count, Traffic traffic) const;
  void run_padded(std::byte* out, const RowInput* inputs, int64_t count) const;

  const formula::Traits* traits_;
  RowKernel row_;
  /// The elements are halves, but the constants are float32.
  bool widens_ = false;
  bool is_constant_[max_arity] = {};
  DType types_[max_arity + 1] = {};
  Scalar constants_[max_arity];
};

}  // namespace spool::detail::cpu
