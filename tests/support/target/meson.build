# The suites build their own copies. These are for the compiler's warnings and the linter.
executable('flipping-relay', 'flipping_relay.c', dependencies: dependency('threads'))
shared_module('fatal-sync', 'fatal_sync.c')
shared_module('libiscsi-mends', 'libiscsi_mends.c')
