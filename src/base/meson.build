sources += files(
  'address.c',
  'arena.c',
  'fault.c',
  'file.c',
  'log.c',
  'loop.c',
  'program.c',
  'scheduler.c',
  'socket_file.c',
  'spin.c',
  'text.c',
  'worker.c',
)
