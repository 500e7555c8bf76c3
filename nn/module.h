#pragma once

// What can be done with any module: see visitor.h. A tensor that is visited twice is a tied weight.

#include <spool/io/tensor_map.h>
#include <spool/nn/visitor.h>

#include <map>
#include <string>
#include <vector>

namespace spool::detail {
void set_mode(nn::ModuleRef module, bool training);
void unshare(nn::ModuleRef copy, nn::ModuleRef original);
}  // namespace spool::detail

namespace spool::nn {

/// Each parameter once, frozen or not, in the order of the visit.
std::vector<Tensor> parameters(ModuleRef module);
TensorMap named_parameters(ModuleRef module);
/// Each buffer once.
std::vector<Tensor> buffers(ModuleRef module);
TensorMap named_buffers(ModuleRef module);

/// The parameters and persistent buffers under all their keys. It shares their memory.
TensorMap state_dict(ModuleRef module);

struct LoadOptions {
  /// Whether missing and unexpected keys are an error. A wrong shape always is.
  bool strict = true;
  /// From a key in the state to the module's key. One that ends in a dot renames a prefix.
  std::map<std::string, std::string> rename = {};
  /// Whether the module's tensors take the state's memory and dtype, in place of a copy of its
  /// values. Later writes to either then show in both.
  bool assign = false;
};

struct IncompatibleKeys {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// Puts `state` in the module's tensors, which keep their identity, device and `requires_grad`, and
/// unless `assign` is set their dtype. A tied weight needs only one of its keys, and several must
/// agree. An error lists every fault, and leaves the module unchanged.
IncompatibleKeys load_state_dict(ModuleRef module, const TensorMap& state,
                                 const LoadOptions& options = {});

/// Moves every tensor, and converts the floating ones. Each keeps its identity and its gradient.
/// Running statistics become float32 in place of float16 or bfloat16.
void to(ModuleRef module, Device device);
void to(ModuleRef module, DType dtype);
void to(ModuleRef module, Device device, DType dtype);

/// Freezes or unfreezes every parameter.
void requires_grad_(ModuleRef module, Flag requires_grad = true);
/// Makes each parameter's gradient undefined.
void zero_grad(ModuleRef module);

/// Puts dropout, batch norm and the like in training mode, which is how they start.
template <Module M>
requires(!std::is_const_v<M>) void train(M& module, Flag mode = true) {
  detail::set_mode(module, mode);
}
/// Puts them in inference mode. It does not stop recording; `NoGrad` does.
template <Module M>
requires(!std::is_const_v<M>) void eval(M& module) { detail::set_mode(module, false); }

/// A copy with weights of its own and no gradients. Tied weights stay tied.
template <Module M>
M clone(const M& module) {
  M copy(module);
  detail::unshare(copy, module);
  return copy;
}

/// A table of the modules, their tensors' shapes and their parameter counts.
std::string summary(ModuleRef module);

/// Throws if `output` depends on a tensor that requires grad and that `visit` leaves out, since it
/// would be neither trained nor saved. List any other such tensors in `inputs`.
void check_parameters(ModuleRef module, const Tensor& output, TensorList inputs = {});

}  // namespace spool::nn
