// Note [Checkpointing]
// The function is recorded as usual, so hooks, `grad` and higher derivatives see its whole graph.
// Then the values that only its own entries keep alive are dropped from them. Each result gets one
// more entry, which a pass reaches before any of those. It runs the function again and moves the
// values from the new graph to the old.
//
// An entry that something else refers to, such as a tensor that the function stored, can be reached
// without that step. It keeps its values, and so does all that it depends on.

#include <spool/autograd/entry.h>
#include <spool/autograd/exposure.h>
#include <spool/autograd/history.h>
#include <spool/ops/autocast.h>
#include <spool/ops/derivatives/checkpoint.h>
#include <spool/ops/random/generator.h>
#include <spool/ops/support.h>
#include <spool/runtime/async/engine.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

namespace spool {
namespace detail {
namespace {

using Tensors = std::vector<Tensor>;
using References = std::unordered_map<const void*, int64_t>;

class Recomputation;
using Recomputations = std::vector<std::weak_ptr<const Recomputation>>;

thread_local bool in_second_run = false;
/// Collects the checkpoints that are made inside a function's first run.
thread_local Recomputations* nested_checkpoints = nullptr;

template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value) : variable_(variable), old_(std::exchange(variable, value)) {}
  ~ScopedValue() { variable_ = old_; }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T old_;
};

const Storage* storage_of(const Tensor& x) { return impl_of(x).storage.get(); }

void require_same(bool is_same, const char* what) {
  if (is_same) return;
  fail(
      "checkpoint: in backward the function gave other {} than at first; leave all that it refers "
      "to unchanged until then, and capture local variables by value",
      what);
}

class Recomputation {
 public:
  explicit Recomputation(Recomputable function) : function_(std::move(function)) {}

