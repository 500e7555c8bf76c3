// From a CSV file to an imputed one-hot matrix. compare.py runs this beside pandas and polars.
//
//   csv_bench CASE FILE ROWS    writes a synthetic table: `houses` or `sales`
//   csv_bench load FILE         prints seconds, peak bytes above idle, rows, columns and a checksum

#include <spool/io/preprocess/preprocessor.h>
#include <sys/resource.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <random>
#include <string>

namespace {

std::mt19937_64 generator(0);

int below(int limit) { return static_cast<int>(generator() % limit); }

/// With leading zeros.
std::string digits(int value, int count) {
  const std::string text = std::to_string(1'000'000 + value);
  return text.substr(text.size() - count);
}

/// One value in twenty is missing.
void add_cell(std::string& line, const std::string& cell) {
  line.append(below(20) == 0 ? "NA" : cell).append(",");
}

void add_reals(std::string& line, int count) {
  for (int i = 0; i < count; ++i) {
    const std::string fraction = digits(below(10000), 4);
    add_cell(line, std::to_string(below(400) - 130) + "." + fraction);
  }
}

void add_text_and_target(std::string& line) {
  const char* const roofs[] = {"Slate", "Tile", "Metal", "Shingle", "Thatch", "NA"};
  const char* const areas[] = {"North", "South", "East", "West", "\"Old town, east\"", ""};
  line.append(roofs[below(6)]).append(",");
  line.append(areas[below(6)]).append(",");
  line.append(std::to_string(100'000 + below(900'000))).append("\n");
}

/// Eight reals, two integers, two text columns and a target.
std::string house() {
  std::string line;
  add_reals(line, 8);
  add_cell(line, std::to_string(1 + below(12)));
  add_cell(line, std::to_string(1900 + below(125)));
  add_text_and_target(line);
  return line;
}

/// A time in ISO 8601, a day-first date, dollars, a percentage, two reals, two text columns and a
/// target. The times and the dollars seldom repeat.
std::string sale() {
  std::string line = std::to_string(2020 + below(5));
  for (const int limit : {12, 28}) line.append("-").append(digits(1 + below(limit), 2));
  line.append(" ").append(digits(below(24), 2));
  for (int i = 0; i < 2; ++i) line.append(":").append(digits(below(60), 2));
  line.append(",");
  for (const int limit : {28, 12}) line.append(digits(1 + below(limit), 2)).append("/");
  line.append(std::to_string(2020 + below(5))).append(",");

  std::string dollars = "\"$";
  dollars.append(std::to_string(1 + below(99))).append(",").append(digits(below(1000), 3));
  add_cell(line, dollars.append(".").append(digits(below(100), 2)).append("\""));
  std::string share = std::to_string(below(100));
  add_cell(line, share.append(".").append(digits(below(10), 1)).append("%"));
  add_reals(line, 2);
  add_text_and_target(line);
  return line;
}

void write_table(const std::string& path, const char* header, std::string (*row)(), int64_t rows) {
  std::ofstream file(path);
  file << header << '\n';
  for (int64_t i = 0; i < rows; ++i) file << row();
  if (!file.flush()) throw spool::Error(path + ": cannot write it");
}

long long peak_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024LL;
}

void load_table(const std::string& path) {
  const long long idle = peak_bytes();
  const auto start = std::chrono::steady_clock::now();
  const spool::Tensor X = spool::load_csv(path, {.target = "price"}).X;
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  const long long peak = peak_bytes() - idle;

  // Weighted by position, so that columns in another order give another sum.
  const auto elements = X.accessor<float, 2>();
  const int64_t rows = X.size(0);
  const int64_t columns = X.size(1);
  double checksum = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < columns; ++i) checksum += elements[row][i] * static_cast<double>(i + 1);
  }
  std::cout.precision(15);
  std::cout << seconds.count() << ' ' << peak << ' ' << rows << ' ' << columns << ' ' << checksum
            << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string command = argc > 1 ? argv[1] : "";
  if (command == "houses" && argc == 4) {
    write_table(argv[2], "x0,x1,x2,x3,x4,x5,x6,x7,rooms,year,roof,area,price", house,
                std::stoll(argv[3]));
  } else if (command == "sales" && argc == 4) {
    write_table(argv[2], "sold,paid,cost,share,x0,x1,roof,area,price", sale, std::stoll(argv[3]));
  } else if (command == "load" && argc == 3) {
    load_table(argv[2]);
  } else {
    throw spool::Error("usage: csv_bench houses|sales FILE ROWS | csv_bench load FILE");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
