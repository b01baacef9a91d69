# tests/fuzz/run builds this with clang. Other builds only describe it, for clang-tidy.
harness_sources = files(
  'fake_provider.c',
  'fuzz.c',
  'initiator.c',
  'iwarp.c',
  'nbd.c',
  'scsi.c',
  'target.c',
  'tcp.c',
  'text.c',
)

# Compiling only the parts that have parsers, and what they call, halves the time.
fuzzed_sources = []
foreach source : sources + target_sources + plugin_sources
  foreach prefix : [
    'nbd/handshake',
    'nbd/wire',
    'src/base/',
    'src/cli/import/records',
    'src/cli/import/translate',
    'src/cli/output',
    'src/config/',
    'src/daemon/record',
    'src/engine/defaults',
    'src/engine/records',
    'src/input/',
    'src/iscsi/',
    'src/iser/',
    'src/iwarp/',
    'src/plugin/record',
    'src/plugin/settings',
    'src/pool/connection',
    'src/pool/credit',
    'src/pool/discovery',
    'src/scsi/',
    'src/target/',
    'src/tcp/',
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
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=arc4random_buf'],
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
