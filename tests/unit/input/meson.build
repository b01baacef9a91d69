unit_tests += {
  'input': {'sources': files('files.c', 'name.c', 'portal.c', 'quantity.c', 'url.c')},
}
