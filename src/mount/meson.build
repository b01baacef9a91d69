programs += {
  'mount.iser': {'sources': files('main.c', 'mount.c', 'umount.c'), 'directory': 'sbindir'},
}
