
sources += files(
  'bench.c',
  'child.c',
  'copy.c',
  'load.c',
  'own_disk.c',
  'run.c',
  'transfer/file_medium.c',
  'transfer/lun_medium.c',
  'transfer/pass.c',
  'transfer/progress.c',
  'transfer/transfer.c',
  'transfer/wakeup.c',
)
