# tests/fuzz/run builds this with clang. Other builds only describe it, for clang-tidy.
harness_sources = fake_provider + files(
  'fuzz.c',
  'initiator.c',
  'iwarp.c',
  'nbd.c',
  'peer.c',
  'scsi.c',
  'target.c',
  'tcp.c',
  'text.c',
  'vhost.c',
)

# Compiling only the parts that have parsers, and what they call, halves the time.
fuzzed_sources = []
foreach source : sources + target_sources + plugin_sources
  foreach prefix : [
    'nbd/handshake',
    'nbd/wire',
    'src/base/',
    'src/cli/import/iface',
    'src/cli/import/node_records',
    'src/cli/import/notes',
    'src/cli/import/translate',
    'src/cli/output',
    'src/config/',
    'src/daemon/record',
    'src/engine/saved_sessions',
    'src/filesystem/',
    'src/control/',
    'src/volume/mark',
    'src/input/',
    'src/iscsi/',
    'src/iser/',
    'src/iwarp/',
    'src/plugin/metadata',
    'src/plugin/settings',
    'src/pool/connection',
    'src/pool/credit',
    'src/pool/discovery',
    'src/pool/session_set',
    'src/scsi/',
    'src/target/',
    'src/tcp/',
    'src/values/',
    'vhost/block',
    'vhost/memory',
    'vhost/ring',
  ]
    if '@0@'.format(source).startswith(prefix)
      fuzzed_sources += source
    endif
  endforeach
endforeach

if cc.get_id() == 'clang'
  executable(
    'fuzz',
    harness_sources,
    include_directories: [headers, test_headers],
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=random_fill'],
    link_with: static_library(
      'fuzzed',
      fuzzed_sources,
      c_args: '-fsanitize=fuzzer-no-link',
      include_directories: headers,
      dependencies: libraries,
      build_by_default: false,
    ),
    dependencies: libraries,
    build_by_default: false,
  )
else
  static_library(
    'harnesses',
    harness_sources,
    include_directories: [headers, test_headers],
    dependencies: libraries,
    build_by_default: false,
  )
endif
