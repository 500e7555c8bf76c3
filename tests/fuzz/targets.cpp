// A libFuzzer target for each parser. The program's name, such as fuzz_npy, picks one.
// Any input may be refused with a spool::Error; anything else that goes wrong is a finding.

#include <spool/io/files.h>
#include <spool/io/formats/formats.h>
#include <spool/io/formats/shards.h>
#include <spool/io/formats/zip_reader.h>
#include <spool/io/image/codecs.h>
#include <spool/io/preprocess/preprocessor.h>
#include <spool/ops/creation.h>
#include <spool/runtime/launch.h>
#include <spool/tensor/layout.h>
#include <zlib.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace sp = spool;
namespace io = spool::detail::io;
using namespace std::string_literals;

namespace {

using Seeds = std::vector<std::string>;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "finding: %s\n", what);
  std::abort();
}

sp::Table read(const std::string& text, const sp::CsvOptions& options = {}) {
  std::istringstream stream(text);
  return sp::read_csv(stream, options);
}

/// What write_csv makes of a table must read back as the same cells, with no options.
void check_round_trip(const sp::Table& table) {
  std::ostringstream written;
  sp::write_csv(written, table);
  sp::Table again;
  try {
    again = read(written.str());
  } catch (const sp::Error& error) {
    require(false, error.what());
  }
  require(again.num_rows() == table.num_rows(), "rows were lost");
  require(again.num_columns() == table.num_columns(), "columns were lost");
  const std::vector<sp::Column> before = table.columns();
  const std::vector<sp::Column> after = again.columns();
  for (std::size_t i = 0; i < before.size(); ++i) {
    require(before[i].type() == after[i].type() || before[i].missing_count() == table.num_rows(),
            "a type changed");
    for (int64_t row = 0; row < table.num_rows(); ++row) {
      require(before[i].text(row) == after[i].text(row), "a cell changed");
    }
  }
}

/// The first two bytes choose options.
sp::CsvOptions options_from(std::string_view input) {
  const auto bit = [&](int position) { return (input[position / 8] >> position % 8 & 1) != 0; };
  sp::CsvOptions options{.max_bytes = 1 << 16};
  if (bit(0)) options.header = bit(1);
  if (bit(2)) options.decimal = ',';
  if (bit(3)) options.na_values = {"-200", "x"};
  if (bit(4)) options.default_type = static_cast<sp::ColumnType>((input[0] >> 5 & 7) % 5);
  if (!bit(4) && bit(7)) options.encoding = "latin1";
  if (bit(8)) options.dayfirst = bit(9);
  if (bit(10)) options.comment = '#';
  if (bit(11)) options.skip_footer = bit(9) ? 2 : 0;
  if (bit(12)) options.delim_whitespace = true;
  if (bit(13)) options.date_format = bit(9) ? "%Y%m%d" : "%y %b %d %H:%M%z";
  if (bit(14)) options.row_names = true;
  if (bit(15)) options.quoted_text = true;
  return options;
}

void fuzz_csv(std::string_view input) {
  if (input.size() < 2) return;
  sp::CsvOptions options = options_from(input);
  const std::string text(input.substr(2));
  const sp::Table table = read(text, options);
  check_round_trip(table);

  options.verbatim = true;
  const sp::Table typed = read(text, options);
  require(typed.num_rows() == table.num_rows(), "verbatim gives other rows");
  const auto fitted = sp::Preprocessor::fit(table, {.standardize = true, .max_levels = 5});
  const auto stored = sp::Preprocessor::from_json(fitted.to_json());
  require(stored.transform(table).size(1) == std::ssize(fitted.feature_names()),
          "features and names differ");
  stored.transform(typed);
}

const char* const sample_table =
    "n,w,b,d,p,y\n1.5,a,true,31/01/2024,5%,u\nNA,\"b,\"\"c\",,,:,v\n-2e3,,FALSE,01/03/2025,0,u\n";

