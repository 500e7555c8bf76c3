#include <spool/autograd/entry.h>
#include <spool/autograd/history.h>
#include <spool/autograd/inspect.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <string_view>
#include <unordered_map>

namespace spool {
namespace detail {
namespace {

/// The entries that a tensor reaches, numbered from the oldest.
struct Listing {
  explicit Listing(const Tensor& x) {
    const auto meet = [&](const Ref<Entry>& entry) {
      if (entry && numbers.emplace(entry.get(), 0).second) entries.push_back(entry.get());
    };
    meet(current(x).entry);
    for (size_t next = 0; next < entries.size(); ++next) {
      for (const Edge& edge : entries[next]->edges()) meet(edge.entry);
    }
    std::stable_sort(entries.begin(), entries.end(),
                     [](Entry* a, Entry* b) { return a->sequence() < b->sequence(); });
    for (size_t i = 0; i < entries.size(); ++i) numbers[entries[i]] = i;
  }

  std::vector<Entry*> entries;
  std::unordered_map<const Entry*, size_t> numbers;
};

std::string describe_outputs(Entry& entry) {
  std::string text;
  for (const Output& output : entry.outputs()) {
    text += format_message("{}{} {}", text.empty() ? "" : ", ", output.dtype, output.shape);
    if (!output.device.is_cpu()) text += " on " + to_string(output.device);
  }
  return entry.is_freed() ? text + " (freed)" : text;
}

/// Escapes a name for a quoted Graphviz label, since users name their own ops.
std::string escaped(std::string_view name) {
  std::string text;
  for (const char letter : name) {
    if (letter == '"' || letter == '\\') text += '\\';
    text += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return text;
}

}  // namespace

const char* last_op(const Tensor& x) { return current(x).entry->name(); }

}  // namespace detail

std::string tape_to_string(const Tensor& x) {
  const detail::Listing listing(x);
  std::string text;
  for (detail::Entry* entry : listing.entries) {
    std::string inputs;
    for (const detail::Edge& edge : entry->edges()) {
      if (!inputs.empty()) inputs += ", ";
      inputs += edge.entry ? fmt::format("%{}", listing.numbers.at(edge.entry.get())) : "_";
      if (edge.entry && edge.entry->outputs().size() > 1) inputs += fmt::format(".{}", edge.output);
    }
    text +=
        fmt::format("%{} = {}{} : {}\n", listing.numbers.at(entry), entry->name(),
                    entry->is_leaf() ? "" : "(" + inputs + ")", detail::describe_outputs(*entry));
  }
  return text;
}

std::string tape_to_dot(const Tensor& x) {
  const detail::Listing listing(x);
  std::string text = "digraph tape {\n";
  for (detail::Entry* entry : listing.entries) {
    const size_t number = listing.numbers.at(entry);
    text += fmt::format("  n{} [shape={}, label=\"{}\\n{}\"];\n", number,
                        entry->is_leaf() ? "ellipse" : "box", detail::escaped(entry->name()),
                        detail::describe_outputs(*entry));
    for (const detail::Edge& edge : entry->edges()) {
      if (!edge.entry) continue;
      text += fmt::format("  n{} -> n{};\n", listing.numbers.at(edge.entry.get()), number);
    }
  }
  return text + "}\n";
}

}  // namespace spool
