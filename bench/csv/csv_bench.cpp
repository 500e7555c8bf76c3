// From a CSV file to an imputed one-hot matrix. compare.py runs this beside pandas and polars.
//
//   csv_bench write FILE ROWS   writes a synthetic table
//   csv_bench load FILE         prints seconds, peak bytes above idle, rows, columns and a checksum

#include <spool/io/preprocess/preprocessor.h>
#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <iostream>
#include <random>
#include <string>

namespace {

/// Eight reals and two integers that lack one value in twenty, two text columns, and a target.
void write_table(const std::string& path, int64_t rows) {
  const char* const roofs[] = {"Slate", "Tile", "Metal", "Shingle", "Thatch", "NA"};
  const char* const areas[] = {"North", "South", "East", "West", "\"Old town, east\"", ""};
  std::FILE* const file = std::fopen(path.c_str(), "w");
  if (file == nullptr) throw spool::Error(path + ": cannot write it");
  std::mt19937_64 random(0);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  std::fputs("x0,x1,x2,x3,x4,x5,x6,x7,rooms,year,roof,area,price\n", file);
  for (int64_t row = 0; row < rows; ++row) {
    std::string line;
    const auto add = [&](const std::string& cell) { line += below(20) == 0 ? "NA," : cell + ","; };
    for (int i = 0; i < 8; ++i) {
      const std::string fraction = std::to_string(10000 + below(10000)).substr(1);
      add(std::to_string(below(400) - 130) + "." + fraction);
    }
    add(std::to_string(1 + below(12)));
    add(std::to_string(1900 + below(125)));
    line.append(roofs[below(6)]).append(",");
    line.append(areas[below(6)]).append(",");
    line.append(std::to_string(100'000 + below(900'000))).append("\n");
    std::fputs(line.c_str(), file);
  }
  if (std::ferror(file) != 0 || std::fclose(file) != 0)
    throw spool::Error(path + ": cannot write it");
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
  if (command == "write" && argc == 4) {
    write_table(argv[2], std::stoll(argv[3]));
  } else if (command == "load" && argc == 3) {
    load_table(argv[2]);
  } else {
    throw spool::Error("usage: csv_bench write FILE ROWS | csv_bench load FILE");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
