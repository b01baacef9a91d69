unit_tests += {
  'base': {
    'sources': files('arena.c', 'file.c', 'hash.c', 'locality.c', 'log.c', 'scheduler.c', 'spin.c', 'text.c'),
  },
}
