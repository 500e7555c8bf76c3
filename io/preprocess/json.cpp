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
using detail::io::CellFormat;
using detail::io::shown;

namespace {

using Json = nlohmann::json;

constexpr const char* format_name = "spool.preprocessor";
constexpr int64_t format_version = 2;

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

Json format_to_json(const CellFormat& format) {
  Json json = Json::object();
  if (format.decimal) json["decimal"] = std::string(1, *format.decimal);
  if (!format.unit.empty()) json["unit"] = format.unit;
  if (format.dayfirst) json["dayfirst"] = *format.dayfirst;
  if (!format.date_format.empty()) json["date_format"] = format.date_format;
  if (format.own_markers) {
    json["na_values"] = format.own_markers->texts;
    json["keep_default_na"] = format.own_markers->has_defaults;
  }
  return json;
}

CellFormat format_from_json(const Json& json) {
  CellFormat format;
  if (json.contains("decimal")) {
    const std::string decimal = text_from(json.at("decimal"));
    if (decimal != "." && decimal != ",")
      refuse("the decimal mark " + shown(decimal) + " is unknown");
    format.decimal = decimal[0];
  }
  if (json.contains("unit")) format.unit = text_from(json.at("unit"));
  if (json.contains("dayfirst")) format.dayfirst = json.at("dayfirst").get<bool>();
  if (json.contains("date_format")) format.date_format = text_from(json.at("date_format"));
  if (json.contains("na_values")) {
    format.own_markers =
        std::make_shared<detail::io::Markers>(json.at("na_values").get<std::vector<std::string>>(),
                                              json.at("keep_default_na").get<bool>());
  }
  return format;
}

DateFeature date_feature_from(const Json& json) {
  for (int i = 0; i <= static_cast<int>(DateFeature::hour); ++i) {
    const auto feature = static_cast<DateFeature>(i);
    if (detail::io::name_of(feature) == text_from(json)) return feature;
  }
  refuse("the date feature " + shown(text_from(json)) + " is unknown");
}

Json column_to_json(const FittedColumn& column) {
  Json json;
  json["name"] = column.name;
  json["type"] = to_string(column.type);
  json["missing"] = column.missing;
  json["indicator"] = column.has_indicator;
  if (column.format) json["spelling"] = format_to_json(*column.format);
  if (column.is_identifier) {
    json["identifier"] = true;
  } else if (column.categorical) {
    if (column.pooled > 0) json["pooled"] = column.pooled;
    json["one_hot"] = column.categorical == Categorical::one_hot;
    json["levels"] = column.levels;
    if (column.fill_level) json["fill_level"] = *column.fill_level;
  } else {
    json["fill"] = column.fill;
    json["center"] = column.center;
    json["scale"] = column.scale;
    if (column.has_offset) json["offset"] = true;
    for (const DateFeature feature : column.date_features) {
      json["date_features"].push_back(detail::io::name_of(feature));
    }
  }
  return json;
}

FittedColumn column_from_json(const Json& json) {
  FittedColumn column{
      text_from(json.at("name")),
      named(json.at("type"), {ColumnType::boolean, ColumnType::integer, ColumnType::real,
                              ColumnType::text, ColumnType::datetime}),
      count_from(json.at("missing")), json.at("indicator").get<bool>()};
  if (json.contains("spelling")) column.format = format_from_json(json.at("spelling"));
  column.is_identifier = json.value("identifier", false);
  if (column.is_identifier) {
    if (column.has_indicator) refuse("an identifier has an indicator");
    return column;
  }
  if (column.type == ColumnType::datetime) {
    if (json.contains("levels")) refuse("a date has levels");
    for (const Json& feature : json.at("date_features")) {
      column.date_features.push_back(date_feature_from(feature));
    }
  }
  if (!json.contains("levels")) {
    column.has_offset = json.value("offset", false);
    column.fill = json.at("fill").get<double>();
    column.center = json.at("center").get<double>();
    column.scale = json.at("scale").get<double>();
    if (!(column.scale > 0)) refuse("the scale of " + shown(column.name) + " is not positive");
    return column;
  }
  column.categorical = json.at("one_hot").get<bool>() ? Categorical::one_hot : Categorical::codes;
  for (const Json& level : json.at("levels")) column.levels.push_back(text_from(level));
  if (json.contains("pooled")) column.pooled = count_from(json.at("pooled"));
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
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Preprocessor Preprocessor::from_json(std::string_view text) {
  auto fitted = std::make_shared<detail::Fitted>();
  try {
    const Json json = Json::parse(text);
    if (json.at("format").get<std::string>() != format_name) refuse("this is another format");
    if (const int64_t version = count_from(json.at("version"));
        version < 1 || version > format_version) {
      fail(
          "Preprocessor::from_json: it has version {}, and this spool reads 1 to {}; use a newer "
          "spool",
          version, format_version);
    }
    fitted->dtype = named(json.at("dtype"), {float32, float64});
    fitted->dropped_rows = count_from(json.at("dropped_rows"));
    for (const Json& each : json.at("columns")) fitted->columns.push_back(column_from_json(each));
    if (json.contains("target")) fitted->target = column_from_json(json.at("target"));
  } catch (const Json::exception& error) {
    refuse(error.what());
  }
  const std::optional<FittedColumn>& target = fitted->target;
  if (target &&
      (target->has_indicator || target->is_identifier || target->type == ColumnType::datetime)) {
    refuse("the target is not one number or class");
  }
  return detail::preprocessor_of(std::move(fitted));
}

}  // namespace spool
