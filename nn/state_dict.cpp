#include <spool/autograd/grad_mode.h>
#include <spool/nn/inventory.h>
#include <spool/nn/module.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/memory/storage.h>
#include <spool/tensor/tensor_impl.h>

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

/// Whether either source would leave the same values in `target`.
bool load_same_values(const Tensor& target, const Tensor& first, const Tensor& second) {
  const Tensor a = first.detach().type_as(target);
  const Tensor b = second.detach().type_as(target);
  return ((a == b) | (isnan(a) & isnan(b))).all().item<bool>();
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
  std::vector<std::pair<Tensor, Tensor>> copies;
  std::unordered_map<const void*, TensorMap::value_type> found;
  std::vector<std::string> wrong_shapes;
  std::vector<std::string> differing;
  for (const Member& member : members) {
    if (!member.is_saved || !unused.contains(member.key)) continue;
    const Tensor source = unused.at(member.key);
    unused.erase(member.key);
    const auto [first, is_new] = found.try_emplace(identity(member.tensor), member.key, source);
    const auto& [first_key, first_source] = first->second;
    if (source.shape() != member.tensor.shape()) {
      wrong_shapes.push_back(format_message("{} is {} in the state and {} in the module",
                                            member.key, source.shape(), member.tensor.shape()));
    } else if (is_new) {
      copies.emplace_back(member.tensor, source);
    } else if (first_source.shape() == source.shape() &&
               !load_same_values(member.tensor, first_source, source)) {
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
  if (!wrong_shapes.empty() || !differing.empty() || (options.strict && !key_errors.empty())) {
    fail("load_state_dict: the state does not fit the module, which is unchanged{}{}{}{}",
         key_errors, listing("misshapen", wrong_shapes),
         listing("tied, but with different values", differing),
         key_errors.empty() ? "" : "\nSet .rename for keys that moved, or .strict = false");
  }

  // The state may be the module's own under other keys, which the first copies would overwrite.
  const NoGrad no_grad;
  std::unordered_set<const void*> targets;
  for (const auto& [target, source] : copies) targets.insert(impl_of(target).storage.get());
  for (auto& [target, source] : copies) {
    if (targets.contains(impl_of(source).storage.get())) source = source.clone();
  }
  for (const auto& [target, source] : copies) target.copy_(source);
  return keys;
}

}  // namespace spool::nn
