sources += files(
  'attachment.c',
  'change.c',
  'daemon_check.c',
  'device_names.c',
  'expand.c',
  'helper.c',
  'path_verdicts.c',
  'scratch.c',
  'snapshot.c',
)
