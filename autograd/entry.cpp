#include <spool/autograd/entry.h>
#include <spool/autograd/exposure.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <cstddef>
#include <thread>

namespace spool::detail {
namespace {

SPOOL_THREAD_LOCAL uint64_t last_sequence = 0;
SPOOL_THREAD_LOCAL Entry* pending_free = nullptr;
SPOOL_THREAD_LOCAL bool is_freeing = false;

class SpinGuard {
 public:
  explicit SpinGuard(std::atomic<bool>& is_busy) : is_busy_(is_busy) {
    while (is_busy_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  ~SpinGuard() { is_busy_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& is_busy_;
};

[[noreturn]] void fail_overwritten(const Origin& saver, const Tensor& values) {
  const Origin writer = last_write(*impl_of(values).storage);
  fail(
      "backward: a tensor of shape {} that {} saved for its derivative was overwritten in place "
      "afterwards by {}; write to a clone() of it, or use the out-of-place op{}",
      values.shape(), saver.op, writer.op != nullptr ? writer.op : "another op",
      call_sites({saver, writer}));
}

}  // namespace

void GradOwner::destroy() noexcept {
  Tensor dropped;
  {
    const std::lock_guard lock(slot->mutex);
    slot->requires_grad = false;
    slot->tensor = nullptr;
    dropped = std::move(slot->grad);
  }
  delete this;
}

Ref<Entry> Entry::make(const char* name, TensorList outputs, size_t input_count, size_t saved_count,
                       const RuleRef* rule) {
  constexpr size_t alignment = alignof(std::max_align_t);
  const size_t arrays = sizeof(Entry) + outputs.size() * sizeof(Output) +
                        input_count * sizeof(Edge) + saved_count * sizeof(SavedValue);
  const size_t rule_offset = (arrays + alignment - 1) / alignment * alignment;
  auto* entry =
      new (pool::allocate(rule_offset + (rule != nullptr ? rule->type->size : 0))) Entry(name);
  entry->rule_offset_ = rule_offset;
  entry->output_count_ = static_cast<uint32_t>(outputs.size());
  entry->input_count_ = static_cast<uint32_t>(input_count);
  entry->saved_count_ = static_cast<uint32_t>(saved_count);
  Output* next = entry->outputs().data();
  for (const Tensor& output : outputs) {
    const View& view = impl_of(output);
    new (next++) Output{view.shape, view.device, view.dtype};
  }
  std::uninitialized_default_construct_n(entry->edges().data(), input_count);
  std::uninitialized_default_construct_n(entry->saved().data(), saved_count);
  if (rule != nullptr) {
    rule->type->move(entry->rule(), rule->rule);
    entry->rule_type_ = rule->type;
  }
  return Ref<Entry>::adopt(entry);
}

void Entry::assign_sequence(Kind kind) {
  kind_ = kind;
  // Inputs may come from other threads, which count for themselves.
  for (const Edge& edge : edges()) {
    if (edge.entry) last_sequence = std::max(last_sequence, edge.entry->sequence_);
  }
  sequence_ = ++last_sequence;
}

void Entry::unpack(Tensor* values, bool retain, bool with_history, ExposureCheck& exposure) {
  if (saved_count_ == 0) return;
  const SpinGuard lock(is_busy_);
  if (is_freed_) {
    fail(
        "backward: an earlier pass freed what the tape saved for {}; pass {{.retain_graph = true}} "
        "to that pass, or run the forward computation again{}",
        origin_.op, call_sites({origin_}));
  }
  for (const SavedValue& value : saved()) {
    if (!value.values.defined()) continue;
    const Storage& storage = *known_impl(value.values).storage;
    if (storage.version() != value.version) fail_overwritten(origin_, value.values);
    if (storage.is_exposed() && exposure.has_changed(value.values, value.checksum)) {
      fail(
          "backward: a tensor of shape {} that {} saved for its derivative was overwritten "
          "afterwards, through a pointer, an accessor or memory shared by from_blob or DLPack; "
          "give the op a clone(), or write after backward{}",
          value.values.shape(), origin_.op, call_sites({origin_}));
    }
  }
  for (SavedValue& value : saved()) {
    Tensor& unpacked = *values++;
    if (!value.values.defined()) continue;
    if (with_history) {
      unpacked = alias(value.values);
      const bool is_own = value.own_output >= 0;
      impl_of(unpacked).entry = is_own ? Ref<Entry>::share(this) : value.edge.entry;
      impl_of(unpacked).output = is_own ? value.own_output : value.edge.output;
    } else {
      unpacked = retain ? value.values : std::move(value.values);
    }
    if (!retain) value = {};
  }
  is_freed_ = !retain;
}

std::vector<SavedValue> Entry::copy_saved() {
  const SpinGuard lock(is_busy_);
  return {saved().begin(), saved().end()};
}

// Freeing an entry releases those before it. They queue here, since recursion would overflow the
// stack on a long graph.
void Entry::destroy() noexcept {
  next_to_free_ = std::exchange(pending_free, this);
  if (is_freeing) return;
  is_freeing = true;
  while (pending_free != nullptr)
    std::exchange(pending_free, pending_free->next_to_free_)->free_now();
  is_freeing = false;
}

void Entry::free_now() noexcept {
  const size_t size = rule_offset_ + (is_leaf() ? 0 : rule_type_->size);
  if (!is_leaf()) rule_type_->destroy(rule());
  std::destroy_n(saved().data(), saved_count_);
  std::destroy_n(edges().data(), input_count_);
  std::destroy_n(outputs().data(), output_count_);
  this->~Entry();
  pool::release(this, size);
}

}  // namespace spool::detail
