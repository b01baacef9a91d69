plugin_sources = files('api.c', 'metadata.c', 'settings.c', 'volumes.c')
programs += {
  'iser-attach-plugin': {
    'sources': plugin_sources + files('http.c', 'main.c'),
    'dependencies': needs['plugin'],
    'directory': 'sbindir',
  },
}
