#pragma once

// The tape. It is a graph, not a list: each entry is owned by the tensors that it made and by later
// entries, so a graph that is never run backward frees itself. Sequence numbers give the order.

#include <spool/autograd/record.h>
#include <spool/tensor/errors/origin.h>
#include <spool/tensor/tensor_impl.h>

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace spool::detail {

class ExposureCheck;
struct Output;
struct ViewRule;

/// One output of an entry. With no entry, no gradient is needed.
struct Edge {
  Ref<Entry> entry;
  int32_t output = 0;

  Output& target() const;
};

/// A shared pointer that one thread may set while others read it. It is only ever set to one
/// object, and writers must hold a lock.
template <class T>
class Published {
 public:
  explicit operator bool() const { return get() != nullptr; }
  T* get() const { return pointer_.load(std::memory_order_acquire); }
  T& operator*() const { return *get(); }
  T* operator->() const { return get(); }
  const std::shared_ptr<T>& owner() const { return owner_; }

  void publish(std::shared_ptr<T> object) {
    owner_ = std::move(object);
    pointer_.store(owner_.get(), std::memory_order_release);
  }
  /// The object stays alive for those who are reading it.
  void unpublish() { pointer_.store(nullptr, std::memory_order_release); }

 private:
  std::atomic<T*> pointer_{nullptr};
  std::shared_ptr<T> owner_;
};

/// Where a tensor's `grad()` is kept.
struct GradSlot {
  std::mutex mutex;
  Tensor grad;
  /// A leaf's gradient is laid out as the leaf is, which lets an optimiser make one pass.
  Shape strides;
  DType dtype = float32;
  /// False once the tensor is gone or no longer requires grad.
  bool requires_grad = true;
  /// Unless expired, the message that a pass throws in place of adding to `grad`: see
  /// streaming_backward.h.
  std::weak_ptr<const std::string> accumulate_error;

  // DataParallel uses these fields to keep its ranks in sync.
  /// The tensor, or null once it is destroyed.
  TensorImpl* tensor = nullptr;
  /// An optimiser that updates the tensor, and its storage's version after the last update.
  std::weak_ptr<const void> optimizer;
  uint64_t stepped_version = 0;
  /// Unless expired, `grad` has not been reduced across ranks, and an optimiser rejects it.
  std::weak_ptr<const void> unreduced;
};

/// A tensor's reference to its slot. It clears the slot when the tensor is destroyed, because a
/// gradient made with create_graph leads back to the entry that shares the slot, and the two would
/// never be freed.
class GradOwner final : public RefCounted {
 public:
  const std::shared_ptr<GradSlot> slot = std::make_shared<GradSlot>();

 private:
  void destroy() noexcept override;
};

struct Hooks {
  using Hook = std::function<Tensor(const Tensor&)>;
  using List = std::list<std::shared_ptr<const Hook>>;
  std::mutex mutex;
  List list;
};

struct Output {
  Shape shape;
  Device device;
  DType dtype;
  Published<GradSlot> slot = {};
  Published<Hooks> hooks = {};
};

struct SavedValue {
  /// An alias with no history. The tensor itself could come to own this entry, and so leak it.
  Tensor values;
  uint64_t version = 0;
  /// 0 unless the values were exposed: see Note [Exposed memory].
  uint64_t checksum = 0;
  /// Its history then: `edge`, or this entry's output `own_output`.
  Edge edge;
  int32_t own_output = -1;
};

/// One recorded op, with its arrays and its rule in the same pooled block.
class Entry final : public RefCounted {
 public:
  /// The rules of views and writes only move a gradient. A view's derives from `ViewRule`.
  enum class Kind : uint8_t { op, view, write };

  /// The edges and saved values start empty. A leaf has no rule.
  static Ref<Entry> make(const char* name, TensorList outputs, size_t input_count,
                         size_t saved_count, const RuleRef* rule);

  const char* name() const { return name_; }
  /// The op that the user called, of which this may be a part.
  const Origin& origin() const { return origin_; }
  Kind kind() const { return kind_; }
  bool is_leaf() const { return rule_type_ == nullptr; }
  /// Greater than that of every entry that an edge leads to. A leaf's is 0.
  uint64_t sequence() const { return sequence_; }
  std::span<Output> outputs() { return {reinterpret_cast<Output*>(this + 1), output_count_}; }
  std::span<Edge> edges() { return {after<Edge>(outputs()), input_count_}; }
  std::span<SavedValue> saved() { return {after<SavedValue>(edges()), saved_count_}; }
  bool is_freed() const { return is_freed_; }

  /// Takes the next sequence number, once the edges are set.
  void assign_sequence(Kind kind);
  /// Passes the saved values to a backward pass, and releases them unless they are to be retained.
  /// They come with their history if the pass is being recorded.
  void unpack(Tensor* values, bool retain, bool with_history, ExposureCheck& exposure);
  /// A copy of what is saved now, with no checks.
  std::vector<SavedValue> copy_saved();
  void replay(Step& step) { rule_type_->run(rule(), step); }
  const ViewRule& view_rule() { return *static_cast<const ViewRule*>(rule()); }

 private:
  explicit Entry(const char* name) : name_(name), origin_(current_origin(name)) {}
  ~Entry() = default;
  void destroy() noexcept override;
  void free_now() noexcept;

  template <class Next, class Before>
  static Next* after(std::span<Before> array) {
    return reinterpret_cast<Next*>(array.data() + array.size());
  }
  void* rule() { return reinterpret_cast<std::byte*>(this) + rule_offset_; }

  const char* name_;
  Origin origin_;
  const RuleType* rule_type_ = nullptr;
  uint64_t sequence_ = 0;
  Entry* next_to_free_ = nullptr;
  size_t rule_offset_ = 0;
  uint32_t output_count_ = 0;
  uint32_t input_count_ = 0;
  uint32_t saved_count_ = 0;
  /// Guards the saved values against passes on other threads.
  std::atomic<bool> is_busy_{false};
  bool is_freed_ = false;
  Kind kind_ = Kind::op;
};

inline Output& Edge::target() const { return entry->outputs()[output]; }

}  // namespace spool::detail
