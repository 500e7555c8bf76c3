#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spool::detail::tokenizer {

/// A value in a tokenizer.json. It knows its place, so that an error can name the file and the
/// field. Reading it as what it is not is such an error.
class Json {
 public:
  static Json parse(std::string_view text, const std::string& file);

  /// A missing member is null.
  Json operator[](std::string_view key) const;
  std::vector<std::pair<std::string_view, Json>> members() const;
  std::vector<Json> elements() const;

  bool is_null() const;
  bool is_string() const;
  bool is_list() const;

  const std::string& string() const;
  double number() const;
  /// From 0 to 2^31 - 1.
  int32_t integer() const;
  // With a value for null.
  std::string string_or(std::string_view fallback) const;
  int32_t integer_or(int32_t fallback) const;
  bool boolean_or(bool fallback) const;

  /// The enumerator whose name this string is. `names` are in the order of the enumerators.
  template <class Enum>
  Enum choice(std::initializer_list<std::string_view> names) const {
    return static_cast<Enum>(index_among(names));
  }

  /// The components of a stage, in order. A Sequence lists its own under `key`, and null has none.
  std::vector<Json> steps(std::string_view key) const;

  /// `problem` follows the field's name, as in "is empty".
  [[noreturn]] void refuse(std::string_view problem) const;
  /// For what a valid file may hold, and spool lacks.
  [[noreturn]] void unsupported(std::string_view what, std::string_view supported) const;
  /// The same where this string names it.
  [[noreturn]] void unsupported(std::string_view supported) const;

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const void* value, std::string place)
      : document_(std::move(document)), value_(value), place_(std::move(place)) {}
  int index_among(std::initializer_list<std::string_view> names) const;
  void expect(bool holds, std::string_view kind) const;

  std::shared_ptr<const Document> document_;
  // An nlohmann::json, whose header is too slow to compile more than once.
  const void* value_;
  std::string place_;
};

}  // namespace spool::detail::tokenizer
