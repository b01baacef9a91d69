sources += files(
  'channel.c',
  'file_times.c',
  'frontend.c',
  'fusermount.c',
  'mountpoint.c',
  'operations.c',
  'read_ahead.c',
)
