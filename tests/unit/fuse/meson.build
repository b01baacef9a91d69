unit_tests += {
  'fuse': {
    'sources': files('channel_sizes.c', 'file_times.c', 'read_ahead.c'),
    'link_args': [
      '-Wl,--wrap=io_info',
      '-Wl,--wrap=io_submit,--wrap=io_write_generation',
    ],
  },
}
