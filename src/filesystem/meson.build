sources += files('filesystem.c', 'format_mark.c', 'formatting.c', 'mounts.c', 'probe.c')
