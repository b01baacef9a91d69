sources += files('initiator.c', 'stream_receive.c', 'stream_send.c')
