#pragma once

#include <spool/tensor/accessor.h>
#include <spool/tensor/error.h>
#include <spool/tensor/op_names.h>
#include <spool/tensor/options.h>
#include <spool/tensor/scalar.h>
#include <spool/tensor/tensor_base.h>

#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace spool {

class HookHandle;
class Index;
class Indexed;
class Operand;
class Tensor;
struct ValuesAndIndices;

namespace detail {

struct TensorImpl;

/// Throws if `x` is undefined.
inline TensorImpl& impl_of(const Tensor& x);
/// The same with no check, for a hot path on which `x` has been through `impl_of` already.
inline TensorImpl& known_impl(const Tensor& x);
inline Tensor handle_to(Ref<TensorImpl> impl);
/// Moves a temporary tensor out of `operand`.
inline Tensor take_tensor(Operand& operand);

}  // namespace detail

/// A handle to strided elements on a device. Copying it makes an alias, and `clone` makes a copy.
/// As with a pointer, `const` applies to the handle and not to the elements.
///
/// The members that are ops are explained at their free functions, in ops/.
class Tensor {
 public:
  /// An undefined tensor.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  // Assignment rebinds the handle, so on a temporary it would do nothing and does not compile.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

  bool defined() const { return static_cast<bool>(impl_); }
  Shape shape() const { return base().shape; }
  /// libtorch's name. It is a reference, so that `begin()` and `end()` of two calls make a range.
  const Shape& sizes() const& { return base().shape; }
  Shape sizes() const&& { return shape(); }
  /// In elements. A reversed axis has a negative stride, and a broadcast one has 0.
  Shape strides() const { return base().strides; }
  int64_t size(int64_t dim) const;
  int64_t stride(int64_t dim) const;
  int64_t ndim() const { return base().ndim(); }
  int64_t dim() const { return ndim(); }
  int64_t numel() const { return base().numel; }
  DType dtype() const { return base().dtype; }
  Device device() const { return base().device; }
  /// The dtype and the device, for making another tensor like this one.
  TensorOptions options() const { return {.dtype = dtype(), .device = device()}; }
  bool is_cuda() const { return device().is_cuda(); }
  bool is_contiguous() const { return base().contiguous; }
  bool is_floating_point() const { return spool::is_floating_point(dtype()); }
  bool is_complex() const { return spool::is_complex(dtype()); }
  int64_t element_size() const { return spool::element_size(dtype()); }

  // Reading values. Each of these waits for the work that makes them.

