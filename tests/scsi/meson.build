unit_tests += {'scsi': {'sources': files('answers.c', 'build.c', 'protection.c', 'sense.c')}}
