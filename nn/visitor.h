#pragma once

// A module is any struct with a member that names what it holds:
//
//   void visit(spool::nn::Visitor& v) {
//     v("fc", fc);                 // a module, or a list, optional or pointer that holds modules
//     v("scale", scale);           // a parameter
//     v.buffer("count", count);    // saved and moved, but not trained
//     v.mode(training);            // a bool for train and eval to set
//   }

#include <spool/tensor/tensor.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>
#include <typeinfo>

namespace spool::nn {

class Visitor;

template <class M>
concept Module = requires(std::remove_cvref_t<M>& module, Visitor& visitor) {
  module.visit(visitor);
};

/// A parameter that takes any module. It borrows it.
class ModuleRef {
 public:
  template <Module M>
  ModuleRef(const M& module)
      : module_(&module), type_(&typeid(module)), visit_([](const void* erased, Visitor& visitor) {
          // As with a Tensor, const applies to the handles and not to the weights.
          const_cast<M*>(static_cast<const M*>(erased))->visit(visitor);
        }) {}

 private:
  friend class Visitor;

  const void* module_;
  const std::type_info* type_;
  void (*visit_)(const void* module, Visitor& visitor);
};

/// A module's `visit` passes each of its members to this. Their names join with dots to make keys
/// like "fc.weight".
class Visitor {
 public:
  /// A parameter. An undefined tensor is skipped.
  void operator()(std::string_view name, Tensor& parameter);
  /// A parameter that has the shape [0] until its module gives it `shape`, in which -1 stands for
  /// any size. Until then `load_state_dict` may do so.
  void lazy_parameter(std::string_view name, Tensor& parameter, const Shape& shape);
  /// A tensor that is not trained. Unless `persistent`, it stays out of the state dict.
  void buffer(std::string_view name, Tensor& buffer, Flag persistent = true);
  /// A buffer that accumulates small updates, which half precision would lose. Where `to` converts
  /// the module to float16 or bfloat16, it becomes float32.
  void running_statistic(std::string_view name, Tensor& statistic);
  /// The flag that says whether the module is training.
  void mode(bool& training) { on_mode(training); }

  /// A module. With an empty name its members' keys get no prefix.
  template <Module M>
  void operator()(std::string_view name, M& module) {
    static_assert(!std::is_const_v<M>, "a visited member must not be const");
    descend(name, module);
  }

  /// A list of modules or parameters, which are named "0", "1", ...; or an optional or a pointer.
  template <class Holder>
  requires(!Module<Holder> && !std::is_base_of_v<Tensor, Holder>) void operator()(
      std::string_view name, Holder& holder) {
    if constexpr (requires { std::begin(holder); }) {
      std::size_t position = 0;
      for (auto& item : holder) (*this)(join(name, std::to_string(position++)), item);
    } else {
      static_assert(
          requires { *holder; }, "a module needs `void visit(spool::nn::Visitor&)`");
      if (holder) (*this)(name, *holder);
    }
  }

 protected:
  enum class Role { parameter, buffer, transient_buffer, running_statistic };

  Visitor() = default;
  ~Visitor() = default;
  void descend(std::string_view name, ModuleRef module);

 private:
  static std::string join(std::string_view prefix, std::string_view name);

  virtual void on_tensor(const std::string& /*key*/, Tensor& /*tensor*/, Role /*role*/) {}
  /// Follows the `on_tensor` of a parameter that is yet to get its shape.
  virtual void on_lazy(const Shape& /*shape*/) {}
  virtual void on_mode(bool& /*training*/) {}
  virtual void on_enter(const std::string& /*key*/, const std::type_info& /*type*/) {}
  virtual void on_leave() {}

  std::string prefix_;
};

}  // namespace spool::nn
