#pragma once

#include <spool/tensor/tensor.h>

#include <optional>
#include <vector>

namespace spool {

/// An open end of a Slice, or an absent bound of clamp.
inline constexpr std::nullopt_t none = std::nullopt;

/// Python's `start:stop:step`. `Slice()` is the whole axis, and `Slice(2)` is `2:`.
struct Slice {
  explicit Slice(std::optional<int64_t> from = none, std::optional<int64_t> to = none,
                 int64_t by = 1)
      : start(from), stop(to), step(by) {}

  std::optional<int64_t> start;
  std::optional<int64_t> stop;
  int64_t step;
};

namespace detail {
struct Ellipsis {};
struct NewAxis {};
}  // namespace detail

/// Stands for as many whole axes as the other indices do not cover.
inline constexpr detail::Ellipsis ellipsis;
/// Inserts an axis of size 1.
inline constexpr detail::NewAxis newaxis;

/// One item between the brackets. Integers, slices, `ellipsis` and `newaxis` give a view. An
/// integer tensor or a bool mask gives a copy, placed by NumPy's rules.
class Index {
 public:
  enum class Kind { integer, slice, ellipsis, newaxis, tensor };

  template <detail::Integer I>
  Index(I position) : kind_(Kind::integer), position_(static_cast<int64_t>(position)) {}
  Index(const Slice& slice) : kind_(Kind::slice), slice_(slice) {}
  Index(detail::Ellipsis) : kind_(Kind::ellipsis) {}
  Index(detail::NewAxis) : kind_(Kind::newaxis) {}
  Index(const Tensor& tensor) : kind_(Kind::tensor), tensor_(tensor) {}

  Kind kind() const { return kind_; }
  int64_t position() const { return position_; }
  const Slice& slice() const { return slice_; }
  const Tensor& tensor() const { return tensor_; }

 private:
  Kind kind_;
  int64_t position_ = 0;
  Slice slice_;
  Tensor tensor_;
};

/// What `X[...]` returns: the selected tensor.
///
/// While it is a temporary, `=`, `+=` and the like write through to X. Once it has a name it acts
/// as a plain Tensor, and `=` rebinds it.
class Indexed : public Tensor {
 public:
  Indexed(const Indexed&) = default;
  Indexed(Indexed&&) noexcept = default;
  ~Indexed() = default;

  void operator=(const Operand& value) &&;
  void operator=(const Tensor& value) &&;
  void operator=(const Indexed& value) &&;
  Indexed& operator=(const Tensor& other) &;
  Indexed& operator=(const Indexed& other) &;

#define SPOOL_DECLARE(op)                       \
  void operator op(const Operand& value)&&;     \
  Indexed& operator op(const Operand& value)& { \
    Tensor::operator op(value);                 \
    return *this;                               \
  }
  SPOOL_DECLARE(+=)
  SPOOL_DECLARE(-=)
  SPOOL_DECLARE(*=)
  SPOOL_DECLARE(/=)
  SPOOL_DECLARE(%=)
  SPOOL_DECLARE(&=)
  SPOOL_DECLARE(|=)
  SPOOL_DECLARE(^=)
#undef SPOOL_DECLARE

  // On a temporary copy these note that a write would be lost, as in `X[mask][0] = v`.
#define SPOOL_DECLARE(Indices)                                                         \
  Indexed operator[](Indices indices)&& { return chain(Tensor::operator[](indices)); } \
  Indexed operator[](Indices indices)& { return Tensor::operator[](indices); }         \
  Tensor operator[](Indices indices) const& { return Tensor::operator[](indices); }
  SPOOL_DECLARE(const Index&)
  SPOOL_DECLARE(std::initializer_list<Index>)
  SPOOL_DECLARE(const std::vector<Index>&)
#undef SPOOL_DECLARE

 private:
  friend class Tensor;

  Indexed(const Tensor& source, const Index* indices, std::size_t count);
  Indexed chain(Indexed next) const {
    next.inside_copy_ = inside_copy_ || is_copy_;
    return next;
  }
  void write(const Operand& value) const;
  void update(Tensor (Tensor::*op)(const Operand&) const, const Operand& value) const;

  // A view can be written as it is. A copy knows its source until it is read.
  bool is_copy_ = false;
  bool inside_copy_ = false;
};

}  // namespace spool
