#pragma once

// Where S3 is and who asks. The answers come from the AWS_ variables and the shared credentials and
// config files, and never from the network.

#include <spool/io/fs/remote/http.h>

#include <string>

namespace spool::detail::io {

struct S3Settings {
  /// Errors start with `context`.
  static S3Settings read(const std::string& context);

  std::string object_url(const std::string& bucket, const std::string& key) const;

  /// Empty for anonymous requests.
  std::string key_id;
  std::string secret_key;
  std::string session_token;
  std::string region;
  /// Without a final slash. Empty for AWS's own.
  std::string endpoint;
  /// "path", "virtual", or anything else for the usual choice.
  std::string addressing_style;
  HttpOptions http;
};

/// A region becomes part of a host's name and of the signature.
bool is_region(std::string_view text);

}  // namespace spool::detail::io
