#pragma once

#include <cstddef>
#include <cstdint>

namespace spool {

class Tensor;

/// Unchecked access to the elements of a CPU tensor with N axes: `a[i][j]`. It does not keep the
/// tensor alive, and autograd does not record what is written through it.
template <class T, std::size_t N>
class Accessor {
  static_assert(N >= 1, "use item() for a tensor with no axes");

 public:
  int64_t size(int64_t dim) const { return sizes_[dim]; }

  decltype(auto) operator[](int64_t position) const {
    if constexpr (N == 1) {
      return data_[position * strides_[0]];
    } else {
      return Accessor<T, N - 1>(data_ + position * strides_[0], sizes_ + 1, strides_ + 1);
    }
  }

 private:
  friend class Tensor;
  template <class, std::size_t>
  friend class Accessor;

  Accessor(T* data, const int64_t* sizes, const int64_t* strides) : data_(data) {
    for (std::size_t axis = 0; axis < N; ++axis) {
      sizes_[axis] = sizes[axis];
      strides_[axis] = strides[axis];
    }
  }

  T* data_;
  int64_t sizes_[N];
  int64_t strides_[N];
};

}  // namespace spool
