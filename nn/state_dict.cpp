#include <spool/autograd/grad_mode.h>
#include <spool/nn/inventory.h>
#include <spool/nn/module.h>
#include <spool/nn/quantizable.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/runtime/launch.h>
#include <spool/runtime/no_init.h>
#include <spool/runtime/unset.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace spool::nn {
namespace {

using namespace detail;

/// An exact entry wins, and then the longest prefix.
std::string new_key(const std::string& key, const std::map<std::string, std::string>& rename) {
  if (const auto exact = rename.find(key); exact != rename.end()) return exact->second;
  for (size_t length = key.size(); length > 0; --length) {
    if (key[length - 1] != '.') continue;
    const auto prefix = rename.find(key.substr(0, length));
    if (prefix != rename.end()) return prefix->second + key.substr(length);
  }
  return key;
}

TensorMap renamed(const TensorMap& state, const std::map<std::string, std::string>& rename) {
  TensorMap result;
  for (const auto& [key, tensor] : state) {
    const std::string name = new_key(key, rename);
    if (result.contains(name)) {
      fail("load_state_dict: after renaming, \"{}\" and another key are both \"{}\"", key, name);
    }
    if (!tensor.defined()) fail("load_state_dict: \"{}\" is an undefined tensor", key);
    result.insert(name, tensor);
  }
  return result;
}

std::string listing(const char* title, const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) {
    text += (text.empty() ? fmt::format("\n  {}: ", title) : ", ") + item;
  }
  return text;
}

const void* storage_of(const Tensor& tensor) { return impl_of(tensor).storage.get(); }

/// Whether two tensors of one shape are equal once they are `dtype`.
bool have_same_values(const Tensor& first, const Tensor& second, DType dtype) {
  const View& one = impl_of(first);
  const View& other = impl_of(second);
  if (one.numel == 0 || (same_storage(first, second) && one.data == other.data &&
                         one.dtype == other.dtype && same_layout(one, other))) {
    return true;
  }
  // A few rows at a time, since a tied embedding may be a large part of the model.
  const auto parts = [](const Tensor& x) {
    constexpr int64_t part_size = 1 << 18;
    if (x.numel() <= part_size) return std::vector{x.detach()};
    return x.detach().split(std::max<int64_t>(part_size / (x.numel() / x.size(0)), 1));
  };
  return std::ranges::equal(parts(first), parts(second), [&](Tensor a, Tensor b) {
    a = a.to(first.device(), dtype);
    b = b.to(first.device(), dtype);
    return ((a == b) | (isnan(a) & isnan(b))).all().item<bool>();
  });
}

/// A tensor of the module, and its value in the state.
struct Load {
  const Member* member;
  Tensor source;
};

/// Why a source of the right shape cannot be loaded, or null.
const char* obstacle(const Tensor& target, const Tensor& source, bool assign) {
  if (is_unset(source)) return "was made under NoInit, and has no values in the state";
  if (!assign) {
    if (source.is_complex() && !target.is_complex()) {
      return "is complex in the state, and not in the module (convert the module with to)";
    }
    return is_unset(target) && target.numel() != 0 && !spans_storage(target)
               ? "is a part of a tensor made under NoInit (set .assign)"
               : nullptr;
  }
  if (!target.is_leaf()) return "was made by a recorded op (store a detach() of it)";
  if (target.requires_grad() && !is_differentiable(source.dtype())) {
    return "requires grad, and is not floating in the state (convert it)";
  }
  return nullptr;
}

/// Throws if a weight has 8 bits on one side only, which `.strict = false` would pass over.
void check_quantization(const std::vector<Member>& members, const TensorMap& state) {
  for (const Member& member : members) {
    const std::string& key = member.key;
    if (state.contains(key)) continue;
    if (state.contains(key + std::string(quantized_suffix))) {
      fail("load_state_dict: \"{}\" has 8 bits in the state; call quantize on the module first",
           key);
    }
    if (!key.ends_with(quantized_suffix)) continue;
    const std::string float_key = key.substr(0, key.size() - quantized_suffix.size());
    if (state.contains(float_key)) {
      fail(
          "load_state_dict: \"{}\" has 8 bits in the module and not in the state; load first "
          "and then call quantize, or list its layer in exclude",
          float_key);
    }
  }
}

/// Whether `member` is a lazy parameter that can take the shape of `source`.
bool takes_shape(const Member& member, const Tensor& source) {
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == -1 || wanted == size; };
  return member.lazy_shape && std::ranges::equal(*member.lazy_shape, source.shape(), fits);
}

/// Gives the lazy parameters among `loads` their shapes, and returns what undoes that.
std::vector<Replacement> take_shapes(const std::vector<Load>& loads) {
  std::vector<Replacement> shaped;
  std::vector<Replacement> placeholders;
  for (const auto& [member, source] : loads) {
    if (!takes_shape(*member, source)) continue;
    const Tensor& leaf = member->tensor;
    shaped.push_back(
        {leaf, allocate("load_state_dict", source.shape(), leaf.dtype(), leaf.device())});
    placeholders.push_back({leaf, leaf.detach()});
  }
  replace_leaves(shaped);
  return placeholders;
}

void copy_values(std::vector<Load> loads) {
  // The state may be the module's own under other keys, which the first copies would overwrite.
  std::unordered_set<const void*> targets;
  for (const Load& load : loads) targets.insert(storage_of(load.member->tensor));
  for (Load& load : loads) {
    if (targets.contains(storage_of(load.source))) load.source = load.source.clone();
  }
  for (const Load& load : loads) load.member->tensor.copy_(load.source);
}