  /// The only element, converted to T, which must be able to hold it.
  template <class T>
  T item() const {
    if constexpr (std::is_unsigned_v<T> && sizeof(T) > 1) {
      return static_cast<T>(unsigned_item(T(-1)));
    } else {
      return item_for(dtype_of<T>).template to<T>();
    }
  }
  /// The elements in row-major order, converted to T.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(numel());
    read_into(values.data(), dtype_of<T>);
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }
  /// The address, on the tensor's device, of the element at index 0 on every axis.
  void* data_ptr() const;
  /// The same for a row-major tensor of T. It throws for any other.
  template <class T>
  T* data_ptr() const {
    return static_cast<T*>(typed_data(dtype_of<T>));
  }
  /// Element access without a copy, for a CPU tensor of T with N axes.
  template <class T, std::size_t N>
  Accessor<T, N> accessor() const& {
    return {static_cast<T*>(accessor_data(dtype_of<T>, N)), base().shape.data(),
            base().strides.data()};
  }
  template <class T, std::size_t N>
  void accessor() && = delete;
  void wait_to_read() const;

  // Autograd.

  bool requires_grad() const;
  Tensor requires_grad_(bool requires_grad = true) const;
  /// Whether no recorded op made this tensor.
  bool is_leaf() const;
  /// The accumulated gradient: undefined until a backward pass reaches this tensor.
  Tensor grad() const;
  /// Replaces the gradient. An undefined tensor clears it.
  void set_grad(const Tensor& grad) const;
  /// Makes backward fill `grad()` although this is not a leaf.
  void retain_grad() const;
  /// Adds this tensor's gradient to each leaf's. Only a tensor of one element needs no `seed`.
  void backward(const Tensor& seed = {}, const BackwardOptions& options = {}) const;
  /// See autograd/hooks.h.
  template <class Hook>
  HookHandle register_hook(Hook hook) const;
  /// The same memory with no history.
  Tensor detach() const;

  // Indexing: see index.h.

  Indexed operator[](const Index& index);
  Indexed operator[](std::initializer_list<Index> indices);
  Indexed operator[](const std::vector<Index>& indices);
  Tensor operator[](const Index& index) const;
  Tensor operator[](std::initializer_list<Index> indices) const;
  Tensor operator[](const std::vector<Index>& indices) const;
  Tensor index(const std::vector<Index>& indices) const;

  // Views.

  Tensor reshape(const Shape& shape) const;
  Tensor view(const Shape& shape) const;
  Tensor reshape_as(const Tensor& other) const { return reshape(other.shape()); }
  Tensor view_as(const Tensor& other) const { return view(other.shape()); }
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  Tensor unflatten(int64_t dim, const Shape& sizes) const;
  Tensor squeeze() const;
  Tensor squeeze(const Dims& dims) const;
  Tensor unsqueeze(int64_t dim) const;
  Tensor t() const;
  Tensor mT() const;
  Tensor real() const;
  Tensor imag() const;
  Tensor transpose(int64_t dim0, int64_t dim1) const;
  Tensor permute(const Dims& dims) const;
  Tensor movedim(const Dims& source, const Dims& destination) const;
  Tensor expand(const Shape& shape) const;
  Tensor expand_as(const Tensor& other) const;
  Tensor broadcast_to(const Shape& shape) const;
  Tensor narrow(int64_t dim, int64_t start, int64_t length) const;
  Tensor slice(int64_t dim = 0, std::optional<int64_t> start = {}, std::optional<int64_t> stop = {},
               int64_t step = 1) const;
  Tensor select(int64_t dim, int64_t index) const;
  Tensor diagonal(int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1) const;
  Tensor unfold(int64_t dim, int64_t size, int64_t step) const;
  std::vector<Tensor> split(int64_t size, int64_t dim = 0) const;
  std::vector<Tensor> split(std::initializer_list<detail::AnyInteger> sizes, int64_t dim = 0) const;
  std::vector<Tensor> split(const std::vector<int64_t>& sizes, int64_t dim = 0) const;
  std::vector<Tensor> chunk(int64_t chunks, int64_t dim = 0) const;
  std::vector<Tensor> unbind(int64_t dim = 0) const;

  // Copies.

  Tensor clone() const;
  Tensor contiguous() const;
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor to(Device device, DType dtype) const;
  Tensor to(const TensorOptions& options) const;
  Tensor type_as(const Tensor& other) const { return to(other.device(), other.dtype()); }
  Tensor cpu() const { return to(Device::cpu()); }
  /// Without an index, a tensor that is on a GPU stays there and any other goes to the first.
  Tensor cuda() const { return is_cuda() ? *this : cuda(0); }
  Tensor cuda(int index) const { return to(Device::cuda(index)); }
  Tensor conj() const;
  Tensor mH() const;
  Tensor repeat(const Shape& repeats) const;
  Tensor tile(const Shape& repeats) const;
  Tensor flip(const Dims& dims) const;
  Tensor tril(int64_t diagonal = 0) const;
  Tensor triu(int64_t diagonal = 0) const;
  Tensor diag(int64_t diagonal = 0) const;
  Tensor roll(const Shape& shifts, const Dims& dims) const;
  Tensor roll(int64_t shift) const;
  Tensor repeat_interleave(int64_t repeats, std::optional<int64_t> dim = {}) const;
  Tensor repeat_interleave(const Tensor& repeats, std::optional<int64_t> dim = {}) const;

  // New tensors with this one's dtype and device.

  Tensor new_zeros(const Shape& shape) const;
  Tensor new_ones(const Shape& shape) const;
  Tensor new_full(const Shape& shape, const Scalar& value) const;

  // Elementwise math. On a temporary these can reuse its memory.

