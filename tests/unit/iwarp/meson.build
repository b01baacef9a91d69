unit_tests += {
  'iwarp': {
    'sources': files(
      'adapters.c',
      'handshake.c',
      'inbound.c',
      'port_mapper.c',
      'rig.c',
      'transfer.c',
      'wire.c',
    ),
  },
}
