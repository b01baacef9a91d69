unit_tests += {
  'config': {'sources': files('configuration.c', 'options.c', 'persist.c')},
}
