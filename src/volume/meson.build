sources += files(
  'access.c',
  'calls.c',
  'claim.c',
  'comparison.c',
  'mark.c',
  'open.c',
  'paths.c',
  'reservations.c',
  'snapshot.c',
  'twins.c',
  'volume.c',
)
