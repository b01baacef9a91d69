unit_tests += {'queue': {'sources': files('scenarios.c', 'sick_paths.c', 'write_filter.c'), 'dependencies': [world]}}
