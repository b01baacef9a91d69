unit_tests += {'base': {'sources': files('arena.c', 'file.c', 'scheduler.c', 'spin.c', 'text.c')}}
