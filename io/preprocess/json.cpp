// The saved form of a Preprocessor.

#include <spool/io/preprocess/fitted.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace spool {

using detail::fail;
using detail::FittedColumn;
using detail::io::shown;

namespace {

using Json = nlohmann::json;

constexpr const char* format_name = "spool.preprocessor";
constexpr int64_t format_version = 1;

[[noreturn]] void refuse(std::string_view reason) {
  fail("Preprocessor::from_json: {}; pass the text that to_json() gave",
       detail::io::one_line(reason, 200));
}

int64_t count_from(const Json& json) {
  if (!json.is_number_unsigned() || json.get<uint64_t>() > INT64_MAX) refuse("a count is wrong");
  return json.get<int64_t>();
}

/// The one of `choices` that is spelled as `json` says.
template <class Enum>
Enum named(const Json& json, std::initializer_list<Enum> choices) {
  for (const Enum choice : choices) {
    if (to_string(choice) == json.get<std::string>()) return choice;
  }
  refuse("the type " + shown(json.get<std::string>()) + " is unknown");
}

std::string text_from(const Json& json) {
  std::string text = json.get<std::string>();
  if (!detail::io::is_valid_text(text)) refuse("a name holds a NUL");
  return text;
}

Json column_to_json(const FittedColumn& column) {
  Json json;
  json["name"] = column.name;
  json["type"] = to_string(column.type);
  json["missing"] = column.missing;
  json["indicator"] = column.has_indicator;
  if (column.categorical) {
    json["one_hot"] = column.categorical == Categorical::one_hot;
    json["levels"] = column.levels;
    if (column.fill_level) json["fill_level"] = *column.fill_level;
  } else {
    json["fill"] = column.fill;
    json["center"] = column.center;
    json["scale"] = column.scale;
  }
  return json;
}

FittedColumn column_from_json(const Json& json) {
  FittedColumn column{text_from(json.at("name")),
                      named(json.at("type"), {ColumnType::boolean, ColumnType::integer,
                                              ColumnType::real, ColumnType::text}),
                      count_from(json.at("missing")), json.at("indicator").get<bool>()};
  if (!json.contains("levels")) {
    column.fill = json.at("fill").get<double>();
    column.center = json.at("center").get<double>();
    column.scale = json.at("scale").get<double>();
    if (!(column.scale > 0)) refuse("the scale of " + shown(column.name) + " is not positive");
    return column;
  }
  column.categorical = json.at("one_hot").get<bool>() ? Categorical::one_hot : Categorical::codes;
  for (const Json& level : json.at("levels")) column.levels.push_back(text_from(level));
  if (json.contains("fill_level")) {
    const int64_t level = count_from(json.at("fill_level"));
    if (level >= std::ssize(column.levels)) refuse(shown(column.name) + " has no such fill_level");
    column.fill_level = static_cast<int32_t>(level);
  }
  return column;
}

}  // namespace

std::string Preprocessor::to_json() const {
  Json json;
  json["format"] = format_name;
  json["version"] = format_version;
  json["dtype"] = to_string(fitted_->dtype);
  json["dropped_rows"] = fitted_->dropped_rows;
  Json& columns = json["columns"] = Json::array();
  for (const FittedColumn& column : fitted_->columns) columns.push_back(column_to_json(column));
  if (fitted_->target) json["target"] = column_to_json(*fitted_->target);
  return json.dump();
}

Preprocessor Preprocessor::from_json(std::string_view text) {
  auto fitted = std::make_shared<detail::Fitted>();
  try {
    const Json json = Json::parse(text);
    if (json.at("format").get<std::string>() != format_name) refuse("this is another format");
    if (const int64_t version = count_from(json.at("version")); version != format_version) {
      fail("Preprocessor::from_json: it has version {}, and this spool reads {}; use a newer spool",
           version, format_version);
    }
    fitted->dtype = named(json.at("dtype"), {float32, float64});
    fitted->dropped_rows = count_from(json.at("dropped_rows"));
    for (const Json& each : json.at("columns")) fitted->columns.push_back(column_from_json(each));
    if (json.contains("target")) fitted->target = column_from_json(json.at("target"));
  } catch (const Json::exception& error) {
    refuse(error.what());
  }
  if (fitted->target && fitted->target->has_indicator) refuse("the target has an indicator");
  return Preprocessor(std::move(fitted));
}

}  // namespace spool
