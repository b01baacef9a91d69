prefix = get_option('prefix')
paths = {'bindir': prefix / get_option('bindir'), 'sbindir': prefix / get_option('sbindir')}

# systemd and udev look under both /usr/lib and /usr/local/lib, and never in a multiarch libdir.
units = 'lib/systemd/system'
foreach unit : ['iser-attachd', 'iser-attach-plugin']
  configure_file(
    input: 'systemd' / unit + '.service.in',
    output: '@BASENAME@',
    configuration: paths,
    install_dir: units,
  )
endforeach
install_data('systemd/iser-attach-shutdown.service', install_dir: units)
install_symlink(
  'iser-attach-shutdown.service',
  pointing_to: '../iser-attach-shutdown.service',
  install_dir: units / 'shutdown.target.wants',
)
install_data('61-iser-attach.rules', install_dir: 'lib/udev/rules.d')
install_data('modules-load.conf', rename: 'iser-attach.conf', install_dir: 'lib/modules-load.d')

install_symlink('umount.iser', pointing_to: 'mount.iser', install_dir: get_option('sbindir'))
# mount(8) looks for its helpers in /sbin alone.
if prefix == '/usr/local'
  foreach helper : ['mount.iser', 'umount.iser']
    install_symlink(helper, pointing_to: paths['sbindir'] / helper, install_dir: '/sbin')
  endforeach
endif

# The rest is made by running iser-attach, which a cross build cannot do and a test build need not.
if not meson.can_run_host_binaries() or get_option('b_sanitize') != 'none'
  subdir_done()
endif
expand = [find_program('expand.py'), executables['iser-attach'], '@INPUT@']
scdoc = find_program('scdoc', native: true)

foreach page : [
  'iser-attach.8',
  'iser-attach.conf.5',
  'iser-attach-plugin.8',
  'iser-attachd.8',
  'iser-target.8',
  'mount.iser.8',
]
  custom_target(
    input: custom_target(
      input: 'man' / page + '.scd',
      output: page + '.expanded',
      command: expand,
      capture: true,
    ),
    output: page,
    command: scdoc,
    feed: true,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach
install_man('man/umount.iser.8')

# Debian's zsh has one directory for packages and another for everything else.
zsh_directory = prefix == '/usr' ? 'zsh/vendor-completions' : 'zsh/site-functions'
foreach shell, place : {
  'bash': ['iser-attach', 'bash-completion/completions'],
  'zsh': ['_iser-attach', zsh_directory],
}
  custom_target(
    input: 'completion/iser-attach.' + shell,
    output: place[0],
    command: expand,
    capture: true,
    install: true,
    install_dir: get_option('datadir') / place[1],
  )
endforeach
