#include "tests/support/fixtures.h"

#include <zlib.h>

#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "tests/support/device.h"

namespace spool::test {

namespace {

// No spool::Error, so that a broken fixture cannot pass for an op that refuses its arguments.
void require(bool condition, const std::string& problem) {
  if (!condition) throw std::logic_error("fixtures: " + problem);
}

DType dtype_named(const std::string& name) {
  for (const detail::DTypeTraits& each : detail::dtype_table) {
    if (each.name == name) return each.dtype;
  }
  throw std::logic_error("fixtures: no dtype is named " + name);
}

/// The numbers, with commas between them, at the start of `text`.
Line parse_numbers(const char* text) {
  Line numbers;
  for (char* end = nullptr;; text = end + 1) {
    const double number = std::strtod(text, &end);
    if (end != text) numbers.push_back(number);
    if (*end != ',') return numbers;
  }
}

Array parse_array(const std::string& token) {
  const size_t bracket = token.find('[');
  Array array;
  array.dtype = dtype_named(token.substr(0, bracket));
  for (const double size : parse_numbers(&token[bracket + 1]))
    array.shape.push_back(static_cast<int64_t>(size));
  array.values = parse_numbers(&token[token.find(':') + 1]);
  return array;
}

Argument parse_argument(const std::string& token, std::istream& rest) {
  using enum Argument::Kind;
  if (token == "None") return {none};
  if (token == "Ellipsis") return {ellipsis};
  if (token == "True" || token == "False") return {number, token == "True"};
  if (token.starts_with("complex:")) {
    const Line parts = parse_numbers(&token[token.find(':') + 1]);
    return {number, detail::Complex<double>(parts.at(0), parts.at(1))};
  }
  if (token[0] == '\'') return {.kind = word, .word = token.substr(1)};
  if (token == "(" || token == "slice") {
    Argument sequence = {token == "(" ? list : slice};
    std::string next;
    if (sequence.kind == slice) rest >> next;
    while (rest >> next && next != ")") sequence.items.push_back(parse_argument(next, rest));
    return sequence;
  }
  if (token.find('[') != std::string::npos) {
    const bool starred = token[0] == '*';
    return {.kind = array, .array = parse_array(token.substr(starred)), .has_gradient = starred};
  }
  if (token.find_first_not_of("-0123456789") == std::string::npos)
    return {number, std::stoll(token)};
  return {number, std::stod(token)};
}

Fixture parse_fixture(const std::string& line) {
  Fixture fixture;
  fixture.text = line;
  std::istringstream tokens(line);
  tokens >> fixture.op;
  std::string token;
  while (tokens >> token && token != "->")
    fixture.arguments.push_back(parse_argument(token, tokens));
  Arrays* arrays = &fixture.results;
  while (tokens >> token) {
    if (token == "raises") {
      fixture.raises = true;
    } else if (token == "gradients") {
      arrays = &fixture.gradients;
    } else {
      arrays->push_back(parse_array(token));
    }
  }
  return fixture;
}

std::string read_gzip(const std::string& path) {
  gzFile file = gzopen(path.c_str(), "rb");
  require(file != nullptr, "cannot open " + path);
  std::string text;
  char block[1 << 16];
  for (int count = 0; (count = gzread(file, block, sizeof block)) > 0;) text.append(block, count);
  require(gzclose(file) == Z_OK, path + " is cut short");
  return text;
}

Index to_index(const Argument& item) {
  using Kind = Argument::Kind;
  if (item.kind == Kind::none) return newaxis;
  if (item.kind == Kind::ellipsis) return ellipsis;
  if (item.kind == Kind::array) return item.tensor;
  if (item.kind != Kind::slice) return item.integer();
  return Slice(item.items[0].optional_integer(), item.items[1].optional_integer(),
               item.items[2].integer());
}

}  // namespace

int64_t Argument::integer() const {
  require(kind == Kind::number && !number.is_floating_point(), "an integer was expected");
  return number.to<int64_t>();
}

double Argument::real() const {
  require(kind == Kind::number, "a number was expected");
  return number.to<double>();
}

std::optional<int64_t> Argument::optional_integer() const {
  return is_none() ? std::nullopt : std::optional(integer());
}

std::optional<double> Argument::optional_real() const {
  return is_none() ? std::nullopt : std::optional(real());
}

Shape Argument::shape() const {
  if (!is_list()) return integer();
  Shape sizes;
  for (const Argument& item : items) sizes.push_back(item.integer());
  return sizes;
}

Operand Argument::operand() const {
  require(is_tensor() || kind == Kind::number, "a tensor or a number was expected");
  return is_tensor() ? Operand(tensor) : Operand(number);
}

std::optional<Operand> Argument::optional_operand() const {
  if (is_none()) return std::nullopt;
  return operand();
}

Tensors Argument::tensors() const {
  require(is_list(), "a list was expected");
  Tensors all;
  for (const Argument& item : items) all.push_back(item.tensor);
  return all;
}

std::vector<Index> Argument::indices() const {
  if (!is_list()) return {to_index(*this)};
  std::vector<Index> all;
  for (const Argument& item : items) all.push_back(to_index(item));
  return all;
}

TensorOptions Argument::options() const {
  return {is_none() ? std::nullopt : std::optional(dtype_named(word)), test_device()};
}

std::vector<Fixture> read_fixtures(const std::string& path) {
  std::istringstream lines(read_gzip(path));
  std::string line;
  std::getline(lines, line);
  require(line.starts_with("spool-fixtures 1 "), path + " is not in version 1 of the format");
  std::vector<Fixture> fixtures;
  while (std::getline(lines, line)) fixtures.push_back(parse_fixture(line));
  return fixtures;
}

}  // namespace spool::test
