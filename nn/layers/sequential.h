#pragma once

#include <spool/nn/visitor.h>

#include <concepts>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

namespace spool::nn {

/// A module, lambda or function from one tensor to another.
template <class L>
concept Layer = requires(std::decay_t<L>& layer, Tensor x) {
  { layer(std::move(x)) } -> std::convertible_to<Tensor>;
};

/// Layers applied one after another, and named "0", "1", ... It holds copies of them.
class Sequential {
 public:
  Sequential() = default;
  /// Given only another Sequential, this copies it; `push_back` nests it.
  template <class First, class... Rest>
  requires(sizeof...(Rest) > 0 || !std::same_as<First, Sequential>) &&
      Layer<First> explicit(sizeof...(Rest) == 0) Sequential(First first, Rest... rest) {
    push_back(std::move(first));
    (push_back(std::move(rest)), ...);
  }
  Sequential(const Sequential& other);
  Sequential(Sequential&&) noexcept = default;
  Sequential& operator=(const Sequential& other) { return *this = Sequential(other); }
  Sequential& operator=(Sequential&&) noexcept = default;
  ~Sequential() = default;

  template <Layer L>
  void push_back(L layer) {
    push_back(std::to_string(size()), std::move(layer));
  }
  /// Appends a layer under a name of its own.
  template <Layer L>
  void push_back(std::string name, L layer) {
    layers_.push_back({std::move(name), std::make_unique<Holder<L>>(std::move(layer))});
  }

  int64_t size() const { return static_cast<int64_t>(layers_.size()); }
  /// The layer at `position`, which must be an L. Negative positions count from the end.
  template <class L>
  L& at(int64_t position) {
    return static_cast<Holder<L>&>(checked(position, typeid(L))).layer;
  }
  /// The layers from `start` up to `stop`, with their names and sharing their weights.
  Sequential slice(int64_t start, int64_t stop) const;

  Tensor operator()(Tensor x) const;
  void visit(Visitor& v);

 private:
  struct AnyLayer {
    virtual ~AnyLayer() = default;
    virtual Tensor call(Tensor x) = 0;
    virtual void visit(const std::string& name, Visitor& v) = 0;
    virtual std::unique_ptr<AnyLayer> copy() const = 0;
    virtual const std::type_info& type() const = 0;
  };

  template <class L>
  struct Holder final : AnyLayer {
    explicit Holder(L held) : layer(std::move(held)) {}
    Tensor call(Tensor x) override { return layer(std::move(x)); }
    void visit(const std::string& name, Visitor& v) override {
      if constexpr (Module<L>) v(name, layer);
    }
    std::unique_ptr<AnyLayer> copy() const override { return std::make_unique<Holder>(layer); }
    const std::type_info& type() const override { return typeid(L); }

    L layer;
  };

  struct NamedLayer {
    std::string name;
    std::unique_ptr<AnyLayer> layer;
  };

  AnyLayer& checked(int64_t position, const std::type_info& type);

  std::vector<NamedLayer> layers_;
};

}  // namespace spool::nn
