unit_tests += {
  'plugin': {'sources': plugin_sources + files('probe.c'), 'dependencies': plugin_libraries},
}