/// The bytes that a module's tensors hold, in ranges that do not overlap.
class ClaimedMemory {
 public:
  /// False if some of the memory of `dense` is claimed already.
  bool claim(const Tensor& dense) {
    if (dense.numel() == 0) return true;
    // Borrowed storages may overlap each other.
    auto& ranges = ends_[impl_of(dense).storage->is_borrowed() ? nullptr : storage_of(dense)];
    const auto [begin, end] = addresses_of(impl_of(dense));
    const auto after = ranges.lower_bound(end);
    if (after != ranges.begin() && std::prev(after)->second > begin) return false;
    ranges.emplace(begin, end);
    return true;
  }

 private:
  std::unordered_map<const void*, std::map<intptr_t, intptr_t>> ends_;
};

void assign_values(const std::vector<Load>& loads, const std::vector<Member>& members) {
  std::unordered_set<const void*> replaced;
  for (const Load& load : loads) replaced.insert(identity(load.member->tensor));
  std::unordered_set<const void*> kept_storages;
  for (const Member& member : members) {
    if (!replaced.contains(identity(member.tensor)))
      kept_storages.insert(storage_of(member.tensor));
  }

  ClaimedMemory claimed;
  std::vector<Replacement> replacements;
  for (const auto& [member, source] : loads) {
    const bool widens = member->is_running_statistic && source.is_floating_point();
    const Tensor data = source.detach().to(member->tensor.device(),
                                           widens ? compute_type(source.dtype()) : source.dtype());
    // Weights that the module does not tie must not share elements, or a step on one would move the
    // other. A buffer shares no storage either, since a write to it counts as a write to all of
    // that.
    const bool is_own = (member->is_parameter ? is_dense(impl_of(data)) : spans_storage(data)) &&
                        !kept_storages.contains(storage_of(data)) && claimed.claim(data);
    replacements.push_back({member->tensor, is_own ? data : data.clone()});
  }
  replace_leaves(replacements);
}

}  // namespace

TensorMap state_dict(ModuleRef module) {
  TensorMap state;
  for (const Member& member : members_of(module)) {
    if (member.is_saved) state.insert(member.key, member.tensor.detach());
  }
  return state;
}

IncompatibleKeys load_state_dict(ModuleRef module, const TensorMap& state,
                                 const LoadOptions& options) {
  const std::vector<Member> members = members_of(module);
  // Only now, since `visit` is the user's code.
  const CalledOp called("load_state_dict");
  TensorMap unused = renamed(state, options.rename);
  check_quantization(members, unused);
  std::vector<Load> loads;
  std::unordered_map<const void*, TensorMap::value_type> found;
  std::vector<std::string> wrong_shapes;
  std::vector<std::string> differing;
  std::vector<std::string> obstacles;
  for (const Member& member : members) {
    if (!member.is_saved || !unused.contains(member.key)) continue;
    const Tensor source = unused.at(member.key);
    unused.erase(member.key);
    const auto [first, is_new] = found.try_emplace(identity(member.tensor), member.key, source);
    const auto& [first_key, first_source] = first->second;
    if (source.shape() != member.tensor.shape() && !takes_shape(member, source)) {
      wrong_shapes.push_back(format_message("{} is {} in the state and {} in the module",
                                            member.key, source.shape(),
                                            member.lazy_shape.value_or(member.tensor.shape())));
    } else if (const char* reason = obstacle(member.tensor, source, options.assign)) {
      obstacles.push_back(fmt::format("{} {}", member.key, reason));
    } else if (is_new) {
      loads.push_back({&member, source});
    } else if (first_source.shape() == source.shape() && !is_unset(first_source) &&
               !have_same_values(first_source, source,
                                 options.assign
                                     ? promote_types(first_source.dtype(), source.dtype())
                                     : member.tensor.dtype())) {
      differing.push_back(
          fmt::format("{} and {} (erase one, or untie them)", first_key, member.key));
    }
  }

  IncompatibleKeys keys = {{}, unused.names()};
  for (const Member& member : members) {
    if (member.is_saved && !found.contains(identity(member.tensor))) {
      keys.missing_keys.push_back(member.key);
    }
  }
  const std::string key_errors =
      listing("missing", keys.missing_keys) + listing("unexpected", keys.unexpected_keys);
  if (!wrong_shapes.empty() || !differing.empty() || !obstacles.empty() ||
      (options.strict && !key_errors.empty())) {
    fail("load_state_dict: the state does not fit the module, which is unchanged{}{}{}{}{}",
         key_errors, listing("misshapen", wrong_shapes),
         listing("tied, but with different values", differing), listing("not loadable", obstacles),
         key_errors.empty() ? "" : "\nSet .rename for keys that moved, or .strict = false");
  }

  const NoGrad no_grad;
  take_shapes(loads);
  options.assign ? assign_values(loads, members) : copy_values(std::move(loads));
  for (const Member& member : members) {
    if (!is_unset(member.tensor)) continue;
    mark_unset(member.tensor,
               fmt::format("\"{}\" was made under NoInit, and load_state_dict had no value for it; "
                           "load it, or initialise it outside that scope",
                           member.key));
  }
  return keys;
}

}  // namespace spool::nn

namespace spool::detail {

std::vector<Replacement> shape_lazy_parameters(nn::ModuleRef module, const TensorMap& state,
                                               const nn::LoadOptions& options) {
  const std::vector<Member> members = members_of(module);
  const TensorMap sources = nn::renamed(state, options.rename);
  std::vector<nn::Load> loads;
  for (const Member& member : members) {
    if (sources.contains(member.key)) loads.push_back({&member, sources.at(member.key)});
  }
  return nn::take_shapes(loads);
}

}  // namespace spool::detail
