sources += files('control.c', 'device.c', 'queue.c')
