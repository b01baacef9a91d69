sources += files(
  'fpdu.c',
  'handshake.c',
  'inbound.c',
  'keys.c',
  'listener.c',
  'mpa.c',
  'outbound.c',
  'placement.c',
  'provider.c',
  'stream.c',
  'terminate.c',
  'transfer.c',
)
