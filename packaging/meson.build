prefix = get_option('prefix')
paths = {'bindir': prefix / get_option('bindir'), 'sbindir': prefix / get_option('sbindir')}

# meson has install_symlink() only from 0.61.
link = find_program('install-link')

# systemd and udev look under both /usr/lib and /usr/local/lib, and never in a multiarch libdir.
units = 'lib/systemd/system'
foreach unit : ['iser-attachd'] + (built['plugin'] ? ['iser-attach-plugin'] : [])
  configure_file(
    input: 'systemd' / unit + '.service.in',
    output: '@BASENAME@',
    configuration: paths,
    install_dir: units,
  )
endforeach
install_data('systemd/iser-attach-shutdown.service', install_dir: units)
meson.add_install_script(
  link,
  '../iser-attach-shutdown.service',
  prefix / units / 'shutdown.target.wants/iser-attach-shutdown.service',
)
install_data('61-iser-attach.rules', install_dir: 'lib/udev/rules.d')
install_data('modules-load.conf', rename: 'iser-attach.conf', install_dir: 'lib/modules-load.d')

install_data(
  '../backends/lio_thin.py',
  rename: 'iser-attach-lio-thin',
  install_dir: get_option('sbindir'),
  install_mode: 'rwxr-xr-x',
)
if built['csi']
  install_subdir('helm', install_dir: get_option('datadir') / 'iser-attach')
endif

meson.add_install_script(link, 'mount.iser', paths['sbindir'] / 'umount.iser')
# mount(8) looks for its helpers in /sbin alone.
if prefix == '/usr/local'
  foreach helper : ['mount.iser', 'umount.iser']
    meson.add_install_script(link, paths['sbindir'] / helper, '/sbin' / helper)
  endforeach
endif

# The rest is made by running iser-attach, which a cross build cannot do and a test build need not.
if not meson.can_run_host_binaries() or get_option('b_sanitize') != 'none'
  subdir_done()
endif
help_json = custom_target(
  'help.json',
  output: 'help.json',
  command: [executables['iser-attach'], 'help', '--json'],
  capture: true,
)
expand = [find_program('expand.py'), help_json, '@INPUT@']

if built['man']
  foreach name : executables.keys() + ['iser-attach-lio-thin', 'iser-attach.conf']
    section = name.endswith('.conf') ? '5' : '8'
    page = name + '.' + section
    custom_target(
      page,
      input: custom_target(
        page + '.expanded',
        input: 'man' / page + '.scd',
        output: page + '.expanded',
        command: expand,
        capture: true,
      ),
      output: page,
      command: ['sh', '-c', '"$0" < "$1"', scdoc, '@INPUT@'],
      capture: true,
      install: true,
      install_dir: get_option('mandir') / 'man' + section,
    )
  endforeach
  install_man('man/umount.iser.8')
endif

# Debian's zsh has one directory for packages and another for everything else.
zsh_directory = prefix == '/usr' ? 'zsh/vendor-completions' : 'zsh/site-functions'
foreach shell, place : {
  'bash': ['iser-attach', 'bash-completion/completions'],
  'zsh': ['_iser-attach', zsh_directory],
}
  custom_target(
    shell + '-completion',
    input: 'completion/iser-attach.' + shell,
    output: place[0],
    command: expand,
    capture: true,
    install: true,
    install_dir: get_option('datadir') / place[1],
  )
endforeach
