sources += files(
  'authentication.c',
  'chap.c',
  'keys.c',
  'login.c',
  'login_status.c',
  'negotiation.c',
  'session.c',
)
