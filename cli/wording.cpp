#include "cli/wording.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace spool::cli {
namespace {

using Rewording = std::pair<std::string_view, std::string_view>;

constexpr std::string_view calls[] = {
    "Preprocessor: ", "transform: ", "transform_target: ", "read_csv: ", "write_csv: "};

/// Applied in this order. Any other `some_option` is --some-option.
constexpr Rewording rewordings[] = {
    {"real or text in the `types` option", "numbers or text with --number or --text"},
    {"datetime or text in the `types` option", "dates or text with --date or --text"},
    {"text in the `types` option", "text with --text"},
    {"real in the `types` option", "numbers with --number"},
    {"datetime in the `types` option", "dates with --date"},
    {"or text to keep it", "or text with --text to keep it"},
    {"name a type in the `types` option", "name it in --number"},
    {"which is not real;", "which is not a number;"},
    {"which is not datetime;", "which is not a date;"},
    {"change the `types` option or set", "leave out --date, or set"},
    {"the `types` option", "`types`"},
    {"`types`", "--text, --number or --date"},
    {"`na_values`", "`na_value`"},
    {"set the `dayfirst` option", "give --dayfirst yes or --dayfirst no"},
    {"the `max_levels` and `min_frequency` options", "--max-levels and --min-frequency"},
    {"transform needs every column of the fit", "the model needs every column that it trained on"},
    {"the fit did not see, so it is encoded as the code after the last",
     "training did not see, so it counts as an average level"},
    {"write_csv does not compress or convert, so write a .csv", "name a .csv or .tsv file"},
    {"; read a table with read_csv", ""},
    {", or read a table with read_csv", ""},
    {", or use deserialize(bytes)", ""},
    {"move the bytes yourself, and use serialize, deserialize, read_csv(stream) or "
     "write_csv(stream, table)",
     "copy the file with another program"},
    {"the stream failed before all was written", "standard output could not be written"},
    {"deserialize: ", "the input: "},
};

constexpr std::string_view faults_of_options[] = {
    "`: there is no column", "`iconv -l`", "cannot be the `delimiter`", "cannot start a `comment`",
    "`delim_whitespace` and the `delimiter`"};

/// Quotes are counted from the end, since a remedy follows the values, which may hold a quote.
bool is_quoted(std::string_view message, std::size_t position) {
  return std::ranges::count(message.substr(position), '"') % 2 == 1;
}

void reword(std::string& message, const Rewording& rewording) {
  const auto& [from, to] = rewording;
  for (std::size_t at = 0; (at = message.find(from, at)) != std::string::npos; ++at) {
    if (!is_quoted(message, at)) message.replace(at, from.size(), to);
  }
}

/// The library counts rows from 0.
void count_rows_from_one(std::string& message) {
  constexpr std::string_view start = "transform: row ";
  if (!message.starts_with(start)) return;
  std::size_t digits = 0;
  const long long row = std::stoll(message.substr(start.size()), &digits);
  message.replace(start.size(), digits, std::to_string(row + 1));
}

/// Replaces `text`, or a long start of it, since a message may have cut it short.
void hide(std::string& message, std::string_view text, std::string_view replacement) {
  const std::string_view start = text.substr(0, 12);
  for (std::size_t at = 0; (at = message.find(start, at)) != std::string::npos;
       at += replacement.size()) {
    const auto end = std::ranges::mismatch(text, std::string_view(message).substr(at)).in1;
    message.replace(at, end - text.begin(), replacement);
  }
}

}  // namespace

bool blames_option(std::string_view message) {
  return std::ranges::any_of(faults_of_options, [&](std::string_view fault) {
    const std::size_t at = message.find(fault);
    return at != std::string_view::npos && !is_quoted(message, at);
  });
}

std::string without_secrets(std::string message, std::string_view argument) {
  constexpr auto npos = std::string_view::npos;
  if (argument.find("://") == npos) return message;
  argument.remove_prefix(argument.find("://"));
  if (const std::size_t at = argument.rfind('@'); at != npos) {
    hide(message, argument.substr(0, at + 1), "://...@");
  }
  if (const std::size_t query = argument.find('?'); query != npos) {
    hide(message, argument.substr(query), "?...");
  }
  return message;
}

std::string with_flags(std::string message) {
  count_rows_from_one(message);
  for (const std::string_view call : calls) {
    if (message.starts_with(call)) message.erase(0, call.size());
  }
  for (const Rewording& rewording : rewordings) reword(message, rewording);

  for (std::size_t at = 0; (at = message.find('`', at)) != std::string::npos; ++at) {
    const std::size_t end = message.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at + 1);
    if (end == std::string::npos || end == at + 1 || message[end] != '`') continue;
    const std::string option = message.substr(at, end + 1 - at);
    std::string flag = "--" + option.substr(1, option.size() - 2);
    std::ranges::replace(flag, '_', '-');
    reword(message, {"the " + option + " option", flag});
    reword(message, {option, flag});
  }
  return message;
}

}  // namespace spool::cli
