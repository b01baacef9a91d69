sources += files('initiator.c')
