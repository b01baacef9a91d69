unit_tests += {'filesystem': {'sources': files('probe.c')}}
