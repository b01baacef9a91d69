sources += files('chap.c', 'keys.c')
