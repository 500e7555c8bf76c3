#pragma once

#include <doctest/doctest.h>
#include <spool/tokenizer.h>

#include <string>
#include <vector>

namespace sp = spool;

using Ids = std::vector<int64_t>;

/// The tokenizer.json of this name in variants.py.
const std::string& variant_json(const std::string& name);
inline sp::Tokenizer variant(const std::string& name) {
  return sp::Tokenizer::from_str(variant_json(name));
}

#define CHECK_REFUSED(expression, part) \
  CHECK_THROWS_WITH_AS(static_cast<void>(expression), doctest::Contains(part), sp::Error)
