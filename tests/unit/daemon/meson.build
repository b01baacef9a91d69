scripted = []
foreach symbol : [
  'volume_abandon',
  'volume_close',
  'volume_flush',
  'volume_get_info',
  'volume_get_status',
  'volume_get_takeover',
  'engine_config',
  'volume_open',
  'volume_queue_count',
  'volume_queues',
  'volume_rescan',
  'volume_get_known_paths',
  'volume_read_reservation',
  'volume_watch_secrets',
]
  scripted += '-Wl,--wrap=' + symbol
endforeach
unit_tests += {
  'daemon': {
    'sources': files('attachment.c', 'channel.c', 'record.c', 'reporting.c', 'scratch.c'),
    'link_args': scripted,
  },
}
