project(
  'iser-attach',
  'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 0.56',
  default_options: ['c_std=c17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DFUSE_USE_VERSION=35',
  '-Wshadow',
  '-Wvla',
  '-Wformat=2',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wno-unused-parameter',
  '-fstack-protector-strong',
  '-fstack-clash-protection',
  cc.get_supported_arguments('-fcf-protection'),
  language: 'c',
)
# The sanitizers do the same checks better, and fortified calls hide from them.
if get_option('optimization') not in ['0', 'plain'] and get_option('b_sanitize') == 'none'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack', language: 'c')

# Criterion's macros do not pass these, so they apply to the product only.
strict_arguments = ['-Wconversion']

headers = include_directories('include')

# A least version is the oldest that has been built and tested with, which is Debian 11's.
libraries = [dependency('threads'), cc.find_library('unistring')]
foreach name, least : {
  'blkid': '2.36',
  'jansson': '2.13',
  'libarchive': '3.4',
  'libconfig': '1.5',
  'libibverbs': '1.11', # rdma-core 33
  'libisal': '2.30',
  'libnl-genl-3.0': '3.4',
  'librdmacm': '1.3',
  'libsystemd': '247',
  'mount': '2.36',
  'nettle': '3.7',
  'smartcols': '2.36',
}
  libraries += dependency(name, version: '>= ' + least, include_type: 'system')
endforeach

# The features of meson_options.txt. Debian 11 is too old for ublk and csi.
built = {}
needs = {}
foreach feature, wanted : {
  'csi': {'grpc': '23', 'libprotobuf-c': '1.3'}, # gRPC 1.46
  'fuse': {'fuse3': '3.10'},
  'metrics': {'libmicrohttpd': '0.9.72'},
  'plugin': {'libmicrohttpd': '0.9.72'},
  'ublk': {'liburing': '2.3'},
}
  found = []
  foreach name, least : wanted
    library = dependency(
      name,
      version: '>= ' + least,
      include_type: 'system',
      required: get_option(feature),
    )
    found += library.found() ? [library] : []
  endforeach
  needs += {feature: found}
  built += {feature: found.length() == wanted.keys().length()}
endforeach
protoc = find_program('protoc-c', native: true, required: get_option('csi'))
scdoc = find_program('scdoc', native: true, required: get_option('man'))
# The man pages are made by running iser-attach, which a cross build may not be able to do.
if get_option('man').enabled() and not meson.can_run_host_binaries()
  error('the man pages need an exe_wrapper in a cross build; give one, or use -Dman=disabled')
endif
built += {
  'csi': built['csi'] and protoc.found(),
  'man': scdoc.found() and meson.can_run_host_binaries(),
  'ublk': built['ublk'] and cc.has_header_symbol(
    'linux/ublk_cmd.h',
    'UBLK_F_USER_RECOVERY',
    required: get_option('ublk'),
  ),
}
foreach feature : ['fuse', 'metrics', 'ublk']
  libraries += built[feature] ? needs[feature] : []
endforeach
summary(built, section: 'Features', bool_yn: true)

build_facts = configuration_data({'version': meson.project_version()})
foreach feature, is_built : built
  build_facts.set10(feature, is_built)
endforeach
subdir('include/base')

# The layers from the bottom up, each with the layers or single headers that it may include.
frontend_uses = 'base values blockdev frontend queue/io.h'
layers = {
  'src/base': '',
  'src/scsi': 'base',
  'src/iscsi': 'base scsi',
  'src/input': 'base iscsi/settings.h scsi/command.h',
  'src/values': 'base input iscsi/settings.h',
  'src/config': 'base input values',
  'src/control': 'base config',
  'include/provider': 'base values',
  'src/verbs': 'base provider',
  'src/iwarp': 'base provider',
  'include/datamover': 'base scsi iscsi',
  'src/iser': 'base iscsi provider datamover',
  'src/tcp': 'base iscsi datamover',
  'src/pool': 'base input values scsi iscsi datamover',
  'src/queue': 'base values scsi iscsi/settings.h pool',
  'src/engine': 'base input values iscsi/login.h provider verbs iwarp iser tcp pool',
  'src/volume': 'base input values scsi pool queue engine',
  'include/frontend': 'base values queue/io.h',
  'src/blockdev': 'base frontend',
  'nbd': frontend_uses,
  'fuse': frontend_uses,
  'ublk': frontend_uses,
  'vhost': frontend_uses,
  'src/attachment': 'base input values config control frontend volume queue/snapshot.h blockdev/holders.h',
  'src/target': 'base input scsi iscsi iser/header.h provider verbs iwarp control/channel.h',
  'src/daemon': 'base input values config control attachment',
  'src/cli': 'base input config control verbs/verbs.h engine/engine.h volume attachment vhost/driver.h',
  'src/filesystem': 'base input control',
  'src/plugin': 'base input config control filesystem',
  'src/csi': 'base input values config control filesystem engine/engine.h volume',
  'src/mount': 'base input config control',
}
# The files of each of these call each other both ways: it is one state machine, or has a table
# whose rows look into the table.
state_machines = ['+verbs', '+iwarp', '+tcp', '+pool', '+queue', '+config', '+cli']

# Each directory adds its files to one archive, from which a program takes what it uses. One that
# holds a program also adds it: programs += {'name': {'sources': files('main.c')}}.
# One that is named after a feature is left out with it.
sources = []
plugin_sources = []
programs = {}
layer_rules = []
foreach directory, uses : layers
  layer_rules += directory.split('/')[-1] + ': ' + uses
  if not directory.startswith('include/') and built.get(directory.split('/')[-1], true)
    subdir(directory)
  endif
endforeach
archive = static_library(
  'core',
  sources,
  c_args: strict_arguments,
  include_directories: headers,
  dependencies: libraries,
)
core = declare_dependency(link_with: archive, include_directories: headers, dependencies: libraries)

executables = {}
program_targets = []
foreach name, parts : programs
  executables += {
    name: executable(
      name,
      parts.get('sources'),
      c_args: strict_arguments,
      dependencies: [core] + parts.get('dependencies', []),
      install: true,
      install_dir: get_option(parts.get('directory', 'bindir')),
    ),
  }
  program_targets += executables[name]
endforeach

custom_target(
  'layers',
  input: archive,
  output: 'layers.checked',
  command: [find_program('scripts/check-layers'), meson.project_source_root(), '@INPUT@', '@OUTPUT@']
  + layer_rules
  + state_machines,
  depends: program_targets,
  build_by_default: true,
)

subdir('etc')
subdir('packaging')

if get_option('tests')
  subdir('tests')
endif
