#pragma once

// The command line of the programs that train on a table.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spool/spool.h>

#include <string>
#include <utility>
#include <vector>

inline constexpr const char* table_options =
    R"(  --drop COLUMN     leave a column out, such as an identifier; may be repeated
  --text COLUMN     read a column as text although it looks numeric; may be repeated
  --encoding NAME   the file's encoding, if it is not UTF-8, such as latin1
  --delimiter C     the separator, if it is not a comma, semicolon, tab or bar
  --decimal C       '.' or ',', if the file leaves that open
  --na-value TEXT   a further marker of a missing value; may be repeated
  --skip-rows N     how many lines stand above the table
  --header yes|no   whether the first row holds the names, if the file leaves that open)";

struct TableArguments {
  std::vector<std::string> paths;
  std::string target;
  std::vector<std::string> drop;
  bool classify = false;
  bool wants_help = false;
  spool::CsvOptions csv;

  /// Throws spool::Error for an option that is unknown or malformed.
  TableArguments(const std::vector<std::string>& words, size_t max_files, std::string usage)
      : usage_(std::move(usage)) {
    for (size_t i = 0; i < words.size(); ++i) {
      const std::string& word = words[i];
      const size_t equals = word.find('=');
      if (word == "--help" || word == "-h") {
        wants_help = true;
      } else if (word == "--classify") {
        classify = true;
      } else if (!word.starts_with("--")) {
        if (paths.size() == max_files) refuse("'" + word + "' is one file too many");
        paths.push_back(word);
      } else if (equals != std::string::npos) {
        set(word.substr(0, equals), word.substr(equals + 1));
      } else {
        if (++i == words.size()) refuse(word + " needs a value");
        set(word, words[i]);
      }
    }
    if (paths.empty() && !wants_help) refuse("no file is named");
  }

  /// The rows of `all` that have a target, without the columns to leave out.
  spool::Table examples_in(const spool::Table& all) const {
    if (target.empty()) {
      throw spool::Error(fmt::format("name the column to predict with --target: one of {}",
                                     fmt::join(all.column_names(), ", ")));
    }
    spool::Table table = all.drop(drop).dropna({.subset = {target}});
    if (const int64_t dropped = all.num_rows() - table.num_rows(); dropped > 0) {
      fmt::print("left out {} rows that have no {}\n", dropped, table[target].name());
    }
    return table;
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    throw spool::Error(problem + "\n" + usage_);
  }

  void set(const std::string& option, const std::string& value) {
    const bool is_count = !value.empty() && value.size() < 10 &&
                          value.find_first_not_of("0123456789") == std::string::npos;
    if (option == "--target") {
      target = value;
    } else if (option == "--drop") {
      drop.push_back(value);
    } else if (option == "--text") {
      csv.types[value] = spool::ColumnType::text;
    } else if (option == "--encoding") {
      csv.encoding = value;
    } else if (option == "--na-value") {
      csv.na_values.push_back(value);
    } else if (option == "--delimiter" && value.size() == 1) {
      csv.delimiter = value[0];
    } else if (option == "--decimal" && value.size() == 1) {
      csv.decimal = value[0];
    } else if (option == "--skip-rows" && is_count) {
      csv.skip_rows = std::stoll(value);
    } else if (option == "--header" && (value == "yes" || value == "no")) {
      csv.header = value == "yes";
    } else {
      refuse("'" + option + " " + value + "' is none of the options");
    }
  }

  std::string usage_;
};
