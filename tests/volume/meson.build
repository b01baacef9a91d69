unit_tests += {'volume': {'sources': files('scenarios.c', 'write_filter.c') + world_sources}}
