# Apart from the shared archive, so that no other program needs libblkid.
plugin_libraries = [
  dependency('blkid', include_type: 'system'),
  dependency('libmicrohttpd', include_type: 'system'),
]
plugin_sources = files(
  'api.c',
  'filesystem.c',
  'formatting.c',
  'probe.c',
  'record.c',
  'settings.c',
  'volumes.c',
)
programs += {
  'iser-attach-plugin': {
    'sources': plugin_sources + files('http.c', 'main.c'),
    'dependencies': plugin_libraries,
    'directory': 'sbindir',
  },
}
