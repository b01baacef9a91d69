sources += files(
  'admission.c',
  'bounce.c',
  'examination.c',
  'fence.c',
  'inventory.c',
  'outcome.c',
  'queue.c',
  'report.c',
  'reservation.c',
  'strays.c',
  'transfer.c',
  'volume.c',
)