Seeds csv_seeds() {
  Seeds seeds = {
      sample_table,
      "Title\r\n\r\na;b\r\n1.000,5;$2\r\n?;'007\r\nTotal;3",
      "sep=|\na|a\n9223372036854775807|inf\n",
      ("# a, b\nk,p,s\n[x],[m],s\n#f00,\"$1,250.00\",78115 b\n"
       "# c\nq,(40.10),..\nTotal,1209.9,\n\nSource: x"),
      "Title\ncity       n  kind\n----\nNew York  12  big\nOslo          small\n\nNote: x",
      "# x y\n1 2024-01-31 10:00\n3\t\t2024-02-01 11:00\n",
      "len\twid\ns1\t4,5 €\t02139\ns2\t1.250 €\t192.168.100.200\n",
      ("a,b,c\n2024-01-31T23:30:00.5+05:30,\"Wed, 31 Jan 2024 2:05 PM\",2024 "
       "Q1\n20240131T1405Z,1/2/24,Mai 2024\n"),
      "land,2019,2020\n0,1,2\n24 Jan 31 10:00+0100,20240131,+49 170 123\n",
      "\"a\",\"b\"\r\n\"5%\",1\n\"'=x\",\n"};
  for (std::string& seed : seeds) seed.insert(0, 2, '\0');
  return seeds;
}

void fuzz_preprocessor(std::string_view input) {
  static const sp::Table table = read(sample_table);
  const sp::Preprocessor preprocessor = sp::Preprocessor::from_json(input);
  preprocessor.describe();
  require(preprocessor.transform(table).size(1) == std::ssize(preprocessor.feature_names()),
          "features and names differ");
  preprocessor.transform_target(table);
}

Seeds preprocessor_seeds() {
  const sp::Table table = read(sample_table);
  return {sp::Preprocessor::fit(table, {.target = "y"}).to_json(),
          sp::Preprocessor::fit(table,
                                {.impute = sp::Impute::most_frequent, .missing_indicators = true})
              .to_json()};
}

template <auto Read>
void fuzz_reader(std::string_view input) {
  io::MemorySource source("fuzz", input);
  Read(source);
}

void fuzz_npz(std::string_view input) {
  const io::MemorySource source("fuzz", input);
  io::read_npz(io::ZipReader(source));
}

/// Both forms. The sanitizer checks that the ends of each view lie in its storage.
void fuzz_torch(std::string_view input) {
  for (const auto& [name, tensor] : sp::deserialize(input)) {
    if (tensor.numel() == 0) continue;
    const auto [begin, end] = sp::detail::addresses_of(sp::detail::wait_for_values(tensor));
    for (const intptr_t address : {begin, end - 1}) {
      [[maybe_unused]] const char byte = *reinterpret_cast<const volatile char*>(address);
    }
  }
}

/// A zip's checksums are set to 0, which is not verified, so that a change reaches the pickle.
Seeds torch_seeds() {
  Seeds seeds;
  for (const auto& [name, tensor] : sp::load("tests/fixtures/torch_files.safetensors")) {
    if (name.find('/') != std::string::npos) continue;
    std::string& seed =
        seeds.emplace_back(tensor.data_ptr<uint8_t>(), tensor.data_ptr<uint8_t>() + tensor.numel());
    for (auto at = seed.find("PK\1\2"); at < seed.size(); at = seed.find("PK\1\2", at + 1)) {
      seed.replace(at + 16, 4, 4, '\0');
    }
  }
  return seeds;
}

Seeds shard_index_seeds() {
  return {R"({"metadata":{"n":[1.5,null]},"weight_map":{"w":"a.bin"}})"};
}

/// Through `deserialize`, which also covers gzip and telling the formats apart.
void fuzz_idx(std::string_view input) { sp::deserialize(input); }

const std::string idx_seed = "\0\0\x0B\2\0\0\0\1\0\0\0\2\1\0\xFF\xFE"s;

template <sp::FileFormat Format>
Seeds written_seeds() {
  sp::TensorMap tensors = sp::deserialize(idx_seed);
  if (Format != sp::FileFormat::npy) tensors["again"] = tensors["0"];
  if (Format == sp::FileFormat::safetensors) tensors.metadata()["key"] = "value";
  return {sp::serialize(tensors, Format)};
}

