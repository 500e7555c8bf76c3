#include <spool/autograd/history.h>
#include <spool/distributed/fingerprint.h>
#include <spool/distributed/shared_leaves.h>
#include <spool/nn/optim/core.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/tensor_impl.h>

#include <algorithm>
#include <map>
#include <unordered_set>

namespace spool::detail {
namespace {

using Slots = std::vector<std::weak_ptr<GradSlot>>;

/// The gradient of each shared leaf, as it was when it had been summed.
auto& summed_gradients() {
  // Never destroyed, since its tensors must not be freed after their allocator.
  static auto* const sums = new std::map<std::weak_ptr<GradSlot>, TensorVersion, std::owner_less<>>;
  return *sums;
}

void erase_expired(auto& by_slot) {
  std::erase_if(by_slot, [](const auto& entry) { return entry.first.expired(); });
}

/// Undefined if the leaf is gone or frozen, or is a parameter of a DataParallel.
Tensor outside_leaf(GradSlot& slot) {
  const std::lock_guard lock(slot.mutex);
  if (slot.tensor == nullptr || !slot.requires_grad || !slot.accumulate_error.expired()) return {};
  return handle_to(Ref<TensorImpl>::share(slot.tensor));
}

Tensor outside_leaf(const std::weak_ptr<GradSlot>& weak) {
  const std::shared_ptr<GradSlot> slot = weak.lock();
  Tensor leaf = slot ? outside_leaf(*slot) : Tensor();
  return leaf.defined() && leaf.is_leaf() ? leaf : Tensor();
}

Slots outside_leaves_of(const Tensor& loss) {
  Slots leaves;
  if (!loss.defined() || !loss.requires_grad()) return leaves;
  std::vector<Entry*> unvisited{current(loss).entry.get()};
  std::unordered_set<const Entry*> seen;
  while (!unvisited.empty()) {
    Entry& entry = *unvisited.back();
    unvisited.pop_back();
    const Tensor leaf = entry.is_leaf() ? outside_leaf(*entry.outputs()[0].slot) : Tensor();
    if (leaf.defined() && leaf.is_leaf()) leaves.emplace_back(impl_of(leaf).grad_owner->slot);
    for (const Edge& edge : entry.edges()) {
      if (edge.entry && seen.insert(edge.entry.get()).second) unvisited.push_back(edge.entry.get());
    }
  }
  return leaves;
}

/// The number of `leaf` among its optimiser's parameters, from 1, or 0 if it has no optimiser.
uint64_t number_in_optimizer(const Tensor& leaf) {
  const auto owner = grad_slot_of(leaf).optimizer.lock();
  if (!owner) return 0;
  uint64_t number = 0;
  for (const auto& group : static_cast<const OptimizerCore*>(owner.get())->groups) {
    for (const OptimizerCore::Slot& slot : group.slots) {
      ++number;
      if (&impl_of(slot.parameter) == &impl_of(leaf)) return number;
    }
  }
  return number;
}

/// Whether the size of one axis, or the product of the first few, equals `samples`.
bool has_sample_axis(const Tensor& leaf, double samples) {
  double leading = 1;
  return leaf.numel() != 1 && std::ranges::any_of(leaf.shape(), [&](int64_t length) {
           leading *= static_cast<double>(length);
           return static_cast<double>(length) == samples || leading == samples;
         });
}

}  // namespace

size_t SharedLeaves::find_outside(const Tensor& loss, double samples) {
  std::erase_if(known_, [](const auto& slot) { return !outside_leaf(slot).defined(); });
  erase_expired(first_passes_);
  outside_.clear();
  infos_.clear();
  std::map<const GradSlot*, size_t> index_of;
  const auto describe = [&](const std::weak_ptr<GradSlot>& slot, bool is_known) -> LeafInfo& {
    const auto [place, is_new] = index_of.emplace(slot.lock().get(), outside_.size());
    if (is_new) {
      const Tensor leaf = outside_leaf(slot);
      outside_.push_back(slot);
      const uint64_t values = fingerprint(leaf);
      const FirstPass& first = first_passes_.try_emplace(slot, FirstPass{values}).first->second;
      const uint64_t number = number_in_optimizer(leaf);
      infos_.push_back({.fingerprint = std::max<uint64_t>(mix(values, number), 1),
                        .numel = leaf.numel(),
                        .has_sample_axis = !is_known && has_sample_axis(leaf, samples),
                        .is_trained = is_known || number != 0,
                        .was_written = values != first.fingerprint,
                        .began_on_all = first.is_on_all});
    }
    return infos_[place->second];
  };
  for (const auto& slot : known_) describe(slot, true);
  for (const auto& slot : outside_leaves_of(loss)) describe(slot, false).is_used = true;
  return outside_.size();
}

std::vector<Tensor> SharedLeaves::match(const char* op, const Collective& collective,
                                        size_t max_count) {
  infos_.resize(max_count);
  const std::vector<LeafInfo> all = collective.gather(infos_);

  // The nth leaf with some fingerprint on one rank is the nth with it on another.
  std::map<std::pair<uint64_t, int>, std::vector<size_t>> matches;
  std::map<uint64_t, int> occurrences;
  for (size_t i = 0; i < all.size(); ++i) {
    if (i % max_count == 0) occurrences.clear();
    if (const uint64_t values = all[i].fingerprint; values != 0) {
      matches[{values, occurrences[values]++}].push_back(i);
    }
  }

  std::map<size_t, size_t> own_by_first;
  for (const auto& [values, places] : matches) {
    const auto any = [&, &list = places](const auto& holds) {
      return std::ranges::any_of(list, [&](size_t i) { return holds(all[i]); });
    };
    const bool is_on_all = std::ssize(places) == job().size;
    const bool may_be_input = !any([](const LeafInfo& leaf) { return !leaf.has_sample_axis; });
    const bool is_trained =
        any([](const LeafInfo& leaf) { return leaf.is_trained && leaf.is_used; });
    const bool is_trained_by_hand = any([](const LeafInfo& leaf) {
      return leaf.is_used && leaf.was_written && (leaf.began_on_all || !leaf.has_sample_axis);
    });
    if (is_on_all) {
      const size_t own = places[job().rank] % max_count;
      if (!infos_[own].was_written) first_passes_.at(outside_[own]).is_on_all = true;
      if (!may_be_input) own_by_first[places[0]] = own;
    }
    if (is_on_all ? is_trained && may_be_input
                  : is_trained_by_hand || (is_trained && !may_be_input)) {
      fail(
          "{}: rank {} trains a leaf of {} elements that is outside the module, and {}; name a "
          "shared one in the module's visit, and take the gradient of a rank's own with grad()",
          op, places[0] / max_count, all[places[0]].numel,
          is_on_all ? "it may be shared or have a part for each sample"
                    : "not every rank uses one with the same values");
    }
  }

  known_.clear();
  std::vector<Tensor> shared;
  for (const auto& [first, own] : own_by_first) {
    known_.push_back(outside_[own]);
    shared.push_back(outside_leaf(outside_[own]));
  }
  return shared;
}

void SharedLeaves::note_summed_gradients() {
  erase_expired(summed_gradients());
  for (const auto& slot : known_) {
    const Tensor leaf = outside_leaf(slot);
    if (leaf.defined()) summed_gradients()[slot] = TensorVersion(leaf.grad());
  }
}

bool SharedLeaves::is_summed_gradient(const Tensor& x) {
  return std::ranges::any_of(summed_gradients(),
                             [&](const auto& entry) { return entry.second.matches(x); });
}

}  // namespace spool::detail
