#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spool::detail::io {

enum class Scheme : uint8_t { s3, hdfs };

/// scheme://[user@]host[:port]/path, where the path is literal: %, ? and # are part of the name.
struct RemotePath {
  /// For messages, so without its query.
  std::string text;
  Scheme scheme;
  std::string user;
  /// For S3, the bucket.
  std::string host;
  std::string port;
  /// Without its first slash.
  std::string path;
};

bool is_url(std::string_view path);
/// Refuses other schemes and malformed URLs without quoting them, since they may hold a secret.
RemotePath parse_remote_path(const std::string& url);

/// Words of a server's, which may echo a path, without what follows a ? in each.
std::string without_queries(std::string text);

/// Whether `text` is not empty, and has only ASCII letters, digits and the characters in `others`.
bool is_alphanumeric(std::string_view text, std::string_view others);
/// Leaves only RFC 3986's unreserved characters and those in `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");
/// Leaves a % that starts no escape as it is.
std::string percent_decode(std::string_view text);
/// A whole number that is not negative, with nothing around it.
std::optional<int64_t> parse_count(std::string_view text);
/// Without empty and `.` parts. Nothing if a part is `..`.
std::optional<std::string> normalize_path(std::string_view path);

}  // namespace spool::detail::io
