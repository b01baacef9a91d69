sources += files(
  'access.c',
  'lock_out.c',
  'namespaces.c',
  'node.c',
  'openers.c',
  'read_only.c',
  'stacked.c',
  'sysfs.c',
)
