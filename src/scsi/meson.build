sources += files('lun.c', 'protection.c', 'sense.c')
