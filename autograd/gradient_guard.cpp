#include <spool/autograd/gradient_guard.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <string>
#include <unordered_set>

namespace spool::detail {
namespace {

/// Null if every element is finite.
const char* fault_in(const Tensor& grad) {
  if (contains_nan({grad})) return "a NaN";
  return contains_infinity({grad}) ? "an infinity" : nullptr;
}

std::string output_of(const Entry& entry) {
  return entry.is_leaf() ? "a leaf" : format_message("the result of {}", entry.origin().op);
}

std::string call_site(const Entry& entry) {
  return entry.is_leaf() ? "" : call_sites({entry.origin()});
}

/// `last` and the entries that led to it, in the order in which they ran.
std::vector<Entry*> history_of(Entry& last) {
  std::vector<Entry*> entries = {&last};
  std::unordered_set<const Entry*> seen;
  for (size_t next = 0; next < entries.size(); ++next) {
    for (const Edge& edge : entries[next]->edges()) {
      if (edge.entry && seen.insert(edge.entry.get()).second) entries.push_back(edge.entry.get());
    }
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry* a, const Entry* b) { return a->sequence() < b->sequence(); });
  return entries;
}

}  // namespace

void GradientGuard::check_seed(const Tensor& seed) const {
  if (const char* fault = fault_in(seed)) {
    fail("{}: the seed holds {}, which DetectNan refuses; give a finite one", op_, fault);
  }
}

void GradientGuard::begin_step(Entry& entry) {
  step_ = &entry;
  saved_ = entry.copy_saved();
}

void GradientGuard::check_rule_result(const Tensor& grad) const {
  const char* fault = fault_in(grad);
  if (fault == nullptr) return;
  check_forward_pass();
  fail("{}: the derivative of {} made {}, which DetectNan refuses; check that op's inputs{}", op_,
       step_->origin().op, fault, call_site(*step_));
}

void GradientGuard::check_forward_pass() const {
  const auto holds_nan = [](const SavedValue& value) { return contains_nan({value.values}); };
  // A NaN further up that never reached this op was masked on the way.
  if (std::none_of(saved_.begin(), saved_.end(), holds_nan)) return;
  for (Entry* entry : history_of(*step_)) {
    const std::vector<SavedValue> saved = entry == step_ ? saved_ : entry->copy_saved();
    const auto found = std::find_if(saved.begin(), saved.end(), holds_nan);
    if (found == saved.end()) continue;
    fail(
        "{}: {} {} holds a NaN from the forward pass, which DetectNan refuses; run that pass "
        "inside the scope too, to find the first op that meets it{}",
        op_, found->own_output >= 0 ? "the result of" : "an input of", entry->origin().op,
        entry->origin().stack ? call_site(*entry) : "");
  }
}

void GradientGuard::check_sum(const Entry& entry, const Tensor& grad, DType dtype) const {
  if (fault_in(grad.detach().to(dtype)) == nullptr) return;
  fail(
      "{}: the gradient of {} is too large for {} and becomes infinite, which DetectNan refuses; "
      "scale the loss down, or use a wider dtype{}",
      op_, output_of(entry), dtype, call_site(entry));
}

void GradientGuard::check_hooked(const Entry& entry, const Tensor& grad) const {
  if (const char* fault = fault_in(grad)) {
    fail("{}: a hook on {} made {}, which DetectNan refuses; check the hook{}", op_,
         output_of(entry), fault, call_site(entry));
  }
}

void GradientGuard::check_accumulated(const Entry& entry, GradSlot& slot) const {
  const std::lock_guard lock(slot.mutex);
  if (const char* fault = fault_in(slot.grad)) {
    fail(
        "{}: the grad() of {} holds {} once this pass has added to it, which DetectNan refuses; "
        "clear it before the pass",
        op_, output_of(entry), fault);
  }
}

}  // namespace spool::detail
