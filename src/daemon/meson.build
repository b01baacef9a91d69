sources += files('attachment.c', 'device_links.c', 'threads.c')
