// The command line: its flags, its help and its exit codes.

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cstdio>
#include <map>

#include "cli/commands.h"
#include "cli/messages.h"
#include "cli/wording.h"

namespace spool::cli {
namespace {

constexpr int bad_data = 1;
constexpr int bad_usage = 2;

using Use = std::function<void(const std::string&)>;

CLI::Option* add(CLI::App& verb, const std::string& flag, const std::string& value,
                 const std::string& help, const Use& use) {
  return verb.add_option_function<std::string>(flag, use, help)->type_name(value)->take_last();
}

CLI::Option* add_repeated(CLI::App& verb, const std::string& flag, const std::string& value,
                          const std::string& help, const Use& use) {
  return add(verb, flag, value, help + "; may be repeated", [](const std::string&) {})
      ->take_all()
      ->each(use);
}

template <class T>
CLI::Option* add_choice(CLI::App& verb, const std::string& flag, const std::string& help,
                        const std::vector<std::pair<std::string, T>>& choices, T& chosen) {
  std::string names;
  for (const auto& choice : choices) names += (names.empty() ? "" : "|") + choice.first;
  return add(verb, flag, names, help, [=, &chosen](const std::string& word) {
    const auto match = std::ranges::find(choices, word, &std::pair<std::string, T>::first);
    if (match == choices.end()) throw UsageError(flag + " takes " + names + ", not '" + word + "'");
    chosen = match->second;
  });
}

template <class T>
CLI::Option* add_count(CLI::App& verb, const std::string& flag, const std::string& help, T& count) {
  return add(verb, flag, "N", help, [=, &count](const std::string& word) {
    if (word.empty() || word.size() > 18 || word.find_first_not_of("0123456789") != word.npos) {
      throw UsageError(flag + " takes a whole number of 0 or more, not '" + word + "'");
    }
    count = std::stoll(word);
  });
}

void add_character(CLI::App& verb, const std::string& flag, const std::string& help,
                   std::optional<char>& character) {
  add(verb, flag, "C", help, [=, &character](const std::string& word) {
    const std::map<std::string, char> named = {
        {"tab", '\t'}, {"\\t", '\t'}, {"space", ' '}, {"none", '\0'}};
    if ((word.size() != 1 && !named.contains(word)) || (word == "none" && flag != "--comment")) {
      throw UsageError(flag + " takes one character, not '" + word + "'");
    }
    if (word == "\"") throw UsageError(flag + " cannot be a quote");
    character = word.size() == 1 ? word[0] : named.at(word);
  });
}

template <class T>
void add_yes_or_no(CLI::App& verb, const std::string& flag, const std::string& help, T& answer) {
  add_choice(verb, flag, help, {{"yes", true}, {"no", false}, {"true", true}, {"false", false}},
             answer)
      ->type_name("yes|no");
}

void add_layout_flags(CLI::App& verb, CsvOptions& csv) {
  verb.option_defaults()->group("The file's layout, where a guess is wrong");
  add(verb, "--encoding", "NAME", "the encoding, if it is not UTF-8, such as latin1",
      [&](const std::string& name) { csv.encoding = name; });
  add_character(verb, "--delimiter", "the separator: a character, tab or space", csv.delimiter);
  add_yes_or_no(verb, "--delim-whitespace", "whether runs of spaces split the columns",
                csv.delim_whitespace);
  add_yes_or_no(verb, "--header", "whether the first row holds the names", csv.header);
  add_yes_or_no(verb, "--units-row", "whether the row below them holds units", csv.units_row);
  add_yes_or_no(verb, "--row-names", "whether each row starts with its name", csv.row_names);
  add_count(verb, "--skip-rows", "how many lines stand above the table", csv.skip_rows);
  add_count(verb, "--skip-footer", "how many lines stand below it", csv.skip_footer);
  add_character(verb, "--comment", "the character that starts a comment, or none", csv.comment);
  add_count(verb, "--max-bytes", "the most text to read; 4 GiB by default", csv.max_bytes);
}

void add_value_flags(CLI::App& verb, CsvOptions& csv) {
  verb.option_defaults()->group("Its values");
  add_choice(verb, "--decimal", "the decimal mark", {{".", '.'}, {",", ','}}, csv.decimal);
  add_repeated(verb, "--column-decimal", "COLUMN=MARK", "one column's decimal mark",
               [&](const std::string& word) {
                 if (!word.ends_with("=.") && !word.ends_with("=,")) {
                   throw UsageError("--column-decimal takes COLUMN=. or COLUMN=,");
                 }
                 csv.column_decimal[word.substr(0, word.size() - 2)] = word.back();
               });
  add_yes_or_no(verb, "--dayfirst", "whether 03/04/2024 is in April", csv.dayfirst);
  add(verb, "--date-format", "FORMAT", "another spelling of dates, such as %Y%m%d",
      [&](const std::string& format) { csv.date_format = format; });
  add_repeated(verb, "--na-value", "TEXT", "a further marker of a missing value",
               [&](const std::string& text) { csv.na_values.push_back(text); });
  add_yes_or_no(verb, "--keep-default-na", "whether NA, null and the like mean missing",
                csv.keep_default_na);
  const auto add_type = [&](const std::string& flag, const std::string& what, ColumnType type) {
    add_repeated(verb, flag, "COLUMN", "read a column as " + what,
                 [&csv, type](const std::string& name) { csv.types[name] = type; });
  };
  add_type("--text", "text", ColumnType::text);
  add_type("--number", "numbers", ColumnType::real);
  add_type("--date", "dates", ColumnType::datetime);
}

void add_reader_flags(CLI::App& verb, CsvOptions& csv) {
  add_layout_flags(verb, csv);
  add_value_flags(verb, csv);
}

void add_train(CLI::App& app, TrainArguments& arguments) {
  CLI::App& verb = *app.add_subcommand("train", "Fit a model to a table, score it and save it");
  verb.add_option("FILE", arguments.file, "the table, or - for standard input")->required();
  add(verb, "--target", "COLUMN", "the column to predict",
      [&](const std::string& name) { arguments.target = name; });
  add(verb, "--save", "MODEL", "the .safetensors file to write the model to",
      [&](const std::string& path) { arguments.save = path; });
  add_repeated(verb, "--drop", "COLUMN", "leave a column out",
               [&](const std::string& name) { arguments.drop.push_back(name); });
  add_repeated(verb, "--keep", "COLUMN", "use a column that looks like an identifier",
               [&](const std::string& name) { arguments.preprocess.keep.push_back(name); });
  CLI::Option* classify = verb.add_flag_callback(
      "--classify", [&] { arguments.classify = true; }, "take a numeric target as classes");
  verb.add_flag_callback(
          "--regress", [&] { arguments.classify = false; }, "take a numeric target as amounts")
      ->excludes(classify);
  add_count(verb, "--max-levels",
            "pool a category's rarest levels past this many; 10000 by default",
            arguments.preprocess.max_levels);
  add_count(verb, "--min-frequency", "pool the levels that have fewer rows",
            arguments.preprocess.min_frequency);
  add_count(verb, "--seed", "another seed holds out other rows; 0 by default", arguments.seed);
  add_reader_flags(verb, arguments.csv);
  verb.callback([&] { train(arguments); });
}

void add_predict(CLI::App& app, PredictArguments& arguments) {
  CLI::App& verb = *app.add_subcommand("predict", "Add a saved model's predictions to a table");
  verb.add_option("MODEL", arguments.model, "a file from train --save")->required();
  verb.add_option("FILE", arguments.file, "the table, or - for standard input")->required();
  add(verb, "--output", "FILE", "the file to write; standard output by default",
      [&](const std::string& path) { arguments.output = path; });
  add_character(verb, "--output-delimiter", "by default a comma, or a tab in a .tsv file",
                arguments.output_delimiter);
  add_reader_flags(verb, arguments.csv);
  verb.callback([&] { predict(arguments); });
}

void add_show(CLI::App& app, ShowArguments& arguments) {
  CLI::App& verb = *app.add_subcommand("show", "Describe a table, a tensor file or a saved model");
  verb.add_option("FILE", arguments.file, "the file, or - for standard input")->required();
  add_reader_flags(verb, arguments.csv);
  verb.callback([&] { show(arguments); });
}

bool takes_value(const CLI::App& app, const std::string& flag) {
  const auto has_it = [&](const CLI::App* verb) {
    const CLI::Option* option = verb->get_option_no_throw(flag);
    return option != nullptr && option->get_expected_min() > 0;
  };
  return flag.starts_with("--") && !app.get_subcommands(has_it).empty();
}

/// The arguments, last first, as CLI11 takes them. It would give "--flag=" the next word as its
/// value, so that becomes the flag and an empty word.
std::vector<std::string> words_for(const CLI::App& app, int argc, char** argv) {
  std::vector<std::string> words;
  bool has_flags = true;
  bool is_value = false;
  for (int i = 1; i < argc; ++i) {
    const std::string word = argv[i];
    const bool may_be_flag = has_flags && !is_value;
    const std::string flag = word.substr(0, word.find('='));
    const bool needs_value = may_be_flag && takes_value(app, flag);
    if (needs_value && word == flag + '=') {
      words.insert(words.end(), {flag, ""});
    } else {
      words.push_back(word);
    }
    is_value = needs_value && word == flag;
    if (may_be_flag && word == "--") has_flags = false;
  }
  std::ranges::reverse(words);
  return words;
}

int run(int argc, char** argv) {
  const auto refuse = [&](std::string problem, int code) {
    for (int i = 1; i < argc; ++i) problem = without_secrets(problem, argv[i]);
    std::fflush(stdout);
    std::fprintf(stderr, "error: %s\n", printable(problem).c_str());
    if (code == bad_usage) std::fputs("Run with --help for the flags.\n", stderr);
    return code;
  };

  CLI::App app("Trains a model on a table, and predicts with it.", "spool");
  app.footer(R"(Examples:
  spool train sales.csv --target units --save model.safetensors
  spool predict model.safetensors new.csv --output out.csv
  spool show FILE

The exit code is 0 on success, 1 for a fault in a file, and 2 for one in the command line.)");
  app.set_version_flag("--version", "spool " SPOOL_CLI_VERSION);
  app.require_subcommand(0, 1);
  TrainArguments train_arguments;
  PredictArguments predict_arguments;
  ShowArguments show_arguments;
  add_train(app, train_arguments);
  add_predict(app, predict_arguments);
  add_show(app, show_arguments);

  try {
    app.parse(words_for(app, argc, argv));
    if (app.get_subcommands().empty()) throw UsageError("name a verb: train, predict or show");
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    return refuse(error.what(), bad_usage);
  } catch (const UsageError& error) {
    return refuse(error.what(), bad_usage);
  } catch (const Error& error) {
    return refuse(with_flags(error.message()),
                  blames_option(error.message()) ? bad_usage : bad_data);
  } catch (const std::bad_alloc&) {
    return refuse("there is not enough memory", bad_data);
  } catch (const std::exception& error) {
    return refuse(error.what(), bad_data);
  }
  const bool is_written = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
  return is_written ? 0 : refuse("standard output could not be written", bad_data);
}

}  // namespace
}  // namespace spool::cli

int main(int argc, char** argv) { return spool::cli::run(argc, argv); }
