unit_tests += {'volume': {'sources': files('write_filter.c')}}
