# As a sample only, so that installing never replaces an administrator's own file.
install_data(
  'alerts.yml',
  'iser-attach.conf',
  install_dir: get_option('datadir') / 'doc/iser-attach/examples',
)