#define SPOOL_DECLARE(name) \
  Tensor name() const&;     \
  Tensor name()&&;          \
  Tensor name##_() const;
  SPOOL_UNARY_OPS(SPOOL_DECLARE)
#undef SPOOL_DECLARE
#define SPOOL_DECLARE(name)                 \
  Tensor name(const Operand& other) const&; \
  Tensor name(const Operand& other)&&;      \
  Tensor name##_(const Operand& other) const;
  SPOOL_BINARY_OPS(SPOOL_DECLARE)
#undef SPOOL_DECLARE
  Tensor add(const Operand& other, const Scalar& alpha) const;
  Tensor sub(const Operand& other, const Scalar& alpha) const;
  Tensor addcmul(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  Tensor addcdiv(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  Tensor angle() const;
  Tensor sgn() const;
  Tensor logit(std::optional<double> eps = {}) const;
  Tensor clamp(const std::optional<Operand>& min, const std::optional<Operand>& max) const;
  Tensor clamp_min(const Operand& min) const;
  Tensor clamp_max(const Operand& max) const;
  Tensor lerp(const Operand& end, const Operand& weight) const;
  Tensor masked_fill(const Tensor& mask, const Operand& value) const;

  // Writes in place. Each returns this tensor.

  Tensor copy_(const Tensor& source) const;
  Tensor fill_(const Operand& value) const;
  Tensor zero_() const;
  Tensor add_(const Operand& other, const Scalar& alpha) const;
  Tensor sub_(const Operand& other, const Scalar& alpha) const;
  Tensor addcmul_(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  Tensor addcdiv_(const Tensor& a, const Tensor& b, const Scalar& value = 1) const;
  Tensor clamp_(const std::optional<Operand>& min, const std::optional<Operand>& max) const;
  Tensor lerp_(const Operand& end, const Operand& weight) const;
  Tensor masked_fill_(const Tensor& mask, const Operand& value) const;
  Tensor index_put_(const std::vector<Index>& indices, const Operand& values,
                    Flag accumulate = false) const;
  Tensor index_add_(int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_copy_(int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_fill_(int64_t dim, const Tensor& index, const Operand& value) const;
  Tensor scatter_(int64_t dim, const Tensor& index, const Operand& source) const;
  Tensor scatter_add_(int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor uniform_(double from = 0, double to = 1) const;
  Tensor normal_(double mean = 0, double std = 1) const;
  Tensor bernoulli_(double p = 0.5) const;
  Tensor& operator+=(const Operand& other) &;
  Tensor& operator-=(const Operand& other) &;
  Tensor& operator*=(const Operand& other) &;
  Tensor& operator/=(const Operand& other) &;
  Tensor& operator%=(const Operand& other) &;
  Tensor& operator&=(const Operand& other) &;
  Tensor& operator|=(const Operand& other) &;
  Tensor& operator^=(const Operand& other) &;

  // Reductions: over every axis, or over `dims`.

#define SPOOL_DECLARE(name)                                  \
  Tensor name() const;                                       \
  Tensor name(const Dims& dims, Flag keepdim = false) const; \
  Tensor name(const Dims& dims, ReduceOptions options) const { return name(dims, options.keepdim); }
  SPOOL_DECLARE(sum)
  SPOOL_DECLARE(mean)
  SPOOL_DECLARE(prod)
  SPOOL_DECLARE(amax)
  SPOOL_DECLARE(amin)
  SPOOL_DECLARE(argmax)
  SPOOL_DECLARE(argmin)
  SPOOL_DECLARE(all)
  SPOOL_DECLARE(any)
  SPOOL_DECLARE(logsumexp)
  SPOOL_DECLARE(count_nonzero)
  SPOOL_DECLARE(nansum)
  SPOOL_DECLARE(nanmean)
#undef SPOOL_DECLARE
  Tensor max() const;
  Tensor min() const;
  Tensor median() const;
  ValuesAndIndices max(detail::AnyInteger dim, Flag keepdim = false) const;
  ValuesAndIndices max(detail::AnyInteger dim, ReduceOptions options) const;
  ValuesAndIndices min(detail::AnyInteger dim, Flag keepdim = false) const;
  ValuesAndIndices min(detail::AnyInteger dim, ReduceOptions options) const;
  ValuesAndIndices median(detail::AnyInteger dim, Flag keepdim = false) const;
  ValuesAndIndices median(detail::AnyInteger dim, ReduceOptions options) const;
  Tensor var() const;
  Tensor var(const Dims& dims, const VarianceOptions& options = {}) const;
  Tensor var(const Dims& dims, Flag unbiased, Flag keepdim) const;
  Tensor std() const;
  Tensor std(const Dims& dims, const VarianceOptions& options = {}) const;
  Tensor std(const Dims& dims, Flag unbiased, Flag keepdim) const;
  Tensor trace() const;
  Tensor norm(double p = 2) const;
  Tensor norm(double p, const Dims& dims, Flag keepdim = false) const;
  Tensor norm(double p, const Dims& dims, ReduceOptions options) const {
    return norm(p, dims, options.keepdim);
  }

  // Along one axis.

  Tensor cumsum(int64_t dim) const;
  Tensor cumprod(int64_t dim) const;
  ValuesAndIndices cummax(int64_t dim) const;
  ValuesAndIndices cummin(int64_t dim) const;
  Tensor logcumsumexp(int64_t dim) const;
  Tensor diff(int64_t n = 1, int64_t dim = -1) const;
  Tensor softmax(int64_t dim) const;
  Tensor log_softmax(int64_t dim) const;
  ValuesAndIndices sort(int64_t dim = -1, Flag descending = false) const;
  Tensor argsort(int64_t dim = -1, Flag descending = false) const;
  ValuesAndIndices topk(int64_t k, const TopkOptions& options = {}) const;
  template <detail::Integer I>
  ValuesAndIndices topk(int64_t k, I dim, Flag largest = true, Flag sorted = true) const;
  Tensor gather(int64_t dim, const Tensor& index) const;
  Tensor index_select(int64_t dim, const Tensor& index) const;
  Tensor index_add(int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_copy(int64_t dim, const Tensor& index, const Tensor& source) const;
  Tensor index_fill(int64_t dim, const Tensor& index, const Operand& value) const;
  Tensor scatter(int64_t dim, const Tensor& index, const Operand& source) const;
  Tensor scatter_add(int64_t dim, const Tensor& index, const Tensor& source) const;

  // Results whose shape depends on the values.

  Tensor masked_select(const Tensor& mask) const;
  Tensor nonzero() const;
  Tensor unique() const;

  // Products.

  Tensor matmul(const Tensor& other) const;
  Tensor dot(const Tensor& other) const;
  Tensor mv(const Tensor& vector) const;
  Tensor mm(const Tensor& other) const;
  Tensor bmm(const Tensor& other) const;
  Tensor outer(const Tensor& other) const;

 private:
  friend class Operand;
  friend detail::TensorImpl& detail::impl_of(const Tensor& x);
  friend detail::TensorImpl& detail::known_impl(const Tensor& x);
  friend Tensor detail::handle_to(detail::Ref<detail::TensorImpl> impl);

  explicit Tensor(detail::Ref<detail::TensorImpl> impl) : impl_(std::move(impl)) {}
  detail::TensorBase& base() const {
    auto* base = impl_.get_as<detail::TensorBase>();
    if (base == nullptr || base->is_unread.load(std::memory_order_acquire)) [[unlikely]]
      read_or_refuse(base);
    return *base;
  }
  [[gnu::cold]] static void read_or_refuse(detail::TensorBase* base);
  [[noreturn]] static void refuse_undefined();
  Scalar item_for(DType wanted) const;
  uint64_t unsigned_item(uint64_t largest) const;
  void read_into(void* values, DType wanted) const;
  void* typed_data(DType wanted) const;
  void* accessor_data(DType wanted, int64_t wanted_ndim) const;

  detail::Ref<detail::TensorImpl> impl_;
};

/// The result of max, min, median, sort and topk along an axis. The indices are int64.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

// A template, so that a brace list in place of `dim` is always the options.
template <detail::Integer I>
ValuesAndIndices Tensor::topk(int64_t k, I dim, Flag largest, Flag sorted) const {
  return topk(k, {.dim = static_cast<int64_t>(dim), .largest = largest, .sorted = sorted});
}

/// A parameter that takes a tensor or a number. It borrows a named tensor, so it must not be
/// stored. Taken by value, it lets the op reuse the memory of a temporary one.
class Operand {
 public:
  Operand(const Tensor& tensor)
      : tensor_(detail::Ref<detail::TensorImpl>::alias_of(tensor.impl_)), borrowed_(true) {}
  Operand(Tensor&& tensor) : tensor_(std::move(tensor)) {}
  Operand(const Scalar& scalar) : scalar_(scalar), is_number_(true) {}
  template <detail::NumberType T>
  Operand(T number) : scalar_(number), is_number_(true) {}
  Operand(const Operand& other)
      : tensor_(other.tensor_), scalar_(other.scalar_), is_number_(other.is_number_) {}
  Operand& operator=(const Operand&) = delete;
  ~Operand() {
    if (borrowed_) tensor_.impl_.forget();
  }

  bool is_tensor() const { return tensor_.defined(); }
  bool is_temporary() const { return is_tensor() && !borrowed_; }
  /// Undefined for a number.
  const Tensor& tensor() const { return tensor_; }
  /// An undefined tensor throws here, inside the op, so that the error can name the op.
  const Scalar& scalar() const {
    if (!is_number_) [[unlikely]]
      Tensor::refuse_undefined();
    return scalar_;
  }

 private:
  friend Tensor detail::take_tensor(Operand& operand);

  Tensor tensor_;
  Scalar scalar_;
  bool borrowed_ = false;
  bool is_number_ = false;
};

namespace detail {

inline Tensor handle_to(Ref<TensorImpl> impl) { return Tensor(std::move(impl)); }
inline Tensor take_tensor(Operand& operand) { return std::move(operand.tensor_); }

struct TensorRef {
  TensorRef(const Tensor& target) : tensor(&target) {}
  const Tensor* tensor;
};

}  // namespace detail

/// A parameter that takes a brace list or a vector of tensors. It borrows them.
class TensorList {
 public:
  TensorList() = default;
  TensorList(std::initializer_list<detail::TensorRef> list)
      : TensorList(std::data(list), list.size()) {}
  TensorList(const std::vector<Tensor>& tensors)
      : items_(tensors.data()), size_(static_cast<uint32_t>(tensors.size())) {}
  TensorList(const detail::TensorRef* refs, std::size_t size)
      : items_(refs), size_(static_cast<uint32_t>(size)), holds_refs_(true) {}

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Tensor& operator[](std::size_t i) const {
    return holds_refs_ ? *static_cast<const detail::TensorRef*>(items_)[i].tensor
                       : static_cast<const Tensor*>(items_)[i];
  }

  struct Iterator {
    const TensorList* list;
    std::size_t position;
    const Tensor& operator*() const { return (*list)[position]; }
    void operator++() { ++position; }
    bool operator==(const Iterator&) const = default;
  };
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size_}; }

 private:
  // Two words, so that it is passed in registers.
  const void* items_ = nullptr;
  uint32_t size_ = 0;
  bool holds_refs_ = false;
};

/// The tensor as PyTorch prints it.
std::string to_string(const Tensor& tensor);
/// The same, with the stream's precision if that was changed or `std::fixed` is set.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace spool
