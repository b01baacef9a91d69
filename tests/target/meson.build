unit_tests += {
  'target': {
    'sources': target_sources + files('disk.c', 'login.c', 'reservations.c', 'rig.c', 'transport.c'),
  },
}

# The suites build their own copies. These are for the compiler's warnings and the linter.
executable('flipping-relay', 'flipping_relay.c', dependencies: dependency('threads'))
shared_module('libiscsi-mends', 'libiscsi_mends.c')
