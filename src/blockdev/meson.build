sources += files('claim.c', 'namespaces.c', 'node.c', 'openers.c', 'stacked.c', 'sysfs.c')
