#pragma once

// libcurl and the thirty libraries behind it would slow the start of every program that linked
// them, so they are loaded when a URL is first opened.

#include <curl/curl.h>

#include <string>

namespace spool::detail::io {

struct Libcurl {
  /// If libcurl is missing, the error starts with `context`.
  static const Libcurl& load(const std::string& context);

  decltype(&curl_easy_init) easy_init;
  decltype(&curl_easy_reset) easy_reset;
  decltype(&curl_easy_setopt) easy_setopt;
  decltype(&curl_easy_perform) easy_perform;
  decltype(&curl_easy_cleanup) easy_cleanup;
  decltype(&curl_easy_strerror) easy_strerror;
  decltype(&curl_slist_append) slist_append;
  decltype(&curl_slist_free_all) slist_free_all;
};

}  // namespace spool::detail::io
