// Replays the records that answers.py describes.

#include <zlib.h>

#include <sstream>

#include "tests/support/fixture_path.h"
#include "tests/tokenizer/support.h"

namespace {

using Record = std::vector<std::string>;

std::vector<Record> read_records() {
  gzFile file = gzopen(sp::test::fixture_path(TOKENIZER_ANSWERS).c_str(), "rb");
  REQUIRE(file != nullptr);
  std::stringstream bytes;
  char block[1 << 16];
  for (int count = 0; (count = gzread(file, block, sizeof block)) > 0;) bytes.write(block, count);
  REQUIRE(gzclose(file) == Z_OK);
  std::vector<Record> result;
  for (std::string record; std::getline(bytes, record, '\xFF');) {
    std::istringstream fields(record);
    result.emplace_back();
    for (std::string field; std::getline(fields, field, '\xFE');) result.back().push_back(field);
  }
  return result;
}

const std::vector<Record>& records() {
  static const std::vector<Record> all = read_records();
  return all;
}

std::string listed(const Ids& ids) {
  std::string text;
  for (const int64_t id : ids) text.append(text.empty() ? "" : " ").append(std::to_string(id));
  return text;
}

Ids parse_ids(const std::string& text) {
  std::istringstream numbers(text);
  Ids ids;
  for (int64_t id = 0; numbers >> id;) ids.push_back(id);
  return ids;
}

std::string pair_answer(const sp::Tokenizer& tokenizer, const Record& record) {
  try {
    const auto [ids, mask, types] = tokenizer.encode_pair(record[1], record[2]);
    return listed(ids) + " | " + listed(mask) + " | " + listed(types);
  } catch (const sp::Error&) {
    return "error";
  }
}

void replay(const sp::Tokenizer& tokenizer, const Record& record) {
  const std::string& kind = record[0];
  const std::string& input = record[1];
  const std::string& expected = record.back();
  CAPTURE(input);
  if (kind == "size") {
    CHECK(tokenizer.vocab_size() == std::stoll(expected));
  } else if (kind == "token") {
    CHECK(tokenizer.token_to_id(input) == std::stoll(record[2]));
    CHECK(tokenizer.id_to_token(std::stoll(record[2])) == expected);
  } else if (kind == "encode") {
    CHECK(listed(tokenizer.encode(input)) == expected);
  } else if (kind == "plain") {
    const sp::EncodeOptions plain = {.add_special_tokens = false, .split_special_tokens = true};
    CHECK(listed(tokenizer.encode(input, plain)) == expected);
  } else if (kind == "pair") {
    CHECK(pair_answer(tokenizer, record) == expected);
  } else if (kind == "checksum") {
    const Ids ids = tokenizer.encode(input);
    const auto* bytes = reinterpret_cast<const Bytef*>(ids.data());
    CHECK(crc32_z(0, bytes, ids.size() * sizeof(int64_t)) == std::stoull(expected));
  } else {
    REQUIRE(kind == "decode");
    CHECK(tokenizer.decode(parse_ids(input)) == record[2]);
    CHECK(tokenizer.decode(parse_ids(input), {.skip_special_tokens = false}) == expected);
  }
}

}  // namespace

const std::string& variant_json(const std::string& name) {
  for (const Record& record : records()) {
    if (record[0] == "file" && record[1] == name) return record[2];
  }
  throw std::out_of_range("no tokenizer is called " + name);
}

TEST_CASE("the answers are Hugging Face's") {
  REQUIRE(records().size() > 1000);
  for (auto record = records().begin(); record != records().end();) {
    const std::string name = record->at(1);
    CAPTURE(name);
    const auto tokenizer = sp::Tokenizer::from_str(record->at(2));
    while (++record != records().end() && record->at(0) != "file") replay(tokenizer, *record);
  }
}
