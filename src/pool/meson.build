sources += files(
  'connection.c',
  'connection_login.c',
  'connection_session.c',
  'connection_watchdog.c',
  'discovery.c',
  'discovery_reply.c',
)
sources += files('link.c', 'pool.c')
