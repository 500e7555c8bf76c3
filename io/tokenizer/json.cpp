#include <spool/io/text.h>
#include <spool/io/tokenizer/json.h>
#include <spool/tensor/fail.h>

#include <nlohmann/json.hpp>

namespace spool::detail::tokenizer {
namespace {

using Value = nlohmann::json;

constexpr int max_steps = 64;

const Value& as_value(const void* value) { return *static_cast<const Value*>(value); }

}  // namespace

struct Json::Document {
  std::string file;
  Value root;
  Value null;
};

Json Json::parse(std::string_view text, const std::string& file) {
  const auto document = std::make_shared<Document>();
  document->file = file;
  try {
    document->root = Value::parse(text);
  } catch (const Value::exception& error) {
    fail("{}: it is not JSON ({}); name a model's tokenizer.json, or download it again", file,
         io::one_line(error.what(), 200));
  }
  // A vocab.json may have the word.
  if (!document->root.contains("model") || !document->root["model"].is_object()) {
    fail("{}: it has no \"model\", so it is not a tokenizer; name a model's tokenizer.json", file);
  }
  return {document, &document->root, ""};
}

Json Json::operator[](std::string_view key) const {
  const Value& value = as_value(value_);
  expect(value.is_object(), "an object");
  const auto member = value.find(std::string(key));
  return {document_, member == value.end() ? &document_->null : &*member,
          (place_.empty() ? "" : place_ + '.').append(key)};
}

std::vector<std::pair<std::string_view, Json>> Json::members() const {
  expect(as_value(value_).is_object(), "an object");
  std::vector<std::pair<std::string_view, Json>> result;
  result.reserve(as_value(value_).size());
  for (const auto& [key, member] : as_value(value_).get_ref<const Value::object_t&>()) {
    result.emplace_back(key, Json(document_, &member, place_ + '.' + key));
  }
  return result;
}

std::vector<Json> Json::elements() const {
  expect(is_list(), "a list");
  std::vector<Json> result;
  result.reserve(as_value(value_).size());
  for (const Value& element : as_value(value_).get_ref<const Value::array_t&>()) {
    result.push_back({document_, &element, place_ + '[' + std::to_string(result.size()) + ']'});
  }
  return result;
}

bool Json::is_null() const { return as_value(value_).is_null(); }
bool Json::is_string() const { return as_value(value_).is_string(); }
bool Json::is_list() const { return as_value(value_).is_array(); }

const std::string& Json::string() const {
  expect(is_string(), "a string");
  return as_value(value_).get_ref<const std::string&>();
}

double Json::number() const {
  expect(as_value(value_).is_number(), "a number");
  return as_value(value_).get<double>();
}

int32_t Json::integer() const {
  expect(as_value(value_).is_number_unsigned() && number() <= INT32_MAX,
         "an integer from 0 to 2147483647");
  return static_cast<int32_t>(number());
}

std::string Json::string_or(std::string_view fallback) const {
  return is_null() ? std::string(fallback) : string();
}

int32_t Json::integer_or(int32_t fallback) const { return is_null() ? fallback : integer(); }

bool Json::boolean_or(bool fallback) const {
  if (is_null()) return fallback;
  expect(as_value(value_).is_boolean(), "true or false");
  return as_value(value_).get<bool>();
}

int Json::index_among(std::initializer_list<std::string_view> names) const {
  const auto* name = std::find(names.begin(), names.end(), string());
  if (name != names.end()) return static_cast<int>(name - names.begin());
  std::string supported;
  for (const std::string_view each : names) {
    supported.append(supported.empty() ? "" : ", ").append(each);
  }
  unsupported(supported);
}

std::vector<Json> Json::steps(std::string_view key) const {
  if (is_null()) return {};
  std::vector<Json> result;
  std::vector<Json> waiting = {*this};
  for (int count = 1; !waiting.empty(); ++count) {
    if (count > max_steps) {
      unsupported("a Sequence this long", format_message("up to {} components", max_steps));
    }
    Json step = std::move(waiting.back());
    waiting.pop_back();
    if (step["type"].string() == "Sequence") {
      const std::vector<Json> parts = step[key].elements();
      std::copy(parts.rbegin(), parts.rend(), std::back_inserter(waiting));
    } else {
      result.push_back(std::move(step));
    }
  }
  return result;
}

void Json::expect(bool holds, std::string_view kind) const {
  if (holds) return;
  const Value& value = as_value(value_);
  const std::string found = value.is_null()     ? "missing"
                            : value.is_string() ? io::shown(string())
                            : value.is_number() ? format_message("{}", number())
                                                : format_message("a JSON {}", value.type_name());
  refuse(format_message("must be {}, but is {}", kind, found));
}

void Json::refuse(std::string_view problem) const {
  fail("{}: {} {}; the file is damaged", document_->file, io::one_line(place_, 120), problem);
}

void Json::unsupported(std::string_view what, std::string_view supported) const {
  fail("{}: {} asks for {}, which spool lacks; it supports {}", document_->file,
       io::one_line(place_, 120), what, supported);
}

void Json::unsupported(std::string_view supported) const {
  unsupported(io::shown(string()), supported);
}

}  // namespace spool::detail::tokenizer
