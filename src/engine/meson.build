sources += files(
  'dialer.c',
  'engine.c',
  'keyring.c',
  'lookup.c',
  'memory.c',
  'paths.c',
  'residency.c',
  'saved_sessions.c',
  'slots.c',
  'targets.c',
  'workers.c',
)
