sources += files('fault.c', 'text.c')
