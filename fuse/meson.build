sources += files(
  'channel.c',
  'channel_sizes.c',
  'file_times.c',
  'frontend.c',
  'fusermount.c',
  'mountpoint.c',
  'operations.c',
  'read_ahead.c',
)
