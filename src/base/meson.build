sources += files(
  'address.c',
  'arena.c',
  'fault.c',
  'file.c',
  'log.c',
  'loop.c',
  'scheduler.c',
  'text.c',
  'worker.c',
)
