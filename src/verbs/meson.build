sources += files(
  'completion.c',
  'connect.c',
  'device.c',
  'domain.c',
  'endpoint.c',
  'host.c',
  'keys.c',
  'listen.c',
  'post.c',
  'provider.c',
)
