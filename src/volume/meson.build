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
  'transfer.c',
  'volume.c',
)
