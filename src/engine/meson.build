sources += files(
  'defaults.c',
  'dialer.c',
  'disk.c',
  'disk_calls.c',
  'engine.c',
  'memory.c',
  'paths.c',
  'records.c',
  'targets.c',
)
