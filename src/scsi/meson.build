sources += files('answers.c', 'build.c', 'identity.c', 'lun.c', 'protection.c', 'sense.c')
