/* Node.js's http-parser: requests to a device's web server, arriving in pieces, and their URLs. */
#include "bench.h"
#include "http_parser.h"

enum { REQUESTS = 16 };
static char stream[REQUESTS * 400], *urls[REQUESTS];
static int lengths[REQUESTS], completed;

static int on_data(http_parser *parser, const char *at, size_t size) {
  mix(at - stream + size);
  return 0;
}

static int on_complete(http_parser *parser) {
  mix(parser->method + http_should_keep_alive(parser));
  completed++;
  return 0;
}

int main(void) {
  static const char *const methods[] = {"GET ", "POST ", "PUT ", "DELETE "};
  static const char *const bodies[] = {
      "\r\n", "Content-Length: 12\r\n\r\nvalve=closed",
      "Transfer-Encoding: chunked\r\n\r\n4\r\npump\r\na\r\n is ready.\r\n0\r\n\r\n"};
  static const http_parser_settings settings = {
      .on_url = on_data, .on_header_field = on_data, .on_header_value = on_data, .on_body = on_data,
      .on_message_complete = on_complete};
  char *end = stream;
  for (int i = 0; i < REQUESTS; i++) {
    end = urls[i] = append(end, methods[pick(COUNT(methods))]);
    end = append(end, pick(4) ? "/api" : "http://device.example:8080");
    for (int depth = 1 + pick(3); depth--;) end = append(append(end, "/"), pick_word());
    end = append(append(end, "?state="), pick_word());
    lengths[i] = end - urls[i];
    end = append(end, " HTTP/1.1\r\nHost: device.example\r\nConnection: keep-alive\r\n");
    for (int headers = pick(5); headers--;) {
      end = append(append(append(end, "X-"), pick_word()), ": ");
      end = append(append(end, pick_word()), "\r\n");
    }
    end = append(end, bodies[pick(COUNT(bodies))]);
  }

  for (int pass = 1; pass <= 6; pass++) {
    http_parser parser;
    http_parser_init(&parser, HTTP_REQUEST);
    for (char *at = stream; at < end;) {
      size_t size = 1 + pick(200);
      if (size > (size_t)(end - at)) size = end - at;
      CHECK(http_parser_execute(&parser, &settings, at, size) == size);
      at += size;
    }
    CHECK(completed == pass * REQUESTS);
    for (int i = 0; i < REQUESTS; i++) {
      struct http_parser_url url;
      http_parser_url_init(&url);
      CHECK(!http_parser_parse_url(urls[i], lengths[i], 0, &url));
      mix(url.field_set + url.port + url.field_data[UF_PATH].len);
    }
  }
  return report("http-parser");
}
