sources += files(
  'configuration.c',
  'directories.c',
  'option_changes.c',
  'option_table.c',
  'option_values.c',
  'options.c',
  'options_json.c',
  'persist.c',
  'sections.c',
  'syntax.c',
)
