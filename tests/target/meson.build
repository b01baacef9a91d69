unit_tests += {
  'target': {
    'sources': target_sources + files('disk.c', 'login.c', 'reservations.c', 'rig.c', 'transport.c'),
  },
}