Seeds idx_seeds() {
  // The second is gzip with one stored block, and a wrong checksum.
  return {idx_seed,
          "\x1F\x8B\x08\0\0\0\0\0\0\3\1\x10\0\xEF\xFF"s + idx_seed + "\0\0\0\0\x10\0\0\0"s};
}

Seeds mxnet_seeds() {
  const uint32_t words[] = {0x112, 0, 0, 0, 1, 0, 0xF993FAC9, 0, 1, 1, 0, 1, 0, 4, 7, 1, 0, 1, 0};
  return {std::string(reinterpret_cast<const char*>(words), sizeof words) + "w"};
}

/// Mends a PNG's checksums, which would otherwise stop nearly every input.
std::string with_checksums(std::string bytes) {
  for (std::size_t at = 8; bytes.starts_with("\x89PNG") && at + 12 <= bytes.size();) {
    const std::size_t length = sp::detail::image::parse_unsigned(bytes.substr(at, 4));
    if (at + 12 + length > bytes.size()) break;
    const uLong sum = crc32_z(0, reinterpret_cast<const Bytef*>(&bytes[at + 4]), 4 + length);
    at += 12 + length;
    for (int i = 0; i < 4; ++i) bytes[at - 1 - i] = static_cast<char>(sum >> 8 * i);
  }
  return bytes;
}

/// The size picks the mode.
void fuzz_image(std::string_view input) {
  const auto mode = static_cast<sp::ImageReadMode>(input.size() % 5);
  sp::decode_image(with_checksums(std::string(input)), {.mode = mode, .max_pixels = 1 << 16});
}

Seeds image_seeds() {
  Seeds seeds;
  for (const auto& [name, tensor] : sp::load("tests/image/image_fixtures.safetensors")) {
    if (name.starts_with("file/")) seeds.emplace_back(io::HostBytes(tensor).view());
  }
  return seeds;
}

struct Target {
  const char* name;
  void (*run)(std::string_view);
  Seeds (*seeds)();
};

constexpr Target targets[] = {
    {"fuzz_csv", fuzz_csv, csv_seeds},
    {"fuzz_preprocessor", fuzz_preprocessor, preprocessor_seeds},
    {"fuzz_safetensors", fuzz_reader<io::read_safetensors>,
     written_seeds<sp::FileFormat::safetensors>},
    {"fuzz_npy", fuzz_reader<io::read_npy>, written_seeds<sp::FileFormat::npy>},
    {"fuzz_npz", fuzz_npz, written_seeds<sp::FileFormat::npz>},
    {"fuzz_idx", fuzz_idx, idx_seeds},
    {"fuzz_mxnet", fuzz_reader<io::read_mxnet>, mxnet_seeds},
    {"fuzz_torch", fuzz_torch, torch_seeds},
    {"fuzz_image", fuzz_image, image_seeds},
    {"fuzz_shard_index", fuzz_reader<io::read_shard_index>, shard_index_seeds}};

const Target* chosen = nullptr;

}  // namespace

/// Stands in for the library's own, whose cached blocks would hide an overrun from the sanitizer.
sp::Tensor sp::detail::allocate(const char* op, const Shape& shape, DType dtype, Device) {
  void* const memory = std::malloc(checked_numel(op, shape) * element_size(dtype));
  return borrow({memory, dtype, false}, shape, nullptr, [memory] { std::free(memory); });
}

/// If the last argument is a folder, it is the corpus and gets the seeds.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const Target& target : targets) {
    if (std::string_view((*argv)[0]).ends_with(target.name)) chosen = &target;
  }
  require(chosen != nullptr, "the program's name is that of no target");
  int count = 0;
  for (const std::string& seed : chosen->seeds()) {
    std::ofstream((*argv)[*argc - 1] + "/seed-"s + std::to_string(count++)) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, std::size_t size) {
  try {
    chosen->run({reinterpret_cast<const char*>(data), size});
  } catch (const sp::Error&) {
    // A refusal is a right answer.
  }
  return 0;
}