  Tensors run_first(const Tensors& inputs, Recomputations& nested) {
    std::vector<uint64_t> versions;
    for (const Tensor& input : inputs) {
      const auto is_same = [&](const Tensor& x) {
        return x.defined() && input.defined() && &impl_of(x) == &impl_of(input);
      };
      const size_t first = std::ranges::find_if(inputs, is_same) - inputs.begin();
      inputs_.push_back({first, is_recording({input})});
      versions.push_back(input.defined() ? storage_of(input)->version() : 0);
    }
    const ScopedValue collects(nested_checkpoints, &nested);
    const DrawScope draws(&draws_);
    Tensors results = function_(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].defined() || storage_of(inputs[i])->version() == versions[i]) continue;
      fail(
          "checkpoint: the function wrote to input {}, and so cannot run again; write to a clone()",
          i);
    }
    checksums_ = checksums_of(results);
    return results;
  }

  /// Each of `results` that requires grad has an entry whose one edge leads to the function's.
  void drop_values(const Tensors& results, const Recomputations& nested) {
    References references;
    for (const auto& each : nested) {
      const auto inner = each.lock();
      if (!inner) continue;
      for (const Dropped& value : inner->dropped_) ++references[value.entry.get()];
    }
    const std::vector<Entry*> entries = find_own_entries(results, references);
    for (const Tensor& result : results) {
      if (result.defined()) ++references[storage_of(result)];
    }
    for (Entry* entry : entries) {
      for (const SavedValue& value : entry->saved()) {
        if (value.values.defined()) ++references[storage_of(value.values)];
      }
    }
    // Weights and the like stay, since they cost nothing, and a write to one is then noticed.
    for (size_t place = 0; place < entries.size(); ++place) {
      for (size_t slot = 0; slot < entries[place]->saved().size(); ++slot) {
        Tensor& values = entries[place]->saved()[slot].values;
        if (!values.defined() || storage_of(values)->owners() != references[storage_of(values)])
          continue;
        dropped_.push_back(
            {Ref<Entry>::share(entries[place]), place, slot, values.shape(), values.dtype()});
        --references[storage_of(values)];
        values = Tensor();
      }
    }
  }

  /// The inputs are the values that `step` saved.
  void restore_values(const Step& step) {
    const std::lock_guard lock(mutex_);
    if (dropped_.empty()) return;
    // Queued work would keep the values of the checkpoint before this one alive.
    if (engine::is_in_scope()) engine::drain();
    const Tensors results = run_again(step);
    require_same(checksums_of(results) == checksums_, "results");
    std::vector<Entry*> entries;
    for (const Place& place : places_) {
      const bool is_result = place.parent == no_parent;
      Entry* entry = is_result ? current(results[place.edge]).entry.get()
                               : entries[place.parent]->edges()[place.edge].entry.get();
      require_same(entry != nullptr && place.signature == Signature(*entry), "ops");
      entries.push_back(entry);
    }
    for (const Dropped& value : dropped_) {
      const SavedValue& fresh = entries[value.place]->saved()[value.slot];
      require_same(fresh.values.defined() && shape_of(fresh.values) == value.shape &&
                       fresh.values.dtype() == value.dtype,
                   "shapes or dtypes");
      SavedValue& old = value.entry->saved()[value.slot];
      old.values = fresh.values;
      old.version = fresh.version;
      old.checksum = fresh.checksum;
    }
    dropped_.clear();
    function_ = nullptr;
  }

 private:
  static constexpr size_t no_parent = SIZE_MAX;

  struct Input {
    /// The first input that is the same tensor, since an op may ask whether two are.
    size_t first;
    bool requires_grad;
  };
  struct Signature {
    explicit Signature(Entry& entry)
        : name(entry.name()), edges(entry.edges().size()), saved(entry.saved().size()) {}
    bool operator==(const Signature&) const = default;

    std::string_view name;
    size_t edges, saved;
  };
  /// How to find an entry: by an edge of an earlier place or, with no parent, as a result's.
  struct Place {
    size_t parent, edge;
    Signature signature;
  };
  struct Dropped {
    Ref<Entry> entry;
    size_t place, slot;
    Shape shape;
    DType dtype;
  };

  static std::vector<uint64_t> checksums_of(const Tensors& results) {
    std::vector<uint64_t> checksums;
    for (const Tensor& each : results) checksums.push_back(each.defined() ? checksum_of(each) : 0);
    return checksums;
  }

  /// The entries that can be reached only through `results`. It fills `places_` in the same order.
  std::vector<Entry*> find_own_entries(const Tensors& results, References& references) {
    // Taken from the latest, so that all references to an entry are counted before it comes up.
    std::map<std::pair<uint64_t, Entry*>, Place, std::greater<>> pending;
    const auto follow = [&](const Edge& edge, size_t parent, size_t position) {
      if (!edge.entry || edge.entry->is_leaf()) return;
      ++references[edge.entry.get()];
      pending.emplace(std::pair(edge.entry->sequence(), edge.entry.get()),
                      Place{parent, position, Signature(*edge.entry)});
    };
    for (size_t i = 0; i < results.size(); ++i) {
      if (is_recording({results[i]})) follow(current(results[i]).entry->edges()[0], no_parent, i);
    }
    std::vector<Entry*> entries;
    while (!pending.empty()) {
      const auto next = pending.extract(pending.begin());
      Entry* entry = next.key().second;
      if (entry->owners() != references[entry]) continue;
      for (size_t i = 0; i < entry->edges().size(); ++i)
        follow(entry->edges()[i], entries.size(), i);
      for (const SavedValue& value : entry->saved()) ++references[value.edge.entry.get()];
      entries.push_back(entry);
      places_.push_back(next.mapped());
    }
    return entries;
  }

  Tensors run_again(const Step& step) {
    Tensors inputs;
    for (const auto& [first, requires_grad] : inputs_) {
      const Tensor& values = step.saved(inputs.size());
      inputs.push_back(first < inputs.size() ? inputs[first]
                       : values.defined()    ? values.detach().requires_grad_(requires_grad)
                                             : Tensor());
    }
    const ScopedValue recomputes(in_second_run, true);
    const GradMode recording(true);
    const Autocast autocast(autocast_);
    const DeviceScope device(device_);
    const GeneratorScope generator(seed_);
    const DrawScope draws(&draws_, true);
    return function_(inputs);
  }

  Recomputable function_;
  std::optional<DType> autocast_ = autocast_dtype();
  Device device_ = default_device();
  uint64_t seed_ = default_generator().initial_seed();
  std::vector<uint64_t> draws_;
  std::vector<Input> inputs_;
  std::vector<uint64_t> checksums_;
  std::vector<Place> places_;
  std::vector<Dropped> dropped_;
  /// Passes on several threads may reach the results together.
  std::mutex mutex_;
};

}  // namespace

// It opens no CalledOp, so that an error names the op in the user's function.
Tensors run_checkpointed(Recomputable function, const Tensors& inputs) {
  if (!is_grad_enabled()) return function(inputs);
  const auto recomputation = std::make_shared<Recomputation>(std::move(function));
  Recomputations nested;
  Tensors results = recomputation->run_first(inputs, nested);
  for (Tensor& result : results) {
    if (!is_recording({result})) continue;
    auto rule = [recomputation](Step& step) {
      recomputation->restore_values(step);
      step.add_grad(0, step.take_grad());
    };
    Tensor output = alias(result);
    append_entry("checkpoint", {output}, {result}, inputs, RuleRef(rule));
    result = std::move(output);
  }
  recomputation->drop_values(results, nested);
  for (Tensor& result : results) {
    // The tape would miss a write through another tensor that shares its memory.
    if (is_recording({result}) && !is_sole_owner(result)) result = result.clone();
  }
  if (nested_checkpoints != nullptr) {
    nested_checkpoints->insert(nested_checkpoints->end(), nested.begin(), nested.end());
    nested_checkpoints->push_back(recomputation);
  }
  return results;
}

}  // namespace detail

bool is_recomputing() { return detail::in_second_run; }

}  // namespace spool
