scripted = []
foreach symbol : [
  'disk_abandon',
  'disk_close',
  'disk_flush',
  'disk_get_info',
  'disk_get_status',
  'disk_open',
  'disk_queue_count',
  'disk_queues',
  'disk_rescan',
]
  scripted += '-Wl,--wrap=' + symbol
endforeach
unit_tests += {
  'daemon': {
    'sources': files('attachment.c', 'channel.c', 'record.c', 'reporting.c', 'scratch.c'),
    'link_args': scripted,
  },
}
