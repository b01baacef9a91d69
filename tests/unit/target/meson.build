unit_tests += {
  'target': {
    'sources': target_sources
    + fake_provider
    + files('disk.c', 'login.c', 'masking.c', 'reservations.c', 'rig.c', 'transport.c'),
  },
}
