unit_tests += {
  'iwarp': {'sources': files('handshake.c', 'inbound.c', 'rig.c', 'transfer.c', 'wire.c')},
}
