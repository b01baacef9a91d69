sources += files(
  'client.c',
  'device.c',
  'handshake.c',
  'link.c',
  'netlink.c',
  'receive.c',
  'send.c',
  'server.c',
  'slot.c',
  'transmission.c',
  'wire.c',
)
