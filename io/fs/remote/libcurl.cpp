#include <dlfcn.h>
#include <spool/io/fs/remote/libcurl.h>
#include <spool/tensor/fail.h>

namespace spool::detail::io {
namespace {

/// Earlier versions ignore the payload hash that a request to S3 declares, and so sign it wrongly.
constexpr unsigned oldest_version = 0x075800;

Libcurl open_libcurl(const std::string& context) {
  const auto refuse = [&](const char* reason) {
    fail("{}: opening a URL needs libcurl 7.88 or later (found: {}); on Debian install libcurl4",
         context, reason);
  };
  void* const library = ::dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) refuse(::dlerror());
  const auto find = [&](const char* name) {
    void* const function = ::dlsym(library, name);
    if (function == nullptr) refuse(::dlerror());
    return function;
  };
#define SPOOL_FIND(name) reinterpret_cast<decltype(&(name))>(find(#name))
  const curl_version_info_data& info = *SPOOL_FIND(curl_version_info)(CURLVERSION_FIRST);
  if (info.version_num < oldest_version) refuse(info.version);
  if (SPOOL_FIND(curl_global_init)(CURL_GLOBAL_DEFAULT) != CURLE_OK)
    refuse("one that cannot start");
  return {SPOOL_FIND(curl_easy_init),    SPOOL_FIND(curl_easy_reset),
          SPOOL_FIND(curl_easy_setopt),  SPOOL_FIND(curl_easy_perform),
          SPOOL_FIND(curl_easy_cleanup), SPOOL_FIND(curl_easy_strerror),
          SPOOL_FIND(curl_slist_append), SPOOL_FIND(curl_slist_free_all)};
#undef SPOOL_FIND
}

}  // namespace

const Libcurl& Libcurl::load(const std::string& context) {
  static const Libcurl curl = open_libcurl(context);
  return curl;
}

}  // namespace spool::detail::io
