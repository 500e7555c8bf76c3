#pragma once

// Lines as packs of 16 bytes, which are widened only in registers.

#include <spool/backends/cuda/kernels/elements.h>

#include <cstdint>
#include <type_traits>

namespace spool::detail::gpu {

/// The place of one pack. At either end of a line some of its elements may be missing.
template <int Width>
struct Chunk {
  static constexpr unsigned all = (1U << Width) - 1;

  /// The offset of its first element in the tensor, and along the line.
  int64_t at;
  int64_t position;
  int64_t step = 1;
  /// A bit for each element that is there, and how many they are.
  unsigned mask = all;
  int count = Width;

  /// The first `count` elements from `at`.
  SPOOL_DEVICE static Chunk first(int count, int64_t at, int64_t position = 0, int64_t step = 1) {
    return {at, position, step, (1U << count) - 1, count};
  }

  SPOOL_DEVICE bool has(int i) const { return (mask >> i & 1U) != 0; }
  /// The same elements of a vector that runs along the line and begins at offset `start`.
  SPOOL_DEVICE Chunk in_vector(int64_t start = 0) const {
    return {start + position, position, 1, mask, count};
  }
  /// Whether vector instructions can move it.
  template <class Vector, class S>
  SPOOL_DEVICE bool is_aligned(const S* data) const {
    if (Width == 1) return true;
    return step == 1 && mask == all &&
           reinterpret_cast<uintptr_t>(data + at) % alignof(Vector) == 0;
  }
};

/// The chunks of `length` elements, `step` apart. Those of a row begin at multiples of Width in the
/// tensor, so that all but the first and last are aligned whatever the length. Addresses play no
/// part, so they cannot change the order of a sum.
template <int Width>
class Line {
 public:
  SPOOL_DEVICE Line(int64_t start, int64_t length, int64_t step = 1)
      : start_(start),
        length_(length),
        step_(step),
        shift_(step == 1 ? static_cast<int>(start & (Width - 1)) : 0) {}

  /// The most chunks that a row has, among neighbours of this length.
  static constexpr int64_t most_chunks(int64_t length) {
    return divide_up(length + (length % Width == 0 ? 0 : Width - 1), Width);
  }

  SPOOL_DEVICE int64_t size() const { return divide_up(shift_ + length_, Width); }
  SPOOL_DEVICE Chunk<Width> operator[](int64_t index) const {
    const int64_t position = index * Width - shift_;
    const int begin = index == 0 ? shift_ : 0;
    const int end = pack_count<Width>(length_ - position);
    return {start_ + position * step_, position, step_, (1U << end) - (1U << begin), end - begin};
  }

 private:
  int64_t start_, length_, step_;
  int shift_;
};

/// The pack of `element(i)`.
template <int Width, class Element>
SPOOL_DEVICE auto make_pack(const Element& element) {
  Pack<decltype(element(0)), Width> pack;
  SPOOL_UNROLL
  for (int i = 0; i < Width; ++i) pack[i] = element(i);
  return pack;
}

/// A pack as it lies in memory. Halves stay paired in words until they are used, so that a load is
/// one instruction, which the thread need not wait for before it starts the next.
template <class S, int Width>
struct Stored {
  static constexpr bool is_paired = sizeof(S) == 2 && Width > 1;
  using Words = std::conditional_t<is_paired, Pack<uint32_t, (Width + 1) / 2>, Pack<S, Width>>;

  Words words;

  SPOOL_DEVICE Widened<S> operator[](int i) const { return widen(get(i)); }
  SPOOL_DEVICE Pack<Widened<S>, Width> widened() const {
    return make_pack<Width>([&](int i) { return (*this)[i]; });
  }

