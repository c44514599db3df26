#include "libclient/stores/url.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/host_port.h"
#include "base/text.h"

namespace huddle::client {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;

template <class Number>
bool read_number(std::string_view text, Number& number, int base = 10) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size();
}

bool skip(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

/// Replaces each %XX with its byte.
std::string unescape(std::string_view text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    std::uint8_t byte = 0;
    const bool escape =
        text[i] == '%' && i + 2 < text.size() && read_number(text.substr(i + 1, 2), byte, 16);
    plain += escape ? static_cast<char>(byte) : text[i];
    if (escape) i += 2;
  }
  return plain;
}

/// Reads HOST:PORT or [IPV6]:PORT. Only a Redis URL may leave out the port.
bool read_endpoint(std::string_view text, StoreUrl& url) {
  const bool is_bracketed = text.starts_with('[');
  const bool has_port = is_bracketed ? !text.ends_with(']') : text.find(':') != kNotFound;
  const bool takes_default = !has_port && url.scheme == StoreUrl::Scheme::kRedis;
  const auto endpoint = HostPort::parse(concat(text, takes_default ? ":6379" : ""));
  const auto is_forbidden = [&](char c) {
    return static_cast<unsigned char>(c) <= ' ' || (c == ':' && !is_bracketed) ||
           std::string_view("/@?#[]\x7f").find(c) != kNotFound;
  };
  if (!endpoint || endpoint->host.empty() || std::ranges::any_of(endpoint->host, is_forbidden)) {
    return false;
  }
  url.host = endpoint->host;
  url.port = endpoint->port;
  return true;
}

bool read_redis(std::string_view text, StoreUrl& url) {
  if (const std::size_t at = text.rfind('@'); at != kNotFound) {
    const std::string_view login = text.substr(0, at);
    const std::size_t colon = login.find(':');
    if (colon != kNotFound) url.user = unescape(login.substr(0, colon));
    url.password = unescape(colon == kNotFound ? login : login.substr(colon + 1));
    text.remove_prefix(at + 1);
  }
  const std::size_t slash = text.find('/');
  const std::string_view database = slash == kNotFound ? "" : text.substr(slash + 1);
  return read_endpoint(text.substr(0, slash), url) &&
         (database.empty() || read_number(database, url.database));
}

}  // namespace

StoreUrl StoreUrl::parse(std::string_view text) {
  StoreUrl url;
  std::string_view rest = text;
  const char* expected = "file:///DIR, tcp://HOST:PORT or redis://HOST:PORT";
  if (skip(rest, "file://") && rest.starts_with('/')) {
    url.directory = rest;
    return url;
  }
  rest = text;
  if (skip(rest, "tcp://")) {
    url.scheme = Scheme::kTcp;
    if (rest.ends_with('/')) rest.remove_suffix(1);
    if (read_endpoint(rest, url)) return url;
    expected = "tcp://HOST:PORT or tcp://[IPV6]:PORT, with a port up to 65535";
  } else if (skip(rest, "redis://")) {
    url.scheme = Scheme::kRedis;
    if (read_redis(rest, url)) return url;
    expected = "redis://[[USER]:PASSWORD@]HOST[:PORT][/DB]";
  }
  // Do not quote a malformed URL that may hold a password, since that could be anywhere in it.
  const bool secret = text.find_first_of("@?") != kNotFound || text.starts_with("redis");
  throw StatusError(HUDDLE_ERROR_ARGUMENT,
                    concat("the store", secret ? "'s URL" : " " + quote(text),
                           " (HUDDLE_STORE) is not ", expected));
}

std::string StoreUrl::text() const {
  if (scheme == Scheme::kFile) return "file://" + directory;
  return concat(scheme == Scheme::kTcp ? "tcp://" : "redis://", HostPort{host, port}.text(),
                database == 0 ? "" : concat("/", database));
}

}  // namespace huddle::client
