#include <cxxabi.h>
#include <spool/autograd/entry.h>
#include <spool/autograd/history.h>
#include <spool/nn/inventory.h>
#include <spool/nn/module.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <unordered_set>

namespace spool::detail {

std::string type_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  std::string name = readable ? readable.get() : type.name();
  if (name.ends_with('}')) return "lambda";
  if (name.ends_with(')') || name.ends_with(") noexcept")) return "function";
  if (name.ends_with('>')) name.resize(name.find('<'));
  return name.substr(name.rfind(':') + 1);
}

}  // namespace spool::detail

namespace spool::nn {
namespace {

using namespace detail;

/// A line for each module, in the order of the visit.
class Outline final : public Visitor {
 public:
  struct Line {
    std::string key;
    std::string type;
    size_t depth = 0;
    std::string tensors = {};
    /// Its own parameters and its members'. A tied weight counts at its first visit.
    int64_t count = 0;
  };

  explicit Outline(ModuleRef module) { descend("", module); }

  std::vector<Line> lines;
  int64_t trainable = 0;

 private:
  void on_enter(const std::string& key, const std::type_info& type) override {
    lines.push_back({key, type_name(type), open_.size()});
    open_.push_back(lines.size() - 1);
  }
  void on_leave() override { open_.pop_back(); }

  void on_tensor(const std::string& key, Tensor& tensor, Role role) override {
    if (role != Role::parameter) return;
    const bool is_new = seen_.insert(identity(tensor)).second;
    Line& line = lines[open_.back()];
    line.tensors += format_message(
        "{}{} {}{}{}", line.tensors.empty() ? "" : ", ",
        key.substr(std::min(key.size(), line.key.empty() ? 0 : line.key.size() + 1)),
        tensor.shape(), is_new ? "" : " (tied)", tensor.requires_grad() ? "" : " (frozen)");
    if (!is_new) return;
    for (const size_t ancestor : open_) lines[ancestor].count += tensor.numel();
    if (tensor.requires_grad()) trainable += tensor.numel();
  }

  std::vector<size_t> open_;
  std::unordered_set<const void*> seen_;
};

}  // namespace

std::string summary(ModuleRef module) {
  const Outline outline(module);
  std::vector<std::string> labels;
  size_t label_width = 0;
  for (const Outline::Line& line : outline.lines) {
    labels.push_back(fmt::format("{:{}}{}{}{}", "", 2 * line.depth, line.key,
                                 line.key.empty() ? "" : ": ", line.type));
    label_width = std::max(label_width, labels.back().size());
  }
  const int64_t total = outline.lines[0].count;
  std::string text;
  for (size_t i = 0; i < labels.size(); ++i) {
    const Outline::Line& line = outline.lines[i];
    text +=
        fmt::format("{:{}}  {:{}}{}{}\n", labels[i], label_width, line.count,
                    std::to_string(total).size(), line.tensors.empty() ? "" : "  ", line.tensors);
  }
  return text + fmt::format("{} parameters, {} trainable\n", total, outline.trainable);
}

void check_parameters(ModuleRef module, const Tensor& output, TensorList inputs) {
  if (!output.requires_grad()) {
    fail("check_parameters: the output has no history; make it outside NoGrad");
  }
  std::unordered_set<const Entry*> seen;
  for (const Member& member : members_of(module)) seen.insert(current(member.tensor).entry.get());
  for (const Tensor& input : inputs) seen.insert(current(input).entry.get());

  std::string left_out;
  std::vector<Entry*> pending;
  const auto reach = [&](Entry* entry, const char* user) {
    if (entry == nullptr || !seen.insert(entry).second) return;
    if (entry->is_leaf()) {
      left_out +=
          format_message("\n  a tensor of {} that {} uses", entry->outputs()[0].shape, user);
    } else {
      pending.push_back(entry);
    }
  };
  reach(current(output).entry.get(), "the output");
  while (!pending.empty()) {
    Entry* entry = pending.back();
    pending.pop_back();
    for (const Edge& edge : entry->edges()) reach(edge.entry.get(), entry->name());
  }
  if (!left_out.empty()) {
    fail(
        "check_parameters: visit leaves out what follows, which would be neither trained nor "
        "saved{}\nName each in visit, or list it among the inputs",
        left_out);
  }
}

}  // namespace spool::nn
