sources += files(
  'connection.c',
  'connection_login.c',
  'connection_session.c',
  'connection_watchdog.c',
  'discovery.c',
  'discovery_reply.c',
  'inventory.c',
  'link.c',
  'paths.c',
  'pool.c',
  'session_set.c',
)
