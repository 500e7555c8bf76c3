#include <tests/io/support.h>
#include <zlib.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

Folder::Folder() : path_(std::filesystem::temp_directory_path() / "spool-test-XXXXXX") {
  REQUIRE(mkdtemp(path_.data()) != nullptr);
}

Folder::~Folder() { std::filesystem::remove_all(path_); }

std::string Folder::write(const std::string& name, const std::string& bytes) const {
  std::ofstream(path(name), std::ios::binary) << bytes;
  return path(name);
}

std::string Folder::read(const std::string& name) const {
  std::ostringstream bytes;
  bytes << std::ifstream(path(name), std::ios::binary).rdbuf();
  return bytes.str();
}

int Folder::file_count() const {
  return static_cast<int>(std::distance(std::filesystem::directory_iterator(path_), {}));
}

std::string gzip(const std::string& bytes) {
  const Folder folder;
  gzFile file = gzopen(folder.path("z").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return folder.read("z");
}

sp::Table read(const std::string& text, const sp::CsvOptions& options) {
  std::istringstream stream(text);
  return sp::read_csv(stream, options);
}

namespace {

std::string column_text(const Texts& cells) {
  std::string text = "v,k\n";
  for (const std::string& cell : cells) text += '"' + cell + "\",a\n";
  return text;
}

}  // namespace

sp::Table read_column_table(const Texts& cells) { return read(column_text(cells)); }

sp::LoadedCsv load(const std::string& text, const sp::LoadCsvOptions& options) {
  std::istringstream stream(text);
  return sp::load_csv(stream, options);
}

std::string cells(const sp::Column& column) {
  std::string joined;
  for (int64_t row = 0; row < column.size(); ++row) {
    joined += (row > 0 ? "|" : "") + column.text(row);
  }
  return joined;
}

std::string summary(const sp::Table& table) {
  std::string joined;
  for (const sp::Column& column : table.columns()) {
    joined += (joined.empty() ? "" : "; ") + column.name() + " " + to_string(column.type()) + " " +
              cells(column);
  }
  return joined;
}

void check_read(const std::string& text, const std::string& expected,
                std::initializer_list<const char*> warning, const sp::CsvOptions& options) {
  CAPTURE(text);
  sp::Table table;
  CHECK(error_of([&] { table = read(text, options); }) == "no error");
  CHECK(summary(table) == expected);
  if (warning.size() == 0) {
    CHECK(only(table.warnings()) == "0 warnings");
  } else {
    check_mentions(only(table.warnings()), warning);
  }
}

void check_column(const Texts& cells, const std::string& expected,
                  std::initializer_list<const char*> warning) {
  check_read(column_text(cells), "v " + expected, warning, {.columns = {"v"}});
}

void check_mentions(const std::string& message, std::initializer_list<const char*> parts) {
  for (const std::string part : parts) {
    INFO("the message: ", message, "\nthe part: ", part);
    CHECK(message.find(part) != std::string::npos);
  }
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const sp::Error& error) {
    return error.message();
  }
  return "no error";
}

std::string only(const Texts& warnings) {
  return warnings.size() == 1 ? warnings[0] : std::to_string(warnings.size()) + " warnings";
}
