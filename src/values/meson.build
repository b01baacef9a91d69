sources += files(
  'disk.c',
  'frontend.c',
  'known_targets.c',
  'options.c',
  'reservation.c',
  'status.c',
)
