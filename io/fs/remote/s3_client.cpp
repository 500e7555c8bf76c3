#include <spool/io/fs/remote/s3_client.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <pugixml.hpp>

namespace spool::detail::io {
namespace {

/// Errors that are worth another attempt whatever their status, even 200.
constexpr std::string_view transient_codes[] = {"InternalError", "RequestTimeout",
                                                "ServiceUnavailable", "SlowDown"};

std::string_view remedy_for(const Reply& reply, const std::string& code, bool is_anonymous) {
  if (reply.status == 0 && !reply.transient) return "check AWS_ENDPOINT_URL and AWS_CA_BUNDLE";
  if (reply.status == 0) return "check the network and AWS_ENDPOINT_URL";
  if (reply.transient) return "try again later, or raise AWS_MAX_ATTEMPTS";
  if (reply.status / 100 == 3) {
    return "spool follows no redirect from S3, so set AWS_REGION or AWS_ENDPOINT_URL to where the "
           "bucket is";
  }
  if (code == "RequestTimeTooSkewed") return "set this machine's clock";
  if (code == "ExpiredToken") return "renew the credentials";
  if (reply.status == 401 || reply.status == 403) {
    return is_anonymous ? "no credentials were found, so set AWS_ACCESS_KEY_ID and "
                          "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
                        : "check the credentials and what they may do";
  }
  return "check the bucket, the key and the AWS_ settings";
}

}  // namespace

std::string xml_text(const Reply& reply, const char* path) {
  pugi::xml_document document;
  if (!document.load_buffer(reply.body.data(), reply.body.size())) return "";
  return document.first_element_by_path(path).text().get();
}

S3Client::S3Client(const RemotePath& object)
    : object_(object), settings_(S3Settings::read(name())), http_(name(), settings_.http) {}

Reply S3Client::attempt(const Request& request) const {
  Reply reply = http_.send(request);
  if (reply.body.empty()) return reply;
  const std::string code = xml_text(reply, "Error/Code");
  reply.transient |= std::ranges::count(transient_codes, code) > 0;
  if (reply.ok() && !code.empty()) {
    reply.failure = "the server answered 200 with the error";
    reply.in_doubt = reply.transient;
  }
  return reply;
}

Reply S3Client::send(Request request, const std::string& query,
                     const std::function<bool(const Reply&)>& is_whole) {
  if (!settings_.key_id.empty()) {
    request.headers.emplace_back("x-amz-content-sha256: UNSIGNED-PAYLOAD");
    if (!settings_.session_token.empty()) {
      request.headers.push_back("x-amz-security-token: " + settings_.session_token);
    }
  }
  const auto send_to_region = [&] {
    request.url = settings_.object_url(object_.host, object_.path);
    if (!query.empty()) request.url += "?" + query;
    if (!settings_.key_id.empty()) {
      request.signing_key = {settings_.key_id, settings_.secret_key, settings_.region};
    }
    return http_.retry([&] {
      Reply reply = attempt(request);
      if (reply.ok() && is_whole && !is_whole(reply)) {
        reply.failure = "the server's reply was incomplete";
        reply.transient = reply.in_doubt = true;
      }
      return reply;
    });
  };
  Reply reply = send_to_region();
  if (knows_region_) return reply;
  knows_region_ = true;

  // Only the region's name is taken from the reply, so credentials go to no host that it names.
  std::string region = reply.header("x-amz-bucket-region");
  if (region.empty()) region = xml_text(reply, "Error/Region");
  const bool may_be_misdirected = reply.status / 100 == 3 || reply.status == 400;
  if (!may_be_misdirected || !is_region(region) || region == settings_.region) return reply;
  settings_.region = region;
  return send_to_region();
}

std::string S3Client::redact(std::string text) const {
  for (const std::string& secret :
       {settings_.session_token, settings_.secret_key, settings_.key_id}) {
    if (secret.empty()) continue;
    for (const std::string& form : {secret, percent_encode(secret)}) {
      for (std::size_t at = 0; (at = text.find(form, at)) != std::string::npos; at += 3) {
        text.replace(at, form.size(), "***");
      }
    }
  }
  // A signature, or a secret in another encoding, is longer than any word or error code.
  constexpr std::size_t longest_word = 36;
  for (std::size_t at = 0; at < text.size(); at = std::min(text.find(' ', at), text.size()) + 1) {
    const std::size_t length = std::min(text.find(' ', at), text.size()) - at;
    if (length > longest_word) text.replace(at, length, "***");
  }
  return one_line(without_queries(text), 300);
}

std::string S3Client::explain(const Reply& reply) const {
  std::string text = reply.summary();
  const std::string code = xml_text(reply, "Error/Code");
  const std::string message = xml_text(reply, "Error/Message");
  if (!code.empty()) text += " " + redact(code);
  if (!message.empty()) text += fmt::format(" ({})", redact(message));
  return fmt::format("{}; {}", text, remedy_for(reply, code, settings_.key_id.empty()));
}

}  // namespace spool::detail::io
