#include <spool/autograd/entry.h>
#include <spool/autograd/write.h>
#include <spool/nn/filter_layout.h>
#include <spool/nn/inventory.h>
#include <spool/nn/module.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/real_view.h>

#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace spool::detail {

std::vector<Member> members_of(nn::ModuleRef module) {
  struct Collector final : nn::Visitor {
    using Visitor::descend;
    void on_tensor(const std::string& key, Tensor& tensor, Role role) override {
      if (!keys.insert(key).second) fail("visit: two tensors have the key \"{}\"; rename one", key);
      members.push_back({key, tensor, role == Role::parameter, role != Role::transient_buffer,
                         !seen.insert(identity(tensor)).second, role == Role::running_statistic,
                         in_convolution});
    }
    void on_enter(const std::string& /*key*/, const std::type_info& type) override {
      in_convolution = is_convolution_layer(type);
    }
    void on_leave() override { in_convolution = false; }
    void on_lazy(const Shape& shape) override { members.back().lazy_shape = shape; }
    bool in_convolution = false;
    std::vector<Member> members;
    std::unordered_set<std::string> keys;
    std::unordered_set<const void*> seen;
  } collector;
  collector.descend("", module);
  return std::move(collector.members);
}

void replace_leaves(const std::vector<Replacement>& replacements) {
  std::vector<Tensor> grads;
  for (const auto& [leaf, data] : replacements) {
    const Tensor grad = leaf.grad();
    const bool keeps_grad =
        grad.defined() && grad.shape() == data.shape() &&
        (grad.is_complex() ? data.is_complex() : is_differentiable(data.dtype()));
    grads.push_back(keeps_grad ? grad.detach().to(data.device(), data.dtype()) : Tensor());
  }
  for (size_t i = 0; i < replacements.size(); ++i) {
    const auto& [leaf, data] = replacements[i];
    leaf.set_grad({});
    replace_data(leaf, data);
    leaf.set_grad(grads[i]);
  }
}

void set_mode(nn::ModuleRef module, bool training) {
  struct Setter final : nn::Visitor {
    using Visitor::descend;
    void on_mode(bool& flag) override { flag = training; }
    bool training = false;
  } setter;
  setter.training = training;
  setter.descend("", module);
}

void unshare(nn::ModuleRef copy, nn::ModuleRef original) {
  struct Cloner final : nn::Visitor {
    using Visitor::descend;
    void on_tensor(const std::string& key, Tensor& tensor, Role /*role*/) override {
      if (in_original) {
        original_handles.insert(&tensor);
        return;
      }
      if (original_handles.contains(&tensor)) {
        fail(
            "clone: a copy of the module reaches the original's \"{}\" through a pointer or a "
            "reference; hold that member by value",
            key);
      }
      Tensor& copied = copies[identity(tensor)];
      if (!copied.defined()) {
        copied = tensor.detach().clone().requires_grad_(tensor.requires_grad());
        copies[identity(copied)] = copied;  // a member may be visited twice
      }
      tensor = copied;
    }
    bool in_original = true;
    std::unordered_set<const Tensor*> original_handles;
    std::unordered_map<const void*, Tensor> copies;
  } cloner;
  cloner.descend("", original);
  cloner.in_original = false;
  cloner.descend("", copy);
}

}  // namespace spool::detail

namespace spool::nn {
namespace {

using namespace detail;

TensorMap distinct(ModuleRef module, bool parameters) {
  TensorMap named;
  for (const Member& member : members_of(module)) {
    if (member.is_parameter == parameters && !member.is_repeat) {
      named.insert(member.key, member.tensor);
    }
  }
  return named;
}

std::vector<Tensor> without_names(const TensorMap& named) {
  std::vector<Tensor> tensors;
  for (const auto& entry : named) tensors.push_back(entry.second);
  return tensors;
}

void convert(ModuleRef module, std::optional<Device> device, std::optional<DType> dtype) {
  if (dtype && !is_differentiable(*dtype)) {
    fail("to: a module converts only to a floating or complex dtype, and not to {}", *dtype);
  }
  // Everything is converted first, so that running out of memory leaves the module unchanged.
  std::vector<Replacement> replacements;
  for (const Member& member : members_of(module)) {
    const Tensor& tensor = member.tensor;
    const Device new_device = device.value_or(tensor.device());
    DType new_dtype = tensor.dtype();
    if (dtype && tensor.is_floating_point()) {
      new_dtype = member.is_running_statistic ? compute_type(*dtype) : *dtype;
    }
    // It takes only the precision of a real dtype, so that it loses no imaginary part.
    if (dtype && tensor.is_complex()) new_dtype = complex_dtype(*dtype);
    if (member.is_repeat || (new_device == tensor.device() && new_dtype == tensor.dtype()))
      continue;
    if (!tensor.is_leaf()) {
      fail("to: \"{}\" was made by a recorded op; store a detach() of it", member.key);
    }
    Tensor data = tensor.detach().to(new_device, new_dtype);
    if (member.is_of_convolution && new_device != tensor.device()) data = in_filter_layout(data);
    replacements.push_back({tensor, data.detach()});
  }
  replace_leaves(replacements);
}

}  // namespace

std::string Visitor::join(std::string_view prefix, std::string_view name) {
  return fmt::format("{}{}{}", prefix, prefix.empty() || name.empty() ? "" : ".", name);
}

void Visitor::operator()(std::string_view name, Tensor& parameter) {
  if (parameter.defined()) on_tensor(join(prefix_, name), parameter, Role::parameter);
}

void Visitor::lazy_parameter(std::string_view name, Tensor& parameter, const Shape& shape) {
  (*this)(name, parameter);
  if (is_placeholder(parameter)) on_lazy(shape);
}

void Visitor::running_statistic(std::string_view name, Tensor& statistic) {
  if (statistic.defined()) on_tensor(join(prefix_, name), statistic, Role::running_statistic);
}

void Visitor::buffer(std::string_view name, Tensor& buffer, Flag persistent) {
  if (!buffer.defined()) return;
  on_tensor(join(prefix_, name), buffer, persistent ? Role::buffer : Role::transient_buffer);
}

void Visitor::descend(std::string_view name, ModuleRef module) {
  std::string outer = std::exchange(prefix_, join(prefix_, name));
  on_enter(prefix_, *module.type_);
  module.visit_(module.module_, *this);
  on_leave();
  prefix_ = std::move(outer);
}

TensorMap named_parameters(ModuleRef module) { return distinct(module, true); }
TensorMap named_buffers(ModuleRef module) { return distinct(module, false); }
std::vector<Tensor> parameters(ModuleRef module) { return without_names(named_parameters(module)); }
std::vector<Tensor> buffers(ModuleRef module) { return without_names(named_buffers(module)); }

void to(ModuleRef module, Device device) { convert(module, device, {}); }
void to(ModuleRef module, DType dtype) { convert(module, {}, dtype); }
void to(ModuleRef module, Device device, DType dtype) { convert(module, device, dtype); }

void requires_grad_(ModuleRef module, Flag requires_grad) {
  for (const Tensor& parameter : parameters(module)) parameter.requires_grad_(requires_grad);
}

void zero_grad(ModuleRef module) {
  for (const Tensor& parameter : parameters(module)) parameter.set_grad({});
}

}  // namespace spool::nn
