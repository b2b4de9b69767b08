/* LibYAML: parsing a device's configuration into events. */
#include "bench.h"
#include "yaml.h"

enum { SECTIONS = 30 };
static char text[SECTIONS * 200];

int main(void) {
  static const char *const styles[][2] = {
      {": ", "\n"},           {": \"", "\\t\\u00b0C\"\n"}, {": [1, 20, ", "]\n"},
      {": {mode: '", "'}\n"}, {": |\n    ", "\n    ok\n"}, {": &last ", " # checked\n"}};
  char *end = append(text, "%YAML 1.1\n---\n");
  for (int section = 0; section < SECTIONS; section++) {
    end = append(append(append(end, "- name: "), pick_word()), "\n");
    for (int keys = 2 + pick(3); keys--;) {
      const char *const *style = styles[pick(COUNT(styles))];
      end = append(append(append(end, "  "), pick_word()), style[0]);
      end = append(append(end, pick_word()), style[1]);
    }
  }

  static yaml_parser_t parser;
  CHECK(yaml_parser_initialize(&parser));
  yaml_parser_set_input_string(&parser, (unsigned char *)text, end - text);
  for (int more = 1; more;) {
    yaml_event_t event;
    CHECK(yaml_parser_parse(&parser, &event));
    mix(event.type + event.start_mark.line);
    if (event.type == YAML_SCALAR_EVENT) mix_bytes(event.data.scalar.value, event.data.scalar.length);
    more = event.type != YAML_STREAM_END_EVENT;
    yaml_event_delete(&event);
  }
  yaml_parser_delete(&parser);
  return report("libyaml");
}