  SPOOL_DEVICE S get(int i) const {
    if constexpr (is_paired) {
      S half;
      half.bits = static_cast<uint16_t>(words[i / 2] >> (i % 2 * 16));
      return half;
    } else {
      return words[i];
    }
  }
  /// The element must be zero so far.
  SPOOL_DEVICE void put(int i, S value) {
    if constexpr (is_paired) {
      words[i / 2] |= uint32_t{value.bits} << (i % 2 * 16);
    } else {
      words[i] = value;
    }
  }
};

// Inlined, these two would make the kernels twice as large, and take registers from the usual path.

template <class S, int Width>
SPOOL_DEVICE_CALL Stored<S, Width> load_elements(const S* data, int64_t at, int64_t step,
                                                 unsigned mask) {
  Stored<S, Width> stored{};
  SPOOL_UNROLL
  for (int i = 0; i < Width; ++i) {
    if ((mask >> i & 1U) != 0) stored.put(i, data[at + i * step]);
  }
  return stored;
}

template <class S, int Width>
SPOOL_DEVICE_CALL void store_elements(S* data, int64_t at, int64_t step, unsigned mask,
                                      Stored<S, Width> stored) {
  SPOOL_UNROLL
  for (int i = 0; i < Width; ++i) {
    if ((mask >> i & 1U) != 0) data[at + i * step] = stored.get(i);
  }
}

/// Missing elements are zero.
template <class S, int Width>
SPOOL_DEVICE Stored<S, Width> load_chunk(const S* data, const Chunk<Width>& chunk) {
  using Words = typename Stored<S, Width>::Words;
  if (chunk.template is_aligned<Words>(data)) return {load_aligned<Words>(data + chunk.at)};
  return load_elements<S, Width>(data, chunk.at, chunk.step, chunk.mask);
}

template <class S, class T, int Width>
SPOOL_DEVICE void store_chunk(S* data, const Chunk<Width>& chunk, const Pack<T, Width>& values) {
  Stored<S, Width> stored{};
  SPOOL_UNROLL
  for (int i = 0; i < Width; ++i) stored.put(i, convert<S>(values[i]));
  if (chunk.template is_aligned<Pack<S, Width>>(data)) {
    store_aligned(data + chunk.at, stored.words);
  } else {
    store_elements(data, chunk.at, chunk.step, chunk.mask, stored);
  }
}

/// An optional operand that is read and written as T, and has one of the dtypes in `Set`.
template <class T, class Set>
class MixedArray {
 public:
  MixedArray() = default;
  explicit MixedArray(T* data) : data_(data) {}
  static MixedArray input(const Operands& operands, size_t i) {
    return operands.has_in(i) ? MixedArray(operands.op, operands.in(i)) : MixedArray();
  }
  static MixedArray output(const Operands& operands, size_t i) {
    return operands.has_out(i) ? MixedArray(operands.op, operands.out(i)) : MixedArray();
  }

  constexpr bool is_present() const { return data_ != nullptr; }

  SPOOL_DEVICE T get(int64_t i, T if_absent = 0) const {
    if (!is_present()) return if_absent;
    return dispatch<Set>("", dtype_, [&]<class S>() { return convert<T>(as<S>()[i]); });
  }
  SPOOL_DEVICE void set(int64_t i, T value) const {
    if (is_present()) dispatch<Set>("", dtype_, [&]<class S>() { as<S>()[i] = convert<S>(value); });
  }

  template <int Width>
  SPOOL_DEVICE Pack<T, Width> load(const Chunk<Width>& chunk, T if_absent = 0) const {
    if (!is_present()) return make_pack<Width>([&](int) { return if_absent; });
    return dispatch<Set>("", dtype_,
                         [&]<class S>() { return load_chunk(as<S>(), chunk).widened(); });
  }
  template <int Width>
  SPOOL_DEVICE void store(const Chunk<Width>& chunk, const Pack<T, Width>& values) const {
    dispatch<Set>("", dtype_, [&]<class S>() { store_chunk(as<S>(), chunk, values); });
  }

 private:
  MixedArray(const char* op, const View& view) : data_(view.data), dtype_(view.dtype) {
    require_dtype<Set>(op, dtype_);
  }

  template <class S>
  SPOOL_DEVICE S* as() const {
    return static_cast<S*>(data_);
  }

  void* data_ = nullptr;
  DType dtype_ = dtype_of<T>;
};

/// Of any dtype that widens to T.
template <class T>
using WidensTo = MixedArray<
    T, std::conditional_t<std::is_same_v<T, float>, UnionOf<TypeSet<T>, HalfTypes>, TypeSet<T>>>;

/// Of S, or of what that widens to.
template <class S, class T = Widened<S>>
using SameOrWider =
    MixedArray<T, std::conditional_t<std::is_same_v<S, T>, TypeSet<T>, TypeSet<S, T>>>;

}  // namespace spool::detail::gpu
