#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

namespace spool {

/// The most axes that a tensor can have.
inline constexpr int64_t max_ndim = 32;

namespace detail {

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// Takes any integer type, so that `{v.size(), 3}` is not a narrowing error.
struct AnyInteger {
  template <Integer I>
  constexpr AnyInteger(I number) : value(static_cast<int64_t>(number)) {}
  int64_t value;
};

}  // namespace detail

/// A short list of sizes, strides or axes, made from one integer, a brace list or a vector.
class Shape {
 public:
  using value_type = int64_t;

  Shape() = default;
  template <detail::Integer I>
  Shape(I only) : size_(1), inline_{static_cast<int64_t>(only)} {}
  // These delegate, so that the destructor runs if the list is too long.
  Shape(std::initializer_list<detail::AnyInteger> values) : Shape() {
    for (const detail::AnyInteger& each : values) push_back(each.value);
  }
  template <detail::Integer I>
  Shape(const std::vector<I>& values) : Shape() {
    for (const I each : values) push_back(static_cast<int64_t>(each));
  }
  /// `count` copies of `value`.
  static Shape filled(int64_t count, int64_t value) {
    Shape shape;
    for (int64_t i = 0; i < count; ++i) shape.push_back(value);
    return shape;
  }

  Shape(const Shape& other) : size_(other.size_) {
    std::memcpy(inline_, other.inline_, sizeof inline_);
    if (other.spilled_ != nullptr) [[unlikely]]
      spill(other.spilled_);
  }
  Shape(Shape&& other) noexcept { take(other); }
  Shape& operator=(const Shape& other) {
    if (spilled_ != nullptr || other.spilled_ != nullptr) [[unlikely]] {
      return *this = Shape(other);
    }
    if (this == &other) return *this;
    size_ = other.size_;
    std::memcpy(inline_, other.inline_, sizeof inline_);
    return *this;
  }
  Shape& operator=(Shape&& other) noexcept {
    if (this == &other) return *this;
    delete[] spilled_;
    take(other);
    return *this;
  }
  ~Shape() { delete[] spilled_; }

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return spilled_ != nullptr ? spilled_ : inline_; }
  const int64_t* data() const { return spilled_ != nullptr ? spilled_ : inline_; }
  int64_t* begin() { return data(); }
  int64_t* end() { return data() + size_; }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + size_; }
  /// Unchecked, as in std::vector; `Tensor::size(dim)` checks and counts from the end.
  int64_t& operator[](int64_t position) { return data()[position]; }
  int64_t operator[](int64_t position) const { return data()[position]; }
  int64_t& back() { return data()[size_ - 1]; }
  int64_t back() const { return data()[size_ - 1]; }

  void push_back(int64_t value) {
    if (size_ >= inline_capacity) [[unlikely]]
      make_room();
    data()[size_++] = value;
  }
  void insert(int64_t position, int64_t value) {
    push_back(value);
    for (int64_t i = size_ - 1; i > position; --i) std::swap((*this)[i], (*this)[i - 1]);
  }
  void erase(int64_t position) {
    for (int64_t i = position + 1; i < size_; ++i) (*this)[i - 1] = (*this)[i];
    --size_;
  }

  operator std::vector<int64_t>() const { return {begin(), end()}; }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.size_ != b.size_) return false;
    for (int64_t i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  static constexpr int64_t inline_capacity = 6;

  void spill(const int64_t* values);
  void make_room();
  void take(Shape& other) {
    size_ = std::exchange(other.size_, 0);
    spilled_ = std::exchange(other.spilled_, nullptr);
    std::memcpy(inline_, other.inline_, sizeof inline_);
  }

  int64_t size_ = 0;
  int64_t* spilled_ = nullptr;  // holds max_ndim values, once the inline ones have run out
  int64_t inline_[inline_capacity] = {};
};

/// A list of axes. Negative ones count from the end.
using Dims = Shape;

/// Exactly a bool, so that `sum(0, 1)` cannot be read as keepdim.
class Flag {
 public:
  template <std::same_as<bool> B>
  constexpr Flag(B value) : value_(value) {}
  constexpr operator bool() const { return value_; }

 private:
  bool value_;
};

/// Such as "[2, 3]".
std::string to_string(const Shape& shape);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);

}  // namespace spool
