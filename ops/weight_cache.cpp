#include <spool/autograd/grad_mode.h>
#include <spool/ops/weight_cache.h>
#include <spool/runtime/async/task_graph.h>
#include <spool/runtime/fusion/fusion.h>
#include <spool/runtime/launch.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/fork.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <unordered_set>

namespace spool::detail {
namespace {

/// One storage may hold several weights, as a recurrent layer's gates do.
constexpr size_t max_forms_of_a_storage = 16;

struct Request {
  bool is_for(const View& view, const WeightForm& wanted) const {
    return weight.data == view.data && weight.dtype == view.dtype && weight.shape == view.shape &&
           weight.strides == view.strides && form == wanted;
  }

  View weight;
  WeightForm form;
  /// Undefined until the request is repeated.
  Tensor values;
  /// Whether the work that makes the values is known to have succeeded.
  bool is_complete = false;
};

/// Freeing a tensor may take the engine's lock, under which a storage may be freed, which takes the
/// cache's. So requests are spliced out under the cache's lock, and destroyed after it.
using Requests = std::list<Request>;

/// The requests for one storage, since it was last written.
struct Forms final : Annotation {
  ~Forms() override;

  uint64_t version = 0;
  Requests requests;
};

struct Cache {
  void drop(Forms& forms, Requests& dropped) {
    for (const Request& request : forms.requests) {
      if (request.values.defined()) bytes -= request.form.bytes;
    }
    dropped.splice(dropped.end(), forms.requests);
    holders.erase(&forms);
  }

  void drop(Forms& forms, std::string_view name, Requests& dropped) {
    for (auto next = forms.requests.begin(); next != forms.requests.end();) {
      const auto request = next++;
      if (request->form.name != name) continue;
      if (request->values.defined()) bytes -= request->form.bytes;
      dropped.splice(dropped.end(), forms.requests, request);
    }
  }

  int64_t bytes = 0;
  std::unordered_set<Forms*> holders;
  /// Forms that queued work still read when their weight was freed. The next call frees them.
  Requests orphans;
};

constinit std::mutex cache_mutex;
[[maybe_unused]] const int cache_survives_fork = hold_during_fork<cache_mutex>();

Cache& cache() {
  // Never destroyed, since a weight in a static variable may outlive it.
  static auto& all = *new Cache;
  return all;
}

/// Also true if the work that was to write it failed.
bool is_queued(const Tensor& values) {
  return values.defined() && engine::state_of(*impl_of(values).storage) != nullptr;
}

Forms::~Forms() {
  Requests dropped;
  const std::lock_guard lock(cache_mutex);
  cache().drop(*this, dropped);
  // This thread may hold the engine's lock, which freeing a queued tensor would take again.
  if (std::ranges::any_of(dropped, is_queued, &Request::values)) {
    cache().orphans.splice(cache().orphans.end(), dropped);
  }
}

bool may_keep_form(const Tensor& weight, const WeightForm& form) {
  const Storage& storage = *impl_of(weight).storage;
  return !storage.is_exposed() &&
         (form.is_temporary || !is_grad_enabled() || !weight.requires_grad());
}

Request* find(Forms& forms, const View& weight, const WeightForm& form) {
  const auto found = std::ranges::find_if(
      forms.requests, [&](const Request& request) { return request.is_for(weight, form); });
  return found != forms.requests.end() ? &*found : nullptr;
}

void note_first_request(Forms& forms, const View& weight, const WeightForm& form) {
  if (forms.requests.size() == max_forms_of_a_storage) {
    const auto unrepeated = std::ranges::find_if(
        forms.requests, [](const Request& request) { return !request.values.defined(); });
    if (unrepeated == forms.requests.end()) return;
    forms.requests.erase(unrepeated);
  }
  forms.requests.push_back({weight, form, {}});
}

bool has_room_for(const WeightForm& form) { return cache().bytes + form.bytes <= form.limit; }

}  // namespace

Tensor cached_form(const Tensor& weight, const WeightForm& form,
                   const std::function<Tensor()>& make) {
  const TensorImpl& view = impl_of(weight);
  Storage& storage = *view.storage;
  const bool may_keep = may_keep_form(weight, form);
  if (!may_keep && storage.find_annotation<Forms>() == nullptr) return {};
  auto& forms = storage.annotation<Forms>();
  const uint64_t version = storage.version();

  Requests dropped;
  std::unique_lock lock(cache_mutex);
  dropped.swap(cache().orphans);
  if (!may_keep || forms.version != version) {
    cache().drop(forms, dropped);
    forms.version = version;
  }
  if (!may_keep) return {};
  Request* request = find(forms, view, form);
  if (request == nullptr) {
    note_first_request(forms, view, form);
    request = form.is_temporary ? find(forms, view, form) : nullptr;
    if (request == nullptr) return {};
  }
  if (request->values.defined()) {
    request->is_complete = request->is_complete || !is_queued(request->values);
    return request->is_complete ? request->values : Tensor();
  }
  if (!has_room_for(form)) return {};
  lock.unlock();

  const NoGrad no_grad;
  Tensor values = make();
  // A pending form would keep its own weight alive.
  fusion::prepare_to_read("weight cache", *impl_of(values).storage);
  const std::lock_guard again(cache_mutex);
  request = forms.version == version ? find(forms, view, form) : nullptr;
  // A view of the weight would keep its own storage alive.
  if (request != nullptr && !request->values.defined() && has_room_for(form) &&
      !same_storage(values, weight)) {
    cache().holders.insert(&forms);
    cache().bytes += form.bytes;
    request->values = values;
    request->is_complete = !is_queued(values);
  }
  return values;
}

void forget_forms(const Tensor& weight, std::string_view name) {
  auto* forms = impl_of(weight).storage->find_annotation<Forms>();
  if (forms == nullptr) return;
  Requests dropped;
  const std::lock_guard lock(cache_mutex);
  cache().drop(*forms, name, dropped);
}

void forget_forms(std::string_view name) {
  Requests dropped;
  const std::lock_guard lock(cache_mutex);
  dropped.swap(cache().orphans);
  for (Forms* forms : cache().holders) cache().drop(*forms, name, dropped);
}

int64_t weight_cache_bytes() {
  const std::lock_guard lock(cache_mutex);
  return cache().bytes;
}

void empty_weight_cache() {
  Requests dropped;
  const std::lock_guard lock(cache_mutex);
  dropped.swap(cache().orphans);
  while (!cache().holders.empty()) cache().drop(**cache().holders.begin(), dropped);
}

}  // namespace spool::detail

void spool::empty_cache() {
  detail::empty_weight_cache();
  detail::empty_allocator_caches();
}
