#include <spool/io/fs/paths.h>
#include <spool/io/fs/remote/url.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <charconv>

namespace spool::detail::io {
namespace {

Scheme parse_scheme(std::string_view name) {
  if (equals_ignoring_case(name, "s3")) return Scheme::s3;
  if (equals_ignoring_case(name, "hdfs") || equals_ignoring_case(name, "webhdfs")) {
    return Scheme::hdfs;
  }
  fail(
      "{}://...: spool opens local files and s3://, hdfs:// and webhdfs:// URLs; move the bytes "
      "yourself, and use serialize, deserialize, read_csv(stream) or write_csv(stream, table)",
      one_line(name, 20));
}

void check_bucket(std::string_view bucket) {
  if (!is_alphanumeric(bucket, "._-") || bucket.starts_with('.')) {
    fail(
        "s3://...: a bucket's name, and nothing else, must follow s3://; put credentials in "
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and a server in AWS_ENDPOINT_URL");
  }
}

/// Moves the user and the port out of `url.host`.
void split_authority(RemotePath& url) {
  if (const std::size_t at = url.host.rfind('@'); at != std::string::npos) {
    url.user = url.host.substr(0, at);
    url.host.erase(0, at + 1);
  }
  if (const std::size_t colon = url.host.rfind(':');
      colon != std::string::npos && !url.host.ends_with(']')) {
    url.port = url.host.substr(colon + 1);
    url.host.resize(colon);
  }
  const bool is_ipv6 = url.host.starts_with('[') && url.host.ends_with(']');
  if (url.user.find(':') != std::string::npos ||
      !is_alphanumeric(url.host, is_ipv6 ? "[:.]" : "._-") ||
      (!url.port.empty() && parse_count(url.port).value_or(INT64_MAX) > UINT16_MAX)) {
    fail("hdfs://...: the URL must read hdfs://[USER@]NAMENODE[:HTTP_PORT]/PATH, with no password");
  }
}

}  // namespace

bool is_url(std::string_view path) {
  const std::size_t scheme_end = path.find("://");
  return scheme_end != std::string::npos && path.find('/') > scheme_end;
}

RemotePath parse_remote_path(const std::string& url) {
  const std::size_t scheme_end = url.find("://");
  const std::size_t host = scheme_end + 3;
  const std::size_t slash = std::min(url.find('/', host), url.size());
  RemotePath parsed{.text = shown_path(url),
                    .scheme = parse_scheme(url.substr(0, scheme_end)),
                    .user = "",
                    .host = url.substr(host, slash - host),
                    .port = "",
                    .path = url.substr(std::min(slash + 1, url.size()))};
  if (parsed.scheme == Scheme::s3) {
    check_bucket(parsed.host);
  } else {
    split_authority(parsed);
    const std::optional<std::string> path = normalize_path(parsed.path);
    if (!path)
      fail("{}: a path in HDFS may not have a .. part; name the file directly", parsed.text);
    if (parsed.path.ends_with('/')) fail("{}: it names a folder; add the file's name", parsed.text);
    parsed.path = *path;
  }
  if (parsed.path.empty())
    fail("{}: it names no file; add a slash and the file's name", parsed.text);
  return parsed;
}

std::string without_queries(std::string text) {
  for (const std::string_view mark : {"?", "%3F", "%3f"}) {
    for (std::size_t at = 0; (at = text.find(mark, at)) != std::string::npos;) {
      at += mark.size();
      const std::size_t length = std::min(text.find(' ', at), text.size()) - at;
      if (length > 0) text.replace(at, length, "...");
    }
  }
  return text;
}

bool is_alphanumeric(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           others.find(c) != std::string::npos;
  });
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    if (is_alphanumeric({&c, 1}, "-._~") || kept.find(c) != std::string::npos) {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%' && text.size() - i > 2) {
      const char* const digits = text.data() + i + 1;
      if (unsigned char code = 0; std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2) {
        byte = code;
        i += 2;
      }
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count < 0) return {};
  return count;
}

std::optional<std::string> normalize_path(std::string_view path) {
  std::string normal;
  while (!path.empty()) {
    const std::string_view part = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(part.size() + 1, path.size()));
    if (part == "..") return {};
    if (!part.empty() && part != ".") normal.append(normal.empty() ? "" : "/").append(part);
  }
  return normal;
}

}  // namespace spool::detail::io
