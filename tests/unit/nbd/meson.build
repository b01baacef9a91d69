unit_tests += {
  'nbd': {
    'sources': files('fake_queue.c', 'handshake.c', 'peer.c', 'server.c', 'transmission.c'),
    'dependencies': [dependency('libnbd', include_type: 'system')],
  },
}
