#include <spool/backends/cuda/runtime/registry.h>

#include <unordered_map>

namespace spool::detail::gpu {
namespace {

/// It changes only while the library loads, so it needs no lock.
std::unordered_map<std::string_view, Implementation>& implementations() {
  static auto& all = *new std::unordered_map<std::string_view, Implementation>;
  return all;
}

}  // namespace

void add_implementation(std::string_view family, Implementation implementation) {
  implementations().emplace(family, implementation);
}

const Implementation* find_implementation(std::string_view family) {
  const auto found = implementations().find(family);
  return found != implementations().end() ? &found->second : nullptr;
}

}  // namespace spool::detail::gpu
