project(
  'iser-attach',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=c17', 'warning_level=2', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DFUSE_USE_VERSION=314',
  '-DISER_ATTACH_VERSION="@0@"'.format(meson.project_version()),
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
libraries = [dependency('threads'), cc.find_library('unistring')]
foreach name : [
  'fuse3',
  'jansson',
  'libarchive',
  'libconfig',
  'libibverbs',
  'libisal',
  'libmicrohttpd',
  'libnl-genl-3.0',
  'librdmacm',
  'libsystemd',
  'liburing',
  'mount',
  'nettle',
  'smartcols',
]
  libraries += dependency(name, include_type: 'system')
endforeach

# Each directory adds its files to one archive, from which a program takes what it uses. One that
# holds a program also adds it: programs += {'name': {'sources': files('main.c')}}.
sources = []
programs = {}
foreach directory : [
  'src/base',
  'src/input',
  'src/config',
  'src/control',
  'src/scsi',
  'src/iscsi',
  'src/verbs',
  'src/iwarp',
  'src/iser',
  'src/tcp',
  'src/pool',
  'src/volume',
  'src/engine',
  'src/blockdev',
  'nbd',
  'fuse',
  'ublk',
  'src/target',
  'src/daemon',
  'src/cli',
  'src/plugin',
  'src/mount',
]
  subdir(directory)
endforeach
core = declare_dependency(
  link_with: static_library(
    'core',
    sources,
    c_args: strict_arguments,
    include_directories: headers,
    dependencies: libraries,
  ),
  include_directories: headers,
  dependencies: libraries,
)

executables = {}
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
endforeach

subdir('etc')
subdir('packaging')

if get_option('tests')
  subdir('tests')
endif
