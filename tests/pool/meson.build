unit_tests += {
  'connection': {'sources': files('connection.c', 'discovery.c', 'scripted_target.c')},
}
