#include <fnmatch.h>
#include <spool/nn/inventory.h>
#include <spool/nn/quantizable.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/linalg/quantized.h>
#include <spool/runtime/launch.h>
#include <spool/runtime/no_init.h>
#include <spool/runtime/unset.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/memory/storage.h>

#include <algorithm>
#include <atomic>
#include <unordered_map>

namespace spool::detail {
namespace {

/// Marks the storage of a weight that `quantize` has replaced.
struct Replaced final : Annotation {
  std::atomic<int64_t> by_call = 0;
};
std::atomic<int64_t> quantize_calls = 0;

/// A tensor of the module, with every layer that shares it.
struct SharedWeight {
  std::string key;
  std::vector<Quantizable> layers = {};
  bool has_linear = false;
  /// Whether it is also held by something that must keep it as it is.
  bool is_kept = false;
};

/// Finds the weights that `quantize` is to replace.
class WeightFinder final : public nn::Visitor {
 public:
  WeightFinder(nn::ModuleRef module, const std::vector<std::string>& exclude)
      : exclude_(exclude), unmatched_(exclude) {
    descend("", module);
    if (!unmatched_.empty()) {
      fail("quantize: exclude has \"{}\", which is the key of no module with tensors; see summary",
           unmatched_.front());
    }
    std::erase_if(weights, [](const SharedWeight& w) { return w.is_kept || !w.has_linear; });
  }

  /// A layer calls this before it visits its weight.
  void announce(const Quantizable& layer) { announced_ = layer; }

  std::vector<SharedWeight> weights;

 private:
  void on_tensor(const std::string& key, Tensor& tensor, Role /*role*/) override {
    const auto [position, is_new] = positions_.try_emplace(identity(tensor), weights.size());
    if (is_new) weights.push_back({key});
    SharedWeight& weight = weights[position->second];
    const auto matches = [&](const std::string& pattern) {
      return fnmatch((pattern + ".*").c_str(), (key + ".").c_str(), 0) == 0;
    };
    std::erase_if(unmatched_, matches);
    if (&tensor != announced_.weight || std::ranges::any_of(exclude_, matches)) {
      weight.is_kept = true;
      return;
    }
    if (announced_.is_lazy) {
      fail(
          "quantize: \"{}\" belongs to a lazy layer that has no shape yet; call the module once or "
          "load its weights first, or list the layer in exclude",
          key);
    }
    weight.layers.push_back(announced_);
    weight.has_linear |= announced_.dtype_holder == nullptr;
  }

  std::vector<std::string> exclude_;
  std::vector<std::string> unmatched_;
  Quantizable announced_ = {};
  std::unordered_map<const void*, size_t> positions_;
};

QuantizedMatrix checked_quantization(const std::string& key, const Tensor& weight) {
  if (weight.ndim() != 2 || !weight.is_floating_point()) {
    fail("quantize: \"{}\" is {} {}, and not a floating matrix; list its layer in exclude", key,
         weight.dtype(), weight.shape());
  }
  if (is_unset(weight)) {
    const QuantizedMatrix matrix = allocate_quantized(weight);
    return {leave_unset(matrix.values), leave_unset(matrix.scales)};
  }
  QuantizedMatrix matrix = quantize_matrix(weight);
  if (!isfinite(matrix.scales).all().item<bool>()) {
    fail(
        "quantize: \"{}\" has a value that is NaN or infinite in float32, which 8 bits cannot "
        "hold; mend it, or list its layer in exclude. The module is unchanged",
        key);
  }
  return matrix;
}

}  // namespace

int64_t last_quantization(const Tensor& weight) {
  const auto* mark = impl_of(weight).storage->find_annotation<Replaced>();
  return mark != nullptr ? mark->by_call.load() : 0;
}

void Quantizable::announce(nn::Visitor& v) const {
  if (auto* finder = dynamic_cast<WeightFinder*>(&v)) finder->announce(*this);
}

void Quantizable::visit(nn::Visitor& v) const {
  announce(v);
  if (!is_quantized()) return v("weight", *weight);
  v.buffer(fmt::format("weight{}", quantized_suffix), quantized->values);
  // As that kind of buffer, the scales are not rounded when the module is converted to a half.
  v.running_statistic("weight_scales", quantized->scales);
  if (dtype_holder != nullptr) v.buffer("weight_dtype", *dtype_holder);
}

}  // namespace spool::detail

namespace spool::nn {

using namespace detail;

void quantize(ModuleRef module, const QuantizeOptions& options) {
  const std::vector<SharedWeight> weights = WeightFinder(module, options.exclude).weights;
  // Only now, since `visit` is the user's code.
  const CalledOp called("quantize");
  std::vector<QuantizedMatrix> matrices;
  std::vector<Tensor> dtype_holders;
  for (const SharedWeight& shared : weights) {
    const Tensor& weight = *shared.layers.front().weight;
    matrices.push_back(checked_quantization(shared.key, weight));
    dtype_holders.push_back(allocate("quantize", {0}, weight.dtype(), weight.device()));
  }
  const int64_t call = ++quantize_calls;
  for (size_t i = 0; i < weights.size(); ++i) {
    impl_of(*weights[i].layers.front().weight).storage->annotation<Replaced>().by_call = call;
    for (const Quantizable& layer : weights[i].layers) {
      *layer.weight = Tensor();
      *layer.quantized = {matrices[i].values, matrices[i].scales};
      if (layer.dtype_holder != nullptr) *layer.dtype_holder = dtype_holders[i];
    }
  }
  // Nothing is likely to ask for blocks of the float weights' sizes again.
  if (!weights.empty()) empty_allocator_caches();
}

Tensor QuantizedWeight::dequantize(DType dtype) const {
  const CalledOp called("dequantize");
  if (!values.defined()) fail("dequantize: the layer is not quantized; use its weight");
  if (!is_floating_point(dtype)) fail("dequantize: the dtype is {}; give a floating one", dtype);
  return dequantize_rows("dequantize", {values, scales}, {}, dtype);
}

}  // namespace spool::nn
