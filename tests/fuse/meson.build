unit_tests += {
  'fuse': {
    'sources': files('file_times.c', 'read_ahead.c'),
    'link_args': [
      '-Wl,--wrap=volume_buffers,--wrap=volume_info',
      '-Wl,--wrap=volume_submit,--wrap=volume_write_generation',
    ],
  },
}
