unit_tests += {'scsi': {'sources': files('answers.c', 'build.c', 'identity.c', 'protection.c', 'sense.c')}}
