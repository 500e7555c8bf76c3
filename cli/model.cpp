#include "cli/model.h"

#include <fmt/format.h>
#include <zlib.h>

#include <cstdlib>

namespace spool::cli {
namespace {

constexpr const char* version_key = "spool_model_version";
constexpr int version = 1;

std::string class_key(std::size_t i) { return fmt::format("class.{}", i); }

/// safetensors has no checksum of its own, and a changed weight would go unnoticed. The parts' sums
/// are added, since another program may store them in another order.
std::string checksum_of(const TensorMap& file) {
  uint32_t sum = 0;
  const auto add = [&](const std::string& label, const void* bytes, std::size_t size) {
    const uLong start = crc32_z(0, reinterpret_cast<const Bytef*>(label.data()), label.size());
    sum += size == 0 ? start : crc32_z(start, static_cast<const Bytef*>(bytes), size);
  };
  for (const auto& [key, text] : file.metadata()) {
    if (key != "checksum") add(key, text.data(), text.size());
  }
  for (const auto& [name, tensor] : file) {
    std::string label = name;
    for (const int64_t size : tensor.shape()) label += fmt::format(" {}", size);
    const Tensor dense = tensor.detach().contiguous();
    add(label, dense.data_ptr(), dense.numel() * dense.element_size());
  }
  return fmt::format("{:08x}", sum);
}

}  // namespace

void save_model(const std::string& path, Model& model) {
  TensorMap file = model.predictor.state();
  file.metadata() = {{version_key, std::to_string(version)},
                     {"target", model.target},
                     {"layout.encoding", model.layout.encoding},
                     {"numbered_columns", std::to_string(model.numbered_columns)},
                     {"preprocessor", model.preprocessor.to_json()},
                     {"report", model.report}};
  for (std::size_t i = 0; i < model.classes.size(); ++i) {
    file.metadata()[class_key(i)] = model.classes[i];
  }
  const auto store = [&](const std::string& name, const auto& option) {
    if (option) file.metadata()["layout." + name] = std::to_string(static_cast<int64_t>(*option));
  };
  for_each_layout_option(store, model.layout);
  file.metadata().emplace("checksum", checksum_of(file));
  save(path, file);
}

bool is_model(const TensorMap& file) { return file.metadata().contains(version_key); }

Model model_from(const TensorMap& file, const std::string& path) {
  if (!is_model(file)) {
    throw Error(fmt::format(
        "{}: it holds tensors, but is not a model; make one with spool train --save", path));
  }
  const auto& metadata = file.metadata();
  if (std::strtoll(metadata.at(version_key).c_str(), nullptr, 10) > version) {
    throw Error(fmt::format(
        "{}: it is a model of version {}, from a newer spool; this one reads version {}, so "
        "upgrade it or train again",
        path, metadata.at(version_key), version));
  }
  if (!metadata.contains("checksum") || metadata.at("checksum") != checksum_of(file)) {
    throw Error(fmt::format(
        "{}: the model is damaged, since it does not match its checksum; copy it or train again",
        path));
  }
  Model model{.target = metadata.at("target"),
              .classes = {},
              .layout = {.encoding = metadata.at("layout.encoding")},
              .numbered_columns = std::stoll(metadata.at("numbered_columns")),
              .preprocessor = Preprocessor::from_json(metadata.at("preprocessor")),
              .predictor = Predictor(file),
              .report = metadata.at("report")};
  const auto restore = [&](const std::string& name, auto& option) {
    const auto stored = metadata.find("layout." + name);
    if (stored != metadata.end()) option.emplace(std::stoll(stored->second));
  };
  for_each_layout_option(restore, model.layout);
  while (metadata.contains(class_key(model.classes.size()))) {
    model.classes.push_back(metadata.at(class_key(model.classes.size())));
  }
  return model;
}

}  // namespace spool::cli
